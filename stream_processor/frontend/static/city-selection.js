// The POI, cell, street segment or station that the details panel shows. The URL stores its id.
import { hashParams } from "dom";

/** The URL parameter of each view whose features can be selected. */
const ID_PARAMETERS = { pois: "poi", cells: "cell", streets: "street", stations: "station" };
const VIEWS_WITH_ITEM_ROUTE = ["pois", "cells"];

/**
 * The selected feature, which `refresh` keeps current.
 *
 * `current` is null or `{view, id, feature, hasFailed}`. `feature` is undefined until it has been
 * loaded, and null if the source does not have it. After a failed request, it keeps its value.
 */
export class Selection {
  current = null;
  #source;
  #onChange;
  #requestCount = 0;

  /**
   * @param {import("api").DataSource} source
   * @param {() => void} onChange Called after each change of `current`.
   */
  constructor(source, onChange) {
    this.#source = source;
    this.#onChange = onChange;
    for (const [view, name] of Object.entries(ID_PARAMETERS))
      if (hashParams.get(name)) this.current = { view, id: hashParams.get(name) };
  }

  /** Select the feature `id` of `view`, or nothing if there are no arguments. */
  select(view, id, feature) {
    this.#requestCount++;
    this.#update(view ? { view, id, feature } : null);
  }

  /** Take the selected feature from a `FeatureCache`, or else request it from the source. */
  async refresh({ features, failedViews }) {
    if (!this.current) return;
    const { view, id } = this.current;
    const requestNumber = ++this.#requestCount;
    // A merged cell exists only in the response that created it.
    const canRequest =
      VIEWS_WITH_ITEM_ROUTE.includes(view) && !this.current.feature?.properties.merged;
    let changes;
    try {
      const feature =
        features[view].find((loaded) => loaded.id === id) ??
        (canRequest ? await this.#source.getFeature(view, id) : this.current.feature);
      const hasFailed = !canRequest && failedViews.has(view);
      changes = hasFailed
        ? { hasFailed }
        : { id: feature?.id ?? id, feature: feature ?? null, hasFailed };
    } catch {
      changes = { hasFailed: true };
    }
    if (requestNumber === this.#requestCount) this.#update({ ...this.current, ...changes });
  }

  #update(selection) {
    if (JSON.stringify(selection) === JSON.stringify(this.current)) return;
    this.current = selection;
    for (const [view, name] of Object.entries(ID_PARAMETERS))
      hashParams.set({ [name]: selection?.view === view ? selection.id : null });
    this.#onChange();
  }
}
