// The clock and the controls of a demo that plays a recording.
import { requestJson } from "api";
import { createElement, createSelect, replaceChildrenIfChanged } from "dom";
import { capitalize, createTimeFormatter } from "format";

const SPEEDS = [1, 10, 60, 300, 1200, 3600];
const POLL_INTERVAL_MS = 500;

/** Shows the recording's time, and lets the user pause it and change its speed. */
export class PlaybackControls {
  /** The state for the status indicator, such as "Playing" or "Paused". */
  label = "Playing";
  #onStateChange;
  #playback;
  #requestCount = 0;
  #clock = createElement("time");
  #speedSelect = createElement("span");
  #pauseButton = createElement(
    "button",
    { onclick: () => this.#sendRequest({ paused: this.#playback.state !== "paused" }) },
    "Pause",
  );
  element = createElement(
    ".playback",
    { role: "group", "aria-label": "Playback", hidden: true },
    this.#clock,
    this.#pauseButton,
    this.#speedSelect,
  );

  /** @param {() => void} onStateChange Called after `label` changes. */
  constructor(onStateChange) {
    this.#onStateChange = onStateChange;
    this.#pollState();
  }

  async #pollState() {
    if (!document.hidden) await this.#sendRequest();
    setTimeout(() => this.#pollState(), POLL_INTERVAL_MS);
  }

  /** Read the state, after applying `changes` if there are any. */
  async #sendRequest(changes) {
    const requestNumber = ++this.#requestCount;
    const playback = await requestJson(`playback?${new URLSearchParams(changes)}`, {
      method: changes ? "PUT" : "GET",
    }).catch(() => null); // The status indicator reports a server that does not answer.
    if (playback && requestNumber === this.#requestCount) this.#renderState(playback);
  }

  #renderState(playback) {
    const { time, timezone, speed, state } = playback;
    const { formatLongDate, formatTime } = createTimeFormatter(timezone);
    this.#clock.textContent = `${formatLongDate(time)}, ${formatTime(time)}`;
    this.#clock.dateTime = new Date(1000 * time).toISOString();
    this.#pauseButton.textContent = state === "paused" ? "Resume" : "Pause";
    this.#pauseButton.disabled = state === "ended" || state === "loading";
    this.element.hidden = false;
    if (speed !== this.#playback?.speed) {
      const speeds = [...new Set([...SPEEDS, speed])].sort((a, b) => a - b);
      const options = speeds.map((value) => [value, `${value}×`]);
      replaceChildrenIfChanged(
        this.#speedSelect,
        createSelect("Speed", options, speed, (value) => this.#sendRequest({ speed: value })),
      );
    }
    this.#playback = playback;
    if (this.label === capitalize(state)) return;
    this.label = capitalize(state);
    this.#onStateChange();
  }
}
