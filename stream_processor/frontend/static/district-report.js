// The printable district report: levels by district, cells above the limits, coverage and alerts.
import { decodeLines, findNearestName } from "basemap-lines";
import { createDistrictMap } from "district-map";
import { createCard, createElement, createNote, createStats, createTable } from "dom";
import {
  createTimeFormatter,
  formatCount,
  formatDecibelChange,
  formatDecibels,
  formatDuration,
  formatPercent,
  formatPosition,
  formatQuantity,
  parseUnixSeconds,
} from "format";
import { formatNight } from "level-explanations";
import { NEARBY_STREET_M } from "location-names";
import { createLevelChip } from "theme";

/** Format the confidence interval of the change of the level `name`, `lden` or `lnight`. */
function formatInterval(row, name) {
  return row[`${name}_change_interval_db`]
    .map((boundDb) => formatDecibelChange(boundDb).replace(" dB", ""))
    .join(" to ");
}

/** Create the table column that gives an item's station or nearest street, and its position. */
function createLocationColumn({ basemap }) {
  const lines = basemap ? decodeLines(basemap) : [];
  return (item) => {
    const street = findNearestName(lines, item, NEARBY_STREET_M);
    const name = item.station ?? (street && `Near ${street}`);
    return name
      ? createElement(
          "span.wrapped",
          {},
          name,
          " ",
          createElement("small", {}, formatPosition(item)),
        )
      : formatPosition(item);
  };
}

function createNoCellsCallout({ outside_cells: outside }) {
  return createElement(
    "p.callout.personal",
    {},
    createElement("b", {}, "No measured cell lies in these districts. "),
    outside
      ? `The period has ${formatQuantity(outside.count, "measured cell")} elsewhere, around ${formatPosition(outside)}. `
      : "No cell of the period has an Lden or an Lnight.",
    outside &&
      (outside.is_swapped
        ? "The districts file seems to give latitudes first, but GeoJSON needs longitudes first."
        : "Check that the districts file is this city's, and that a district is larger than a cell."),
  );
}

/**
 * Create a card with a table of alerts.
 * @param {object[]} alerts The properties of the loudest alerts.
 * @param {number} totalCount The number of alerts, including those that are not listed.
 * @param {object} snapshot The result of `build_map_snapshot`.
 * @param {object} [leadingColumns] Additional first columns, as for `createTable`.
 */
export function createAlertTable(alerts, totalCount, snapshot, leadingColumns) {
  const formatter = createTimeFormatter(snapshot.overview.timezone);
  return createCard(
    "Alerts",
    createTable(
      alerts,
      {
        ...leadingColumns,
        Began: (alert) => formatter.formatDateTime(parseUnixSeconds(alert.start)),
        Lasted: (alert) =>
          formatDuration(parseUnixSeconds(alert.end) - parseUnixSeconds(alert.start)),
        Location: createLocationColumn(snapshot),
        Level: (alert) => createLevelChip(alert.level_db, 1),
        Usual: (alert) => formatDecibels(alert.usual_db),
        "Exceeded limit": (alert) => formatDecibels(alert.limit_db),
      },
      "No alert was raised. An alert needs several phones at one location, or a public station.",
    ),
    alerts.length < totalCount &&
      createNote(`The loudest ${alerts.length} of ${formatQuantity(totalCount, "alert")}.`),
  );
}

/**
 * Append the district report to `parent`.
 * @param {HTMLElement} parent
 * @param {object} summary The result of `summarize_districts`.
 * @param {object} snapshot The result of `build_map_snapshot`.
 */
export function renderDistrictReport(parent, summary, snapshot) {
  const {
    city,
    districts,
    loudest,
    alerts,
    lden_limit_db: ldenLimitDb,
    lnight_limit_db: lnightLimitDb,
  } = summary;
  const renderLevelWithChange = (name) => [
    formatDecibels(city[`${name}_db`]),
    city[`${name}_change_db`] != null &&
      createElement(
        "small",
        {},
        `${formatDecibelChange(city[`${name}_change_db`])} (${formatInterval(city, name)})`,
      ),
  ];
  const renderChange = (row, name) =>
    createElement(
      ".change",
      {},
      formatDecibelChange(row[`${name}_change_db`]),
      row[`${name}_change_db`] != null && createElement("small", {}, formatInterval(row, name)),
    );
  const renderName = (name) => createElement("span.wrapped", {}, name);
  const formatCellsAbove = (row, name) =>
    row[`${name}_cells`]
      ? `${formatCount(row[`${name}_above`])} of ${formatCount(row[`${name}_cells`])}`
      : "–";
  const mapTitles = {
    lden_db: "Lden: day, evening and night",
    lnight_db: `Lnight: ${formatNight(snapshot.overview)}`,
  };
  const unmeasuredNames = districts.filter(({ cells }) => !cells).map(({ name }) => name);
  if (!city.cells) parent.append(createNoCellsCallout(summary));
  parent.append(
    createStats({
      Lden: renderLevelWithChange("lden"),
      Lnight: renderLevelWithChange("lnight"),
      "Cells above a limit": formatCount(city.cells ? summary.cells_above : null),
      "Area measured": formatPercent(city.coverage),
      Alerts: formatCount(city.alerts),
    }),
    createElement(
      ".two-columns",
      {},
      Object.entries(mapTitles).map(([levelColumn, title]) =>
        createDistrictMap(levelColumn, title, summary, snapshot),
      ),
    ),
    createCard(
      "Districts",
      createTable([...districts, city], {
        District: (row) => createElement("b", {}, renderName(row.name)),
        Lden: (row) => createLevelChip(row.lden_db, 1),
        "Lden change": (row) => renderChange(row, "lden"),
        "Median cell's Lden": (row) => formatDecibels(row.median_db),
        Lnight: (row) => createLevelChip(row.lnight_db, 1),
        "Lnight change": (row) => renderChange(row, "lnight"),
        [`Cells above ${ldenLimitDb} dB Lden`]: (row) => formatCellsAbove(row, "lden"),
        [`Cells above ${lnightLimitDb} dB Lnight`]: (row) => formatCellsAbove(row, "lnight"),
        Coverage: (row) => formatPercent(row.coverage),
        Alerts: (row) => formatCount(row.alerts),
      }),
      createNote(
        "A district's level is the energy mean of its measured cells, so its loudest weigh most. Coverage is their share of its area. ",
        "A change is from the period before, over cells measured in both. Below it is its 95% confidence interval: if that includes zero, the level may not have changed. ",
        "A dash, or a grey cell, means too little data. ",
        "Phones are not certified meters, so these levels are indicative.",
      ),
    ),
    createCard(
      "Cells above a limit",
      createTable(
        loudest,
        {
          District: (cell) => renderName(cell.district),
          Location: createLocationColumn(snapshot),
          Lden: (cell) => createLevelChip(cell.lden_db, 1),
          Lnight: (cell) => createLevelChip(cell.lnight_db, 1),
        },
        city.cells
          ? `None of the ${formatQuantity(city.cells, "measured cell")} is above a limit.`
          : "No cell in these districts has an Lden or an Lnight to compare with the limits.",
      ),
      city.cells > 0 &&
        unmeasuredNames.length > 0 &&
        createNote(`No cell is measured in ${new Intl.ListFormat("en").format(unmeasuredNames)}.`),
      loudest.length < summary.cells_above &&
        createNote(
          `The loudest ${loudest.length} of ${formatQuantity(summary.cells_above, "cell")}.`,
        ),
    ),
    createAlertTable(alerts, city.alerts, snapshot, {
      District: (alert) => renderName(alert.district),
    }),
  );
}
