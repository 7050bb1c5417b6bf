// The details panel of the city view, for the selected feature.
import { createChartElement, plotHourlyLevels, plotPopularHours } from "charts";
import { createElement, createNote, createStats } from "dom";
import {
  capitalize,
  formatCount,
  formatDecibels,
  formatDuration,
  formatPercent,
  formatPosition,
  formatQuantity,
} from "format";
import { createLevelExplanations } from "level-explanations";

const NOUNS = { pois: "place", cells: "cell", streets: "street", stations: "station" };

function appendHourlyChart(parent, title, values, plotValues, minDevices) {
  parent.append(createElement("h3", {}, title));
  if (values?.some(Boolean)) plotValues(parent.appendChild(createChartElement(title)), values);
  else parent.append(createNote(`No hour of the day rests on ${minDevices} or more phones yet.`));
}

function appendPoiDetails(parent, poi, { hour, names, overview }) {
  const agreement =
    poi.category &&
    poi.category_confidence != null &&
    `${formatPercent(poi.category_confidence)} of its labels agree`;
  const subtitle = [poi.name && poi.category, capitalize(poi.kind), agreement].filter(Boolean);
  parent.append(
    createNote(subtitle.join(" · ") || capitalize(names.describeLocation(poi))),
    createStats({
      Phones: formatCount(poi.devices),
      Visits: formatCount(poi.visits),
      "Typical stay": formatDuration(poi.dwell_s),
      LAeq: formatDecibels(poi.laeq_db),
      Indoors: formatPercent(poi.indoor_share),
      Public: formatPercent(poi.public_share),
    }),
  );
  appendHourlyChart(
    parent,
    "Popular hours, in visits",
    poi.popular_hours,
    (element, values) => plotPopularHours(element, values, hour),
    overview.min_devices,
  );
  appendHourlyChart(
    parent,
    "Noise by hour, dB",
    poi.hourly_db,
    plotHourlyLevels,
    overview.min_devices,
  );
}

function appendCellDetails(parent, cell, context) {
  const { overview, historyLoader } = context;
  const basis = cell.merged
    ? `the mean of ${formatQuantity(cell.merged, "cell")}`
    : formatQuantity(cell.devices, "device");
  parent.append(
    createNote(`Street noise at ${formatPosition(cell)} · ${basis}`),
    ...createLevelExplanations(cell, overview),
  );
  if (cell.laeq_db != null)
    appendHourlyChart(
      parent,
      "Usual level by hour, dB",
      cell.hourly_db,
      plotHourlyLevels,
      overview.min_devices,
    );
  if (!cell.merged) historyLoader.appendHistory(parent, cell, context);
}

function appendStreetDetails(parent, street, { overview }) {
  const [basis, explanation] =
    street.basis === "measured"
      ? ["Measured", "phones have passed along this part of the street."]
      : ["Modeled", "it is estimated from the roads nearby and from measurements elsewhere."];
  parent.append(
    createNote(createElement("b", {}, `${basis}: `), explanation),
    ...createLevelExplanations(street, overview),
  );
}

function appendStationDetails(parent, station, context) {
  parent.append(createNote(`A fixed meter at ${formatPosition(station)}`));
  context.historyLoader.appendHistory(parent, station, context);
}

const DETAIL_RENDERERS = {
  pois: appendPoiDetails,
  cells: appendCellDetails,
  streets: appendStreetDetails,
  stations: appendStationDetails,
};

/** The panel. Its close button stays in place, so that a refresh does not take the focus. */
export class DetailsPanel {
  #content = createElement(".details-content");

  /** `onClose` is called when the user presses the close button or Escape. */
  constructor(onClose) {
    this.element = createElement(
      "section.details",
      {
        hidden: true,
        tabindex: -1,
        "aria-label": "Details",
        onkeydown: (event) => event.key === "Escape" && onClose(),
      },
      createElement("button.close", { onclick: onClose, "aria-label": "Close details" }, "×"),
      this.#content,
    );
  }

  /**
   * @param {object | null} selection The `current` value of a `Selection`.
   * @param {object} context The `overview`, `names`, a `historyLoader`, and the time bar's `hour`,
   *   `endS` and `formatter`.
   */
  render(selection, context) {
    const content = this.#content;
    this.element.hidden = !selection;
    for (const chart of content.querySelectorAll(".chart")) window.Plotly?.purge(chart);
    content.replaceChildren();
    if (!selection) return;
    const { view, feature, hasFailed } = selection;
    if (feature)
      content.append(createElement("h2", {}, context.names.getTitle(feature.properties)));
    if (hasFailed)
      content.append(
        createElement(
          "p.error",
          {},
          `This ${NOUNS[view]} could not be ${feature ? "updated" : "loaded"}. Trying again.`,
        ),
      );
    if (feature) DETAIL_RENDERERS[view](content, feature.properties, context);
    else if (!hasFailed)
      content.append(
        createNote(feature === null ? `This ${NOUNS[view]} is not published.` : "Loading…"),
      );
  }
}
