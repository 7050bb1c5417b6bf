// The AudioWorklet that A-weights the microphone's signal. Only mean squares leave this thread.

// The poles of the A-weighting in IEC 61672-1. The low-pass pole is double too.
const HIGH_PASS_POLES_HZ = [20.598997, 20.598997, 107.65265, 737.86223];
const LOW_PASS_POLE_HZ = 12194.217;
const REFERENCE_HZ = 1000;
const MATCH_HZ = Math.min(10_000, 0.4 * sampleRate);
const BLOCK_S = 0.125;
const WARM_UP_S = 0.5; // Many microphones start with a click, and the filter must settle.

// Each section computes y[n] = b0 x[n] + b1 x[n-1] + pole y[n-1].

/** Design a first-order high-pass section with the bilinear transform. */
function designHighPass(poleHz) {
  const k = Math.tan((Math.PI * poleHz) / sampleRate);
  return { b0: 1 / (1 + k), b1: -1 / (1 + k), pole: (1 - k) / (1 + k) };
}

const computePowerGain = ({ b0, b1, pole }, frequencyHz) => {
  const cosine = Math.cos((2 * Math.PI * frequencyHz) / sampleRate);
  return (b0 ** 2 + b1 ** 2 + 2 * b0 * b1 * cosine) / (1 + pole ** 2 - 2 * pole * cosine);
};

/**
 * Design a first-order low-pass section whose gain is exact at 0 Hz and at `MATCH_HZ`. The
 * bilinear transform would be over 0.5 dB low at 8 kHz, because this pole is near Nyquist.
 */
function designLowPass(poleHz) {
  const pole = Math.exp((-2 * Math.PI * poleHz) / sampleRate);
  const analogGain = 1 / (1 + (MATCH_HZ / poleHz) ** 2);
  const numeratorGain = analogGain / computePowerGain({ b0: 1, b1: 0, pole }, MATCH_HZ);
  // The numerator's power gain is sum² (1 - phi) + difference² phi, for b0 + b1 and b0 - b1.
  const phi = Math.sin((Math.PI * MATCH_HZ) / sampleRate) ** 2;
  const sum = 1 - pole;
  const difference = Math.sqrt((numeratorGain - sum ** 2 * (1 - phi)) / phi);
  return { b0: (sum + difference) / 2, b1: (sum - difference) / 2, pole };
}

/** Posts `{ meanSquare, durationS }` for each block of about `BLOCK_S` that has a signal. */
class AWeightingProcessor extends AudioWorkletProcessor {
  #sections = [
    ...HIGH_PASS_POLES_HZ.map(designHighPass),
    ...[LOW_PASS_POLE_HZ, LOW_PASS_POLE_HZ].map(designLowPass),
  ].map((section) => ({ ...section, input: 0, output: 0 }));
  #referenceGain = this.#sections.reduce(
    (gain, section) => gain * computePowerGain(section, REFERENCE_HZ),
    1,
  );
  #warmUpFrameCount = WARM_UP_S * sampleRate;
  #frameCount = 0;
  #sumOfSquares = 0;

  process([[samples]]) {
    // A muted or interrupted input delivers zeros, which are not a measurement of silence.
    if (!samples?.some((sample) => sample !== 0)) return true;
    let sumOfSquares = 0;
    for (let value of samples) {
      for (const section of this.#sections) {
        const { b0, b1, pole, input, output } = section;
        section.input = value;
        value = b0 * value + b1 * input + pole * output;
        section.output = value;
      }
      sumOfSquares += value ** 2;
    }
    if (this.#warmUpFrameCount > 0) {
      this.#warmUpFrameCount -= samples.length;
      return true;
    }
    this.#sumOfSquares += sumOfSquares;
    this.#frameCount += samples.length;
    if (this.#frameCount >= BLOCK_S * sampleRate) {
      this.port.postMessage({
        meanSquare: this.#sumOfSquares / this.#frameCount / this.#referenceGain,
        durationS: this.#frameCount / sampleRate,
      });
      this.#sumOfSquares = 0;
      this.#frameCount = 0;
    }
    return true;
  }
}

registerProcessor("a-weighting", AWeightingProcessor);
