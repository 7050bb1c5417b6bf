// Measures the A-weighted sound level. Audio exists only in the audio thread's buffers.

export const WORKLET_URL = import.meta.resolve("sense-worklet");

const FULL_SCALE_DB = 120; // The level of a 1 kHz sine of amplitude 1, before calibration.
const RESUME_TIMEOUT_MS = 10_000;
const OFFSET_STORAGE_KEY = "hubbub-microphone-offset";
const DISABLED_PROCESSING = {
  autoGainControl: false,
  noiseSuppression: false,
  echoCancellation: false,
};

/** A sensor cannot be used. `title` and `message` are written for the volunteer. */
export class SensorError extends Error {
  constructor(title, message) {
    super(message);
    this.title = title;
  }
}

/** The decibels that this browser adds to its levels, or null before a calibration. */
export const offsetStore = {
  get: () => JSON.parse(localStorage.getItem(OFFSET_STORAGE_KEY)),
  set: (offsetDb) => localStorage.setItem(OFFSET_STORAGE_KEY, JSON.stringify(offsetDb)),
};

/**
 * Compute the equivalent level of the worklet's `blocks`.
 * @param {Array<{meanSquare: number, durationS: number}>} blocks
 * @param {number} [offsetDb] The default is the stored calibration.
 * @returns {number | null} Decibels, or null if there is no signal.
 */
export function computeLevelDb(blocks, offsetDb = offsetStore.get() ?? 0) {
  const energy = blocks.reduce((sum, block) => sum + block.meanSquare * block.durationS, 0);
  if (!energy) return null;
  return FULL_SCALE_DB + offsetDb + 10 * Math.log10((2 * energy) / sumDurationsS(blocks));
}

export const sumDurationsS = (blocks) => blocks.reduce((sum, block) => sum + block.durationS, 0);

/** Connect the audio node `source` to the A-weighting worklet, which calls `onBlock`. */
export async function connectMeter(source, onBlock) {
  const { context } = source;
  await context.audioWorklet.addModule(WORKLET_URL);
  const options = { channelCount: 1, channelCountMode: "explicit" };
  const meter = new AudioWorkletNode(context, "a-weighting", options);
  meter.port.onmessage = ({ data }) => onBlock(data);
  // The output is silent. Some browsers process only the nodes that lead to the destination.
  source.connect(meter).connect(context.destination);
}

async function requestStream() {
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: DISABLED_PROCESSING });
  } catch (error) {
    throw error.name === "NotAllowedError"
      ? new SensorError(
          "The microphone is blocked",
          "Allow the microphone for this site in the browser's site settings, then try again. No audio is stored or sent.",
        )
      : new SensorError(
          "No microphone is available",
          "End any call or close any app that uses the microphone, then try again.",
        );
  }
}

/**
 * Open the microphone, without the browser's voice processing.
 * @param {(block: object) => void} onBlock Receives the worklet's blocks.
 * @param {(error: SensorError) => void} onError Called if the microphone is disconnected later.
 * @param {AbortSignal} signal Closes the microphone. Abort it after a failure too.
 * @throws {SensorError}
 */
export async function openMicrophone(onBlock, onError, signal) {
  signal.throwIfAborted();
  // Safari starts a context only if it is created during the user's gesture.
  const context = new AudioContext({ latencyHint: "playback" });
  signal.addEventListener("abort", () => context.close());
  const stream = await requestStream();
  const [track] = stream.getAudioTracks();
  if (signal.aborted) track.stop();
  signal.throwIfAborted();
  signal.addEventListener("abort", () => track.stop());
  if (Object.keys(DISABLED_PROCESSING).some((name) => track.getSettings()[name])) {
    throw new SensorError(
      "This browser alters the sound",
      "It cannot turn off its gain control or noise filters, so the levels would be wrong. Try another browser.",
    );
  }
  const interruption = new SensorError(
    "The microphone was interrupted",
    "Check that it is connected and allowed for this site, then try again.",
  );
  track.onended = () => onError(interruption);
  await connectMeter(context.createMediaStreamSource(stream), (block) => {
    if (!signal.aborted) onBlock(block);
  });
  await new Promise((resolve, reject) => {
    context.resume().then(resolve, reject);
    setTimeout(reject, RESUME_TIMEOUT_MS, interruption);
  });
}
