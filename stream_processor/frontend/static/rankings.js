// The lists beside the map: alerts, and the loudest, busiest and quietest locations in the viewport.
// Every value belongs to the slider's time: its window, or else its hour of the day.
import { createElement, createMeter, createNote, createStats } from "dom";
import {
  formatCount,
  formatHour,
  formatPercent,
  formatPosition,
  formatQuantity,
  parseUnixSeconds,
} from "format";
import { findNearest } from "location-names";
import { createLevelChip } from "theme";

const MAX_LIST_ENTRIES = 4;
const MAX_CANDIDATES = 60; // Finding a candidate's name scans the basemap.
const CLUSTER_MATCH_RADIUS_M = 50;
const QUIET_LIMIT_DB = 60; // About the level of a conversation.

/** Return the level of each location, loudest first. A cluster's replaces its POI's usual level. */
function rankByLevel({ pois, noise, cells }, hour) {
  const entriesByItem = new Map(
    [...pois, ...cells].map((item) => [
      item,
      {
        levelDb: item.hourly_db?.[hour],
        description: `${item.poi ? (item.indoor_share > 0.5 ? "indoors" : "at this place") : "in the street"}, usual for this hour`,
      },
    ]),
  );
  for (const cluster of noise.toSorted((a, b) => a.devices - b.devices)) {
    entriesByItem.set(findNearest(cluster, pois, CLUSTER_MATCH_RADIUS_M) ?? cluster, {
      levelDb: cluster.calibrated_db ?? cluster.level_db,
      description: `measured by ${formatQuantity(cluster.devices, "phone")}`,
    });
  }
  return [...entriesByItem]
    .map(([item, entry]) => ({ item, ...entry }))
    .filter(({ levelDb }) => levelDb != null)
    .sort((a, b) => b.levelDb - a.levelDb);
}

/** Return the first entries, with at most one cell or cluster for each street or landmark. */
function selectEntries(entries, names) {
  const titles = new Set();
  return entries
    .values()
    .take(MAX_CANDIDATES)
    .filter(({ item }) => item.poi || titles.size < titles.add(names.getTitle(item)).size)
    .take(MAX_LIST_ENTRIES)
    .map((entry) => ({ ...entry, value: createLevelChip(entry.levelDb) }))
    .toArray();
}

function rankByVisits(pois, hour) {
  const getVisits = (poi) => poi.popular_hours?.[hour] ?? 0;
  const busiestPois = pois
    .filter(getVisits)
    .sort((a, b) => getVisits(b) - getVisits(a))
    .slice(0, MAX_LIST_ENTRIES);
  return busiestPois.map((item) => {
    const peakShare = getVisits(item) / Math.max(...item.popular_hours);
    return {
      item,
      value: createMeter(getVisits(item) / getVisits(busiestPois[0])),
      description: peakShare < 1 ? `${formatPercent(peakShare)} of its peak hour` : "its peak hour",
    };
  });
}

/** Return why `alert` was raised: its rise above the usual level, or the limit that it exceeds. */
export function describeAlertCause({ level_db: levelDb, usual_db: usualDb, limit_db: limitDb }) {
  if (limitDb != null) return `above the limit of ${limitDb} dB`;
  return `${Math.round(levelDb - usualDb)} dB above usual`;
}

function createList({ title, timeLabel, entries, emptyMessage }, names, onSelect) {
  const titles = names.getDistinctTitles(entries.map(({ item }) => item));
  const createEntry = ({ item, description, value }, index) =>
    createElement(
      "button.entry",
      {
        onclick: () => onSelect(item),
        title: titles[index],
        "data-key": title + (item.poi ?? formatPosition(item)),
      },
      createElement(
        "span",
        {},
        createElement("b", {}, titles[index]),
        createElement("small", {}, description),
      ),
      value,
    );
  return createElement(
    "section",
    { "aria-label": title },
    createElement("h2", {}, title, createElement("small", {}, timeLabel)),
    entries.length
      ? createElement(
          "ol",
          {},
          entries.map((entry, index) => createElement("li", {}, createEntry(entry, index))),
        )
      : createNote(emptyMessage),
  );
}

/**
 * Create the elements of the rankings.
 * @param {Record<string, object[]>} visibleItems The properties of each view's visible features.
 * @param {object} options The displayed time, the `LocationNames`, and `onSelect(item)` for clicks.
 * @returns {Array<Element | false>}
 */
export function createRankings(visibleItems, { formatter, hour, timeLabel, names, onSelect }) {
  const { pois, alerts } = visibleItems;
  const renderList = (list) => createList({ timeLabel, ...list }, names, onSelect);
  const levelEntries = rankByLevel(visibleItems, hour);
  const quietEntries = levelEntries
    .slice(Math.floor(levelEntries.length / 2))
    .filter(({ levelDb }) => levelDb < QUIET_LIMIT_DB);
  const loudEntries = levelEntries.slice(0, Math.max(1, levelEntries.length - quietEntries.length));
  const alertEntries = alerts
    .toSorted((a, b) => b.level_db - a.level_db)
    .slice(0, MAX_LIST_ENTRIES)
    .map((item) => ({
      item,
      value: createLevelChip(item.level_db),
      description: `${describeAlertCause(item)} since ${formatter.formatTime(parseUnixSeconds(item.start))}`,
    }));
  const noLevelsMessage = "No data: no level in view is published for this time.";
  return [
    createStats({
      "Places in view": formatCount(pois.length),
      Clusters: formatCount(visibleItems.noise.length),
      Alerts: formatCount(alerts.length),
    }),
    alertEntries.length > 0 &&
      createElement(".alerts", {}, renderList({ title: "Alerts", entries: alertEntries })),
    renderList({
      title: "Loudest",
      entries: selectEntries(loudEntries, names),
      emptyMessage: noLevelsMessage,
    }),
    renderList({
      title: "Busiest",
      timeLabel: `usually at ${formatHour(hour)}`,
      entries: rankByVisits(pois, hour),
      emptyMessage: "No data: no place in view has had enough visitors at this hour.",
    }),
    renderList({
      title: "Quietest",
      entries: selectEntries(quietEntries.reverse(), names),
      emptyMessage: levelEntries.length
        ? `No level in view is below ${QUIET_LIMIT_DB} dB at this time.`
        : noLevelsMessage,
    }),
  ];
}
