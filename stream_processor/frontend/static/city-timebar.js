// The time slider of the city view, with a histogram of the noise windows of 24 hours.
import { createElement, hashParams, replaceChildrenIfChanged } from "dom";
import { createTimeFormatter, DAY_S } from "format";
import { getLevelColor } from "theme";

const QUARTER_HOUR_S = 900; // Every UTC offset is a multiple of this.

/** Return the slider's range and default time. It ends now, or at the last window if that is old. */
function computeSliderRange({ windows, now, step_s: stepS }) {
  const [previous, latest] = [windows.at(-2), windows.at(-1)];
  const latestS = latest?.start;
  const endS = Math.floor((latestS && now - latestS > DAY_S ? latestS : now) / stepS) * stepS;
  // The latest window may still be incomplete. If so, the previous window is the default.
  const isIncomplete =
    previous && latestS - previous.start === stepS && latest.clusters < 0.8 * previous.clusters;
  const isRecent = latestS >= endS - 3 * stepS;
  return {
    startS: endS - DAY_S,
    endS,
    defaultS: isRecent ? (isIncomplete ? previous : latest).start : endS,
  };
}

/** The slider and its selected time, which is stored in the URL. Times are Unix seconds. */
export class TimeBar {
  /** The time that the user selected, or null to follow the latest window. */
  selectedTimeS = Number(hashParams.get("time")) || null;
  #overview;
  #onChange;
  #slider;
  #latestButton;
  #label = createElement(".time-label");
  #histogram = createElement(".histogram", { "aria-hidden": true });
  #ticks = createElement(".ticks", { "aria-hidden": true });

  /**
   * @param {object} overview
   * @param {boolean} isLive Whether the data source is live.
   * @param {(hasHourChanged: boolean) => void} onChange Called after the user selects a time.
   */
  constructor(overview, isLive, onChange) {
    this.#overview = overview;
    this.#onChange = onChange;
    this.formatter = createTimeFormatter(overview.timezone);
    this.#slider = createElement("input", {
      type: "range",
      "aria-label": "Time",
      step: overview.step_s,
      oninput: ({ target }) =>
        this.#selectTime(target.value === target.max ? null : Number(target.value)),
    });
    this.#latestButton = createElement(
      "button",
      { onclick: () => this.#selectTime(null) },
      isLive ? "Now" : "Latest",
    );
    this.element = createElement(
      ".timebar",
      {},
      this.#label,
      createElement(".track", {}, this.#histogram, this.#slider, this.#ticks),
      this.#latestButton,
    );
  }

  /** The displayed time. */
  get timeS() {
    return this.selectedTimeS ?? computeSliderRange(this.#overview).defaultS;
  }

  /** The end of the last window that the slider reaches. */
  get endS() {
    return computeSliderRange(this.#overview).endS + this.#overview.step_s;
  }

  /** The local hour of the displayed time, from 0 to 23. */
  get hour() {
    return this.formatter.getHour(this.timeS);
  }

  #selectTime(timeS) {
    const previousHour = this.hour;
    this.selectedTimeS = timeS;
    hashParams.set({ time: timeS });
    this.render(this.#overview);
    this.#onChange(previousHour !== this.hour);
  }

  /** Update the slider for the windows of `overview`. */
  render(overview) {
    this.#overview = overview;
    const { formatTime, formatShortDate, formatDateTime } = this.formatter;
    const { startS, endS } = computeSliderRange(overview);
    Object.assign(this.#slider, { min: startS, max: endS, value: this.selectedTimeS ?? endS });
    this.#slider.setAttribute("aria-valuetext", formatDateTime(this.timeS));
    this.#latestButton.disabled = !this.selectedTimeS;
    replaceChildrenIfChanged(
      this.#label,
      createElement("b", {}, formatTime(this.timeS)),
      createElement("span", {}, formatShortDate(this.timeS)),
    );

    const getLeftStyle = (timeS) => `left:${(100 * (timeS - startS)) / DAY_S}%`;
    const windows = overview.windows.filter(({ start }) => start >= startS && start <= endS);
    const maxClusters = Math.max(...windows.map(({ clusters }) => clusters));
    replaceChildrenIfChanged(
      this.#histogram,
      windows.map(({ start, clusters, level_db }) =>
        createElement("i", {
          style:
            `${getLeftStyle(start)};width:${(100 * overview.step_s) / DAY_S}%;` +
            `height:${12 + (88 * clusters) / maxClusters}%;background:${getLevelColor(level_db)}`,
        }),
      ),
    );

    const quarterHoursS = Array.from(
      { length: DAY_S / QUARTER_HOUR_S },
      (_, index) => (Math.ceil(startS / QUARTER_HOUR_S) + index) * QUARTER_HOUR_S,
    );
    replaceChildrenIfChanged(
      this.#ticks,
      quarterHoursS
        .filter((timeS) => /^(00|06|12|18):00/.test(formatTime(timeS)))
        .map((timeS) => createElement("span", { style: getLeftStyle(timeS) }, formatTime(timeS))),
    );
  }
}
