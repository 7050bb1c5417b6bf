// The participant view's card with one day's exposure to noise, compared with a guideline.
import { createChartElement, plotLevels } from "charts";
import { createCard, createElement, createNote, createStats, replaceChildrenIfChanged } from "dom";
import {
  createTimeFormatter,
  DAY_S,
  formatDecibelChange,
  formatDecibels,
  formatDuration,
  formatPercent,
  parseUnixSeconds,
} from "format";

// WHO, Guidelines for Community Noise (1999): the LAeq over 24 hours that protects hearing.
const GUIDELINE_DB = 70;
const utcFormatter = createTimeFormatter("UTC");

function describeGuideline({ laeq_db, hours }) {
  const doseFraction = (hours / 24) * 10 ** ((laeq_db - GUIDELINE_DB) / 10);
  // `hours` is rounded, and may be 0 although there are readings.
  const dose =
    doseFraction < 2
      ? formatPercent(doseFraction || Number.MIN_VALUE)
      : `${doseFraction.toFixed(0)} times`;
  return createElement(
    doseFraction > 1 ? "p.callout.personal" : "p.callout",
    {},
    `The World Health Organization's guideline for protecting hearing is an average of ${GUIDELINE_DB} dB over 24 hours. This day's measured sound is `,
    createElement("b", {}, dose),
    `${doseFraction < 2 ? " of" : ""} that daily amount. Each 3 dB doubles the amount, and time that was not measured is not included.`,
  );
}

function renderDay(row, dateText) {
  const calibration =
    row.offset_db == null
      ? "Hubbub has no calibration for this phone yet, so unless it was calibrated against a meter, its levels may be wrong by several decibels."
      : `The levels include this phone's calibration of ${formatDecibelChange(row.offset_db)}.`;
  return [
    createNote(`${dateText}, from ${formatDuration(row.hours * 3600)} of readings`),
    createStats({
      LAeq: formatDecibels(row.laeq_db),
      Lden: formatDecibels(row.lden_db),
      Indoors: formatDecibels(row.indoor_db),
      Outdoors: formatDecibels(row.outdoor_db),
      Travelling: formatDecibels(row.travel_db),
    }),
    describeGuideline(row),
    createNote(
      `LAeq is the average sound energy. Lden adds 5 dB in the evening and 10 dB at night. ${calibration}`,
    ),
  ];
}

function plotDailyLevels(chart, rows) {
  const endS = parseUnixSeconds(rows.at(-1).date);
  const startS = Math.min(parseUnixSeconds(rows[0].date), endS - 13 * DAY_S);
  const range = [startS - DAY_S / 2, endS + DAY_S / 2].map((time) => time * 1000);
  plotLevels(
    chart,
    rows.map(({ date }) => date),
    rows.map(({ laeq_db }) => laeq_db),
    { type: "date", tickformat: "%-d %b", nticks: 7, range },
  );
}

/**
 * Create the card.
 * @returns {[HTMLElement, (exposure: object[], date: string | null) => void]} The card, and a
 *   function that shows the row of the ISO `date` in the exposure table.
 */
export function createExposureCard() {
  const content = createElement(".exposure");
  const chart = createChartElement("Daily LAeq");

  function showExposure(exposure, date) {
    const rows = exposure.filter(({ laeq_db }) => laeq_db != null);
    const row = rows.find((candidate) => candidate.date === date);
    const dateText = date && utcFormatter.formatLongDate(parseUnixSeconds(date));
    chart.hidden = rows.length < 2;
    replaceChildrenIfChanged(
      content,
      row
        ? renderDay(row, dateText)
        : createNote(
            `This phone has sent no sound levels${rows.length ? ` for ${dateText}` : ""}.`,
          ),
      !chart.hidden && createElement("h3", {}, "LAeq by day, dB"),
    );
    if (!chart.hidden) plotDailyLevels(chart, rows);
  }
  return [createCard("Exposure to noise", content, chart), showExposure];
}
