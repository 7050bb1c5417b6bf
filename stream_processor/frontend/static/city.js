// The city view. This module lays out its components and connects their events.
import { FeatureCache, TIME_DEPENDENT_VIEWS, VIEWS } from "city-features";
import { drawAreaLayer, drawMarkerLayer } from "city-layers";
import { Legend } from "city-legend";
import { renderNotice } from "city-notice";
import { SearchBox } from "city-search";
import { Selection } from "city-selection";
import { TimeBar } from "city-timebar";
import { Viewport } from "city-viewport";
import { DetailsPanel } from "details";
import { createElement, replaceChildrenIfChanged } from "dom";
import { HistoryLoader } from "level-history";
import { findNearest, LocationNames } from "location-names";
import { MapView } from "map";
import { createRankings } from "rankings";

const RETRY_DELAY_MS = 3000;
const MAX_CURRENT_AGE_STEPS = 4;

class CityView {
  #source;
  #overview;
  #signal;
  #cache;
  #legend;
  #timeBar;
  #map;
  #viewport;
  #selection;
  #historyLoader;
  #retryTimer;
  #mapElement = createElement(".map", {
    role: "region",
    "aria-label": "Map. Arrow keys move it, + and − zoom, and Enter opens the cell at its center.",
    onkeydown: ({ key, target }) =>
      key === "Enter" && target === this.#mapElement && this.#openCenter(),
  });
  #notice = createElement(".overlay.notice", { role: "status" });
  #rankings = createElement(".rankings");
  #details = new DetailsPanel(() => {
    this.#selection.select();
    this.#mapElement.focus({ preventScroll: true });
  });

  constructor(parent, source, overview, signal, mapOptions) {
    this.#source = source;
    this.#overview = overview;
    this.#signal = signal;
    this.#cache = new FeatureCache(source, signal);
    this.#selection = new Selection(source, () => {
      this.#renderDetails();
      this.#drawMarkers();
    });
    this.#historyLoader = new HistoryLoader(source);
    this.#legend = new Legend(overview, {
      onMetricChange: () => {
        const { areaView } = this.#legend;
        if (areaView === "cells" && this.#selection.current?.view === "streets")
          this.#selection.select();
        this.#drawAreas();
        if (areaView === "streets") this.loadViews(["streets"]);
      },
      onLayerToggle: () => this.#drawMarkers(),
    });
    this.#timeBar = new TimeBar(overview, source.isLive, (hasHourChanged) => {
      if (hasHourChanged) this.#renderHour();
      this.loadViews(TIME_DEPENDENT_VIEWS);
    });
    const search = new SearchBox(source, (entry) => this.#showSearchResult(entry));
    parent.replaceChildren(
      createElement(
        ".city",
        {},
        createElement(
          ".map-panel",
          {},
          search.element,
          createElement(".frame", {}, this.#mapElement, this.#notice),
          this.#legend.element,
          this.#timeBar.element,
        ),
        createElement("aside", {}, this.#details.element, this.#rankings),
      ),
    );
    this.#map = new MapView(this.#mapElement, overview, signal, mapOptions);
    this.#viewport = new Viewport(this.#map, overview.bounds, () =>
      this.loadViews(VIEWS.filter((view) => view !== "stations")),
    );
    const redrawTitles = () => {
      this.#drawMarkers();
      this.#renderRankings();
      this.#renderDetails();
    };
    const redrawAll = () => {
      this.#drawAreas();
      redrawTitles();
      this.#timeBar.render(this.#overview);
    };
    addEventListener("themechange", redrawAll, { signal });
    this.#map.leaflet.on("basemapload", redrawTitles); // Titles contain the names of streets.
    this.#timeBar.render(overview);
  }

  /** Reload the overview and `views`, and also the time-dependent views if the time advanced. */
  async refreshViews(views = VIEWS) {
    const { timeS, hour } = this.#timeBar;
    this.#overview = await this.#source.getOverview();
    if (this.#signal.aborted) return;
    this.#timeBar.render(this.#overview);
    if (hour !== this.#timeBar.hour) this.#renderHour();
    this.#viewport.fitResults(this.#overview.bounds);
    const movedViews = timeS === this.#timeBar.timeS ? [] : TIME_DEPENDENT_VIEWS;
    await this.loadViews([...new Set([...views, ...movedViews, ...this.#cache.listDueViews()])]);
  }

  /** Load and draw `views` for the current viewport and time. Failed requests are retried. */
  async loadViews(requestedViews) {
    const isNeeded = {
      streets: this.#legend.areaView === "streets",
      stations: this.#overview.has_stations,
    };
    const views = requestedViews.filter((view) => isNeeded[view] ?? true);
    for (const view of requestedViews)
      if (!views.includes(view)) this.#cache.failedViews.delete(view);
    const query = {
      bbox: this.#map.getBboxParameter(),
      timeS: this.#timeBar.timeS,
      stepS: this.#overview.step_s,
      isLatest: !this.#timeBar.selectedTimeS,
    };
    await Promise.all(
      views.map(async (view) => {
        if ((await this.#cache.loadView(view, query)) && view === this.#legend.areaView)
          this.#drawAreas();
      }),
    );
    if (this.#signal.aborted) return;
    this.#drawMarkers();
    this.#renderRankings();
    renderNotice(this.#notice, this.#overview, this.#liveAgeS, this.#cache.failedViews.size > 0);
    const { current } = this.#selection;
    if (current?.hasFailed || requestedViews.includes(current?.view))
      await this.#refreshSelection();
    this.#scheduleRetry();
  }

  #scheduleRetry() {
    clearTimeout(this.#retryTimer);
    if (this.#cache.failedViews.size || this.#selection.current?.hasFailed)
      this.#retryTimer = setTimeout(
        () => this.#signal.aborted || this.loadViews([...this.#cache.failedViews]),
        RETRY_DELAY_MS,
      );
  }

  /** Update the selected feature. When it is first loaded, move it into the viewport. */
  async #refreshSelection() {
    const wasLoaded = Boolean(this.#selection.current.feature);
    await this.#selection.refresh(this.#cache);
    const item = this.#selection.current?.feature?.properties;
    if (item && !wasLoaded && !this.#signal.aborted && !this.#map.isInViewport(item))
      this.#viewport.zoomTo(item);
  }

  /** The age of the displayed window in seconds, or null unless the view follows live results. */
  get #liveAgeS() {
    return this.#source.isLive && !this.#timeBar.selectedTimeS
      ? this.#overview.now - this.#timeBar.timeS
      : null;
  }

  get #names() {
    return new LocationNames(
      this.#map.basemap,
      this.#cache.features.pois.map(({ properties }) => properties),
    );
  }

  async #openFeature(view, id) {
    this.#selection.select(view, id);
    await this.#refreshSelection();
    this.#scheduleRetry();
    this.#details.element.focus({ preventScroll: true });
    this.#details.element.scrollIntoView({ block: "nearest" });
  }

  /** Open the cell or street segment that is nearest to the map's center. */
  #openCenter() {
    const { lat, lng: lon } = this.#map.leaflet.getCenter();
    const { areaView } = this.#legend;
    const items = this.#cache.features[areaView].map(({ id, properties }) => ({
      ...properties,
      id,
    }));
    const item = findNearest({ lat, lon }, items, Number.POSITIVE_INFINITY);
    if (item) this.#openFeature(areaView, item.id);
  }

  #openListItem(item) {
    if (item.poi) this.#openFeature("pois", item.poi);
    else if (item.cell && !item.alert) this.#openFeature("cells", item.cell);
    else this.#viewport.zoomTo(item);
  }

  #showSearchResult(entry) {
    this.#map.basemap?.highlightStreet(entry && !entry.poi ? entry.name : null);
    if (entry) this.#viewport.zoomTo(entry);
    if (entry?.poi) this.#openFeature("pois", entry.poi);
  }

  #renderHour() {
    if (this.#legend.metric === "hour") this.#drawAreas();
    this.#renderDetails();
  }

  #renderDetails() {
    this.#details.render(this.#selection.current, {
      hour: this.#timeBar.hour,
      endS: this.#timeBar.endS,
      formatter: this.#timeBar.formatter,
      historyLoader: this.#historyLoader,
      overview: this.#overview,
      names: this.#names,
    });
  }

  #drawAreas() {
    const { areaView } = this.#legend;
    const features = this.#cache.features[areaView];
    const { hour } = this.#timeBar;
    const getLevel = (item) => this.#legend.getLevel(item, hour);
    this.#map.basemap?.setBelowAreas(areaView === "streets");
    drawAreaLayer(this.#map, features, getLevel, (id) => this.#openFeature(areaView, id));
    this.#legend.renderNote(
      hour,
      features.map(({ properties }) => getLevel(properties)),
    );
    this.#mapElement.dataset[areaView] = features.length;
  }

  #drawMarkers() {
    drawMarkerLayer(
      this.#map,
      this.#cache.filterProperties((_, view) => !this.#legend.hiddenViews.has(view)),
      {
        selectedFeature: this.#selection.current?.feature,
        names: this.#names,
        onSelect: (view, id) => this.#openFeature(view, id),
      },
    );
  }

  #renderRankings() {
    const { formatter, hour, timeS } = this.#timeBar;
    const isCurrent =
      this.#liveAgeS !== null && this.#liveAgeS < MAX_CURRENT_AGE_STEPS * this.#overview.step_s;
    replaceChildrenIfChanged(
      this.#rankings,
      createRankings(
        this.#cache.filterProperties((item) => this.#map.isInViewport(item)),
        {
          formatter,
          hour,
          timeLabel: isCurrent ? "right now" : `at ${formatter.formatTime(timeS)}`,
          names: this.#names,
          onSelect: (item) => this.#openListItem(item),
        },
      ),
    );
  }
}

/**
 * Render the city view, and load its features.
 * @param {HTMLElement} parent The container, whose children are replaced.
 * @param {import("api").DataSource} source
 * @param {AbortSignal} signal Stops the view's updates.
 * @param {object} [mapOptions] Leaflet map options.
 * @returns {Promise<CityView>}
 */
export async function createCityView(parent, source, signal, mapOptions) {
  const overview = await source.getOverview();
  signal.throwIfAborted();
  const cityView = new CityView(parent, source, overview, signal, mapOptions);
  await cityView.loadViews(VIEWS);
  return cityView;
}
