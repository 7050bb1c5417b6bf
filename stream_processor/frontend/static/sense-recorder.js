// Combines the microphone, the position and the other sensors into samples of the wire protocol.
import { computeLevelDb, openMicrophone, SensorError, sumDurationsS } from "sense-microphone";

const MAX_FIX_AGE_MS = 15_000;
const FIX_REFRESH_INTERVAL_MS = 5000;
const TICK_INTERVAL_MS = 250;
const DISPLAY_BLOCK_COUNT = 8; // One second.
const MAX_BLOCK_AGE_MS = 2000;
const MIN_SAMPLE_DURATION_S = 0.5;
const POSITION_OPTIONS = { enableHighAccuracy: true, maximumAge: 0 };

const roundToTenth = (value) => (value == null ? undefined : Math.round(10 * value) / 10);

const createPositionError = (error) =>
  error.code === error.PERMISSION_DENIED
    ? new SensorError(
        "Location is blocked",
        "A sound level needs a position to go on the map. Turn on location, allow it for this site in the browser's site settings, then try again.",
      )
    : new SensorError(
        "No position is available",
        "Move outdoors or near a window, then try again.",
      );

/** A browser that cannot read a battery reports a full one that is charging, so that is omitted. */
const getCharging = (battery) =>
  battery?.charging && battery.level === 1 ? undefined : battery?.charging;

const toPositionFields = ({ coords }) => ({
  lat: coords.latitude,
  lon: coords.longitude,
  accuracy_m: roundToTenth(coords.accuracy),
  speed_mps: roundToTenth(coords.speed),
});

/**
 * Emits `sample` with the sample as `detail`, `error` with a `SensorError` after which it is
 * stopped, and `change` when its public attributes may have changed.
 */
export class Recorder extends EventTarget {
  /** @type {"stopped" | "starting" | "measuring" | "hidden"} */
  state = "stopped";
  /** The volunteer's statement, or undefined if there is none. */
  indoor;
  intervalS;
  /** The level of the last second, or null without a signal. */
  levelDb = null;
  hasWakeLock = false;

  #abortController;
  #blocks = [];
  #recentBlocks = [];
  #lastBlockMs = 0;
  #lastSampleMs = 0;
  #fix;
  #battery;
  #lightSensor;

  constructor(intervalS, signal) {
    super();
    this.intervalS = intervalS;
    const handleVisibility = () => {
      if (document.hidden && this.state === "measuring") this.stop("hidden");
      else if (!document.hidden && this.state === "hidden") this.start();
    };
    document.addEventListener("visibilitychange", handleVisibility, { signal });
    signal.addEventListener("abort", () => this.stop());
  }

  /** The position fields of a fix that is at most `MAX_FIX_AGE_MS` old, or undefined. */
  get position() {
    return this.#getFixAgeMs() <= MAX_FIX_AGE_MS ? this.#fix.fields : undefined;
  }

  async start() {
    this.#abortController = new AbortController();
    const { signal } = this.#abortController;
    const handleError = (error) => {
      if (signal.aborted) return;
      this.stop();
      this.#emit("error", error);
    };
    this.#setState("starting");
    try {
      await openMicrophone((block) => this.#addBlock(block), handleError, signal);
      signal.throwIfAborted();
    } catch (error) {
      return handleError(error);
    }
    if (document.hidden) return this.stop("hidden");
    this.#watchPosition(handleError, signal);
    this.#openOptionalSensors(signal);
    this.#keepScreenAwake(signal);
    this.#lastSampleMs = Date.now();
    const timer = setInterval(() => this.#handleTick(), TICK_INTERVAL_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    this.#setState("measuring");
  }

  /** Emit the incomplete sample, and release the sensors. */
  stop(state = "stopped") {
    if (this.state === "measuring" && this.#hasLevel()) this.#emitMeasurement();
    this.#abortController?.abort();
    [this.#blocks, this.#recentBlocks, this.levelDb] = [[], [], null];
    this.#setState(state);
  }

  /** Emit a check-in with `label` at the current position. Throws `SensorError` without one. */
  async checkIn(label) {
    const position =
      this.position ??
      (await new Promise((resolve, reject) =>
        navigator.geolocation.getCurrentPosition(
          (fix) => resolve(toPositionFields(fix)),
          (error) => reject(createPositionError(error)),
          { ...POSITION_OPTIONS, timeout: MAX_FIX_AGE_MS },
        ),
      ));
    this.#emitSample({ ...position, label });
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #setState(state) {
    this.state = state;
    this.#emit("change");
  }

  #getFixAgeMs() {
    return this.#fix ? Date.now() - this.#fix.receivedMs : Infinity;
  }

  #hasLevel() {
    return sumDurationsS(this.#blocks) >= MIN_SAMPLE_DURATION_S;
  }

  #addBlock(block) {
    this.#blocks.push(block);
    this.#recentBlocks = [...this.#recentBlocks, block].slice(-DISPLAY_BLOCK_COUNT);
    this.#lastBlockMs = Date.now();
  }

  #handleTick() {
    if (Date.now() - this.#lastBlockMs > MAX_BLOCK_AGE_MS) this.#recentBlocks = [];
    this.levelDb = computeLevelDb(this.#recentBlocks);
    // The absolute value handles a clock that is set back.
    if (Math.abs(Date.now() - this.#lastSampleMs) >= 1000 * this.intervalS) this.#emitMeasurement();
    this.#emit("change");
  }

  #emitMeasurement() {
    const hasLevel = this.#hasLevel();
    if (!hasLevel && !this.position) return;
    const blocks = this.#blocks.splice(0);
    this.#emitSample({
      ...this.position,
      noise_db: hasLevel ? roundToTenth(computeLevelDb(blocks)) : undefined,
      light_lux: roundToTenth(this.#lightSensor?.illuminance),
      charging: getCharging(this.#battery),
    });
  }

  #emitSample(fields) {
    // The time identifies a sample, so two samples must not share a millisecond.
    const nowMs = Date.now();
    const isCollision = nowMs <= this.#lastSampleMs && nowMs > this.#lastSampleMs - 1000;
    this.#lastSampleMs = isCollision ? this.#lastSampleMs + 1 : nowMs;
    this.#emit("sample", { time: this.#lastSampleMs / 1000, ...fields, indoor: this.indoor });
  }

  /** A watch reports only changes, so it is restarted while a stationary phone gets no fix. */
  #watchPosition(onError, signal) {
    const startWatch = () =>
      navigator.geolocation.watchPosition(
        (fix) => {
          this.#fix = { fields: toPositionFields(fix), receivedMs: Date.now() };
          hasFix = true;
        },
        (error) => error.code === error.PERMISSION_DENIED && onError(createPositionError(error)),
        POSITION_OPTIONS,
      );
    let hasFix = false;
    let watchId = startWatch();
    const timer = setInterval(() => {
      // A watch without a first fix is left alone: it may be waiting for permission or satellites.
      if (!hasFix || this.#getFixAgeMs() < FIX_REFRESH_INTERVAL_MS) return;
      navigator.geolocation.clearWatch(watchId);
      hasFix = false;
      watchId = startWatch();
    }, FIX_REFRESH_INTERVAL_MS);
    signal.addEventListener("abort", () => {
      clearInterval(timer);
      navigator.geolocation.clearWatch(watchId);
    });
  }

  async #openOptionalSensors(signal) {
    try {
      this.#lightSensor = new window.AmbientLightSensor();
      this.#lightSensor.start();
      signal.addEventListener("abort", () => this.#lightSensor.stop());
    } catch {
      // Most browsers have no such sensor.
    }
    this.#battery = await navigator.getBattery?.().catch(() => undefined);
  }

  async #keepScreenAwake(signal) {
    const lock = await navigator.wakeLock?.request("screen").catch(() => undefined);
    this.hasWakeLock = Boolean(lock);
    if (signal.aborted) lock?.release();
    else signal.addEventListener("abort", () => lock?.release());
  }
}
