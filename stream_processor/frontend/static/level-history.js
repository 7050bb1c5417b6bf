// The hourly levels and the alerts of a cell or a station over one week.
import { createChartElement, plotLevels } from "charts";
import { createElement, createNote } from "dom";
import { DAY_S, formatDecibels, formatDuration, parseUnixSeconds } from "format";
import { describeAlertCause } from "rankings";

const HISTORY_DAYS = 7;
const MAX_AGE_MS = 60_000; // The server reads its files for each request.
const MAX_LISTED_ALERTS = 5;
const HOUR_MS = 3_600_000;

function createAlertNote(alert, formatter) {
  const [startS, endS] = [alert.start, alert.end].map(parseUnixSeconds);
  return createNote(
    createElement("b", {}, `Alert on ${formatter.formatDateTime(startS)}: `),
    `${formatDecibels(alert.level_db)} for ${formatDuration(endS - startS)}, ${describeAlertCause(alert)}.`,
  );
}

function renderHistory(element, { hours, alerts = [] }, formatter) {
  const title = "Measured level by hour";
  const chart = createChartElement(title);
  element.replaceChildren(
    hours.length ? chart : createNote("No single hour has had enough measurements."),
    ...alerts.slice(-MAX_LISTED_ALERTS).map((alert) => createAlertNote(alert, formatter)),
  );
  if (!hours.length) return;
  // Plotly ignores UTC offsets, so it shows these times in the namespace's zone.
  const times = hours.map(({ start }) => start.slice(0, 16));
  const lastMs = Date.parse(`${times.at(-1)}Z`);
  const range = [lastMs - HISTORY_DAYS * DAY_S * 1000, lastMs + HOUR_MS].map((timeMs) =>
    new Date(timeMs).toISOString().slice(0, 16),
  );
  const xAxis = {
    type: "date",
    range,
    tickformat: "%e %b",
    hoverformat: "%e %b, %H:%M",
    nticks: 5,
  };
  const levelsDb = hours.map((hour) => hour.laeq_db);
  plotLevels(chart, times, levelsDb, xAxis, { width: HOUR_MS });
}

/** Loads histories from a data source, and keeps the last one for `MAX_AGE_MS`. */
export class HistoryLoader {
  #source;
  #cached = {};

  /** @param {import("api").DataSource} source */
  constructor(source) {
    this.#source = source;
  }

  /** Append the history of the cell or station `item`, for the week up to `endS`, if it can have one. */
  appendHistory(parent, item, { endS, formatter }) {
    const id = item.station ?? item.cell;
    if (this.#cached.id !== id || Date.now() > this.#cached.expiresMs) {
      const period = { from: endS - HISTORY_DAYS * DAY_S, to: endS };
      const request = this.#source.getHistory(item, period);
      this.#cached = { id, request, expiresMs: Date.now() + MAX_AGE_MS };
    }
    if (!this.#cached.request) return;
    const element = createElement(".history", {}, createNote("Loading…"));
    parent.append(createElement("h3", {}, "The last week, dB"), element);
    const showFailure = () => {
      this.#cached = {};
      const retry = () => {
        element.previousElementSibling.remove();
        element.remove();
        this.appendHistory(parent, item, { endS, formatter });
      };
      element.replaceChildren(
        createNote(
          "The history could not be loaded. ",
          createElement("button.slim", { onclick: retry }, "Try again"),
        ),
      );
    };
    this.#cached.request.then((history) => renderHistory(element, history, formatter), showFailure);
  }
}
