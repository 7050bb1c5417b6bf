// Loads the features of the city view for the current viewport and time.
import { parseUnixSeconds } from "format";

export const VIEWS = ["cells", "pois", "noise", "alerts", "streets", "stations"];
export const TIME_DEPENDENT_VIEWS = ["noise", "alerts"];
export const MAX_STREET_SEGMENTS = 20_000;
/** These views have no change events, so they are loaded again after this time. */
const POLLED_VIEWS = ["streets", "stations"];
const POLL_INTERVAL_MS = 60_000;
const LIMITS = {
  cells: { fit: 3000 },
  pois: { fit: 1000 },
  noise: { fit: 500 },
  alerts: { fit: 100 },
  streets: { limit: MAX_STREET_SEGMENTS },
};

/** Holds the GeoJSON `features` of each view from its most recent request. */
export class FeatureCache {
  features = Object.fromEntries(VIEWS.map((view) => [view, []]));
  /** The views whose most recent request failed. */
  failedViews = new Set();
  #loadedTimesS = {};
  #requestTimesMs = {};
  #latestRequests = {};
  #source;
  #signal;

  /**
   * @param {import("api").DataSource} source
   * @param {AbortSignal} signal Responses are discarded once it is aborted.
   */
  constructor(source, signal) {
    this.#source = source;
    this.#signal = signal;
  }

  /**
   * Load the features of `view` in `bbox`, for the window of `stepS` seconds from `timeS`.
   * If the request fails, the view keeps its features, unless they belong to another time.
   * @returns {Promise<boolean>} False if the request failed, or was aborted or superseded.
   */
  async loadView(view, { bbox, timeS, stepS, isLatest }) {
    const query = view === "stations" ? {} : { bbox, ...LIMITS[view] };
    if (TIME_DEPENDENT_VIEWS.includes(view))
      Object.assign(query, { from: timeS, to: timeS + stepS });
    // An alert is raised after its window ends, so the latest view includes two earlier windows.
    if (view === "alerts" && isLatest) query.from -= 2 * stepS;
    const request = this.#source.getFeatures(view, query);
    this.#latestRequests[view] = request;
    this.#requestTimesMs[view] = Date.now();
    const features = await request.catch(() => null);
    if (this.#latestRequests[view] !== request || this.#signal.aborted) return false;
    if (!features) {
      this.failedViews.add(view);
      if (this.#loadedTimesS[view] !== query.from) this.features[view] = [];
      return false;
    }
    this.failedViews.delete(view);
    this.#loadedTimesS[view] = query.from;
    this.features[view] =
      view === "noise"
        ? features.filter(({ properties }) => parseUnixSeconds(properties.start) === timeS)
        : features;
    return true;
  }

  /** Return the views without change events that are due to be loaded again. */
  listDueViews() {
    return POLLED_VIEWS.filter(
      (view) => !(Date.now() - this.#requestTimesMs[view] < POLL_INTERVAL_MS),
    );
  }

  /** Return, for each view but the streets, the properties of the features that pass `predicate(item, view)`. */
  filterProperties(predicate) {
    return Object.fromEntries(
      VIEWS.filter((view) => view !== "streets").map((view) => [
        view,
        this.features[view]
          .map(({ properties }) => properties)
          .filter((item) => predicate(item, view)),
      ]),
    );
  }
}
