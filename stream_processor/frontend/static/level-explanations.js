// Explains the levels of a cell or street segment in plain words.
import { createElement, createNote } from "dom";
import { formatDecibels, formatHour } from "format";
import { createLevelChip } from "theme";

const COVERAGE_FACTOR = 2; // Two standard uncertainties cover about 95%.

/** Return the hours of the night, such as "23:00 to 07:00". */
export const formatNight = ({ night_hours: hours }) => hours.map(formatHour).join(" to ");

const WITHHELD_REASONS = {
  too_uncertain: "The few measurements here say no more than a guess from the rest of the city.",
  possibly_indoors:
    "Only phones that stayed in one spot measured here, and they may have been indoors.",
};

/** Compare `levelDb` with `limitDb`. Within `marginDb`, the comparison is not certain. */
function createComparison(levelDb, limitDb, marginDb) {
  const excessDb = levelDb - limitDb;
  const isAbove = excessDb > 0;
  const text = `${formatDecibels(Math.abs(excessDb))} ${isAbove ? "above" : "below"} the limit of ${limitDb} dB`;
  return Math.abs(excessDb) < marginDb
    ? createElement("p.comparison", {}, `${text}, which is within the uncertainty.`)
    : createElement(isAbove ? "p.comparison.above" : "p.comparison", {}, `${text}.`);
}

/**
 * Create the elements that explain the LAeq, Lden and Lnight of `item`, and their uncertainty.
 * @param {object} item The properties of a feature.
 * @param {object} overview Provides the limits and the hours of the night.
 * @returns {Element[]}
 */
export function createLevelExplanations(item, overview) {
  if (item.laeq_db == null) {
    const reason = WITHHELD_REASONS[item.withheld] ?? "Too little has been measured here.";
    return [createElement("p.callout", {}, createElement("b", {}, "No level is given. "), reason)];
  }
  const marginDb = COVERAGE_FACTOR * (item.uncertainty_db ?? 0);
  const levels = [
    {
      column: "laeq_db",
      title: "Average (LAeq)",
      meaning: "The average over all hours, in which loud moments weigh most.",
    },
    {
      column: "lden_db",
      title: "Day, evening, night (Lden)",
      meaning:
        "The 24-hour average, with 5 dB added in the evening and 10 dB at night, when noise disturbs more.",
      missingReason:
        "Missing: too few hours of the day, the evening or the night have been measured.",
    },
    {
      column: "lnight_db",
      title: "Night (Lnight)",
      meaning: `The average from ${formatNight(overview)}, when noise affects sleep.`,
      missingReason: "Missing: too few hours of the night have been measured.",
    },
  ];
  const createLevel = ({ column, title, meaning, missingReason }) =>
    createElement(
      ".level-explanation",
      {},
      createElement(".row", {}, createElement("h3", {}, title), createLevelChip(item[column], 1)),
      createNote(meaning),
      item[column] == null
        ? createElement("p.comparison", {}, missingReason)
        : column in overview.limits &&
            createComparison(item[column], overview.limits[column], marginDb),
    );
  const range = `${Math.round(item.laeq_db - marginDb)} and ${Math.round(item.laeq_db + marginDb)} dB`;
  const notes = [
    marginDb > 0 &&
      `The uncertainty is ±${formatDecibels(item.uncertainty_db)}: the true average is very likely between ${range}.`,
    item.l50_db != null &&
      `The level is above ${formatDecibels(item.l10_db)} a tenth of the time (L10), ${formatDecibels(item.l50_db)} half of the time (L50) and ${formatDecibels(item.l90_db)} nine tenths of the time (L90).`,
  ];
  return [...levels.map(createLevel), ...notes.filter(Boolean).map((note) => createNote(note))];
}
