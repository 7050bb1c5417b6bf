// The legend of the city view, with the controls for the cell metric and the visible layers.
import { MAX_STREET_SEGMENTS } from "city-features";
import { createElement, createSelect, hashParams } from "dom";
import { formatHour } from "format";
import { createColorScale } from "theme";

const METRIC_LABELS = {
  hour: "Usual level at this hour",
  laeq_db: "Average level (LAeq)",
  lden_db: "Day, evening, night (Lden)",
  lnight_db: "Night (Lnight)",
};
const STREET_PREFIX = "street_";
const STREET_METRIC_LABELS = {
  street_laeq_db: "Streets: average (LAeq)",
  street_lden_db: "Streets: Lden",
  street_lnight_db: "Streets: night (Lnight)",
};

/** The legend and its `metric` and `hiddenViews`, which are stored in the URL. */
export class Legend {
  metric;
  hiddenViews = new Set(hashParams.get("hide")?.split(",") ?? []);
  #note = createElement("small");

  /** The callbacks run after the user selects a metric or toggles a layer. */
  constructor(overview, { onMetricChange, onLayerToggle }) {
    const labels = { ...METRIC_LABELS, ...(overview.has_street_levels && STREET_METRIC_LABELS) };
    this.metric = Object.hasOwn(labels, hashParams.get("level")) ? hashParams.get("level") : "hour";
    const selectMetric = (metric) => {
      this.metric = metric;
      hashParams.set({ level: metric });
      onMetricChange();
    };
    const toggleLayer = (view) => {
      if (!this.hiddenViews.delete(view)) this.hiddenViews.add(view);
      hashParams.set({ hide: [...this.hiddenViews].join() || null });
      onLayerToggle();
    };
    const createToggle = (view, swatchClass, text) =>
      createElement(
        "label",
        {},
        createElement("input", {
          type: "checkbox",
          checked: !this.hiddenViews.has(view),
          onchange: () => toggleLayer(view),
        }),
        createElement(`i.swatch.${swatchClass}`),
        text,
      );
    this.element = createElement(
      ".overlay.legend",
      {},
      createSelect("What the cells show", Object.entries(labels), this.metric, selectMetric),
      createColorScale(),
      this.#note,
      createElement(
        ".layers",
        {},
        createToggle("pois", "poi", "Places"),
        createToggle("noise", "cluster", "Clusters"),
        createToggle("alerts", "alert", "Alerts"),
        overview.has_stations && createToggle("stations", "station", "Stations"),
      ),
    );
  }

  /** The view that the metric colors: "cells" or "streets". */
  get areaView() {
    return this.metric.startsWith(STREET_PREFIX) ? "streets" : "cells";
  }

  /** Say what the colors show, and whether any of the displayed `levelsDb` is missing. */
  renderNote(hour, levelsDb) {
    const isStreets = this.areaView === "streets";
    const sentences = [
      this.metric === "hour"
        ? `From ${formatHour(hour)} to ${formatHour(hour + 1)}, on all days.`
        : "Over all days. The slider does not change it.",
      isStreets &&
        (levelsDb.length
          ? "Solid streets are measured, and dashed ones modeled."
          : "No street in view has a level."),
      isStreets && levelsDb.length >= MAX_STREET_SEGMENTS && "Some streets are left out.",
      levelsDb.some((levelDb) => levelDb == null) && "Grey means no data.",
    ];
    this.#note.textContent = sentences.filter(Boolean).join(" ");
  }

  /** Return the selected metric of a cell or street in decibels. `hour` is for the hourly metric. */
  getLevel(item, hour) {
    if (this.metric === "hour") return item.hourly_db?.[hour];
    return item[this.metric.replace(STREET_PREFIX, "")];
  }
}
