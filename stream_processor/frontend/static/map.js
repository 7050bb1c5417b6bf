// A Leaflet map that needs no GPU, and loads tiles only if a tile server is configured.
// A position is any object with `lat` and `lon` in degrees.

import { liveSource } from "api";
import { AREA_Z_INDEX, Basemap } from "basemap";
import { createElement } from "dom";
import * as L from "leaflet";
import { getColor, getLevelColor } from "theme";

const MAX_MARKERS = 90;
const CLICK_TOLERANCE_PX = 4;
const FIT_MARGIN_DEG = 0.0015; // Bounds enclose cell centers, so the outer cells need a margin.
const textMeasurementContext = document.createElement("canvas").getContext("2d");

/** A map with a layer of areas, the streets of `osm_path` if it is set, and a layer of markers. */
export class MapView {
  /** @type {Basemap | null} */
  basemap = null;
  #areaOpacity;
  #areaRenderer;
  #lineLayer = L.featureGroup();
  #lineRenderer = L.canvas({ pane: "areas", tolerance: CLICK_TOLERANCE_PX }); // SVG is too slow.
  #attribution = L.control.attribution({ prefix: false });
  #credits = new Set();
  #markerBoxes = [];

  /**
   * @param {HTMLElement} element The container, which must be attached to the document.
   * @param {object} overview Provides `has_basemap`, and the optional `tiles_url`, `tiles_credit`
   *   and embedded `basemap`.
   * @param {AbortSignal} signal Stops the map's observers and animations.
   * @param {object} [options] Leaflet map options. `preferCanvas` applies only to the areas.
   */
  constructor(element, overview, signal, { preferCanvas = true, ...options } = {}) {
    const { tiles_url, tiles_credit, has_basemap, basemap } = overview;
    this.leaflet = L.map(element, {
      zoomSnap: 0.25,
      minZoom: 2,
      maxZoom: 19,
      worldCopyJump: true,
      zoomControl: false,
      attributionControl: false,
      zoomAnimation: false,
      ...options,
    }).setView([30, 0], 2);
    L.control.zoom({ position: "topright" }).addTo(this.leaflet);
    this.#attribution.addTo(this.leaflet);
    L.control.scale({ position: "bottomright", imperial: false }).addTo(this.leaflet);
    if (tiles_url) {
      L.tileLayer(tiles_url, { maxZoom: 19 }).addTo(this.leaflet);
      this.addCredit(tiles_credit);
    }
    // A canvas takes every click, so only the lowest interactive layer can be one.
    this.leaflet.createPane("areas").style.zIndex = AREA_Z_INDEX;
    this.#areaRenderer = (preferCanvas ? L.canvas : L.svg)({
      pane: "areas",
    });
    if (has_basemap)
      this.basemap = new Basemap(
        this,
        basemap ? async () => basemap : liveSource.getBasemap,
        signal,
      );
    this.#areaOpacity = tiles_url ? 0.6 : 0.85;
    this.areaLayer = L.layerGroup().addTo(this.leaflet);
    this.#lineLayer
      .bindTooltip(({ options }) => createElement("span", {}, options.getTooltipText()), {
        sticky: true,
      })
      .on("click", ({ propagatedFrom }) => propagatedFrom.options.onClick())
      .addTo(this.leaflet);
    this.markerLayer = L.layerGroup().addTo(this.leaflet);
    const resizeObserver = new ResizeObserver(() => this.leaflet.invalidateSize());
    resizeObserver.observe(element);
    signal?.addEventListener("abort", () => {
      resizeObserver.disconnect();
      this.leaflet.off("moveend").stop();
    });
  }

  /** Show the plain `text` in the attribution, once. */
  addCredit(text) {
    if (this.#credits.has(text)) return;
    this.#credits.add(text);
    this.#attribution.addAttribution(createElement("span", {}, text).innerHTML);
  }

  /** Convert a position to the Leaflet `LatLng` with the longitude nearest to the map's center. */
  toLatLng({ lat, lon }) {
    return L.latLng(lat, lon + 360 * Math.round((this.leaflet.getCenter().lng - lon) / 360));
  }

  isInViewport(position) {
    return this.leaflet.getBounds().contains(this.toLatLng(position));
  }

  /** Return the viewport, padded by 15%, as the string "west,south,east,north". */
  getBboxParameter() {
    const bounds = this.leaflet.getBounds().pad(0.15);
    const wrapLongitude = (lon) => L.Util.wrapNum(lon, [-180, 180], true);
    const [west, east] =
      bounds.getEast() - bounds.getWest() >= 360
        ? [-180, 180]
        : [wrapLongitude(bounds.getWest()), wrapLongitude(bounds.getEast())];
    return [west, Math.max(-90, bounds.getSouth()), east, Math.min(90, bounds.getNorth())]
      .map((degrees) => degrees.toFixed(5))
      .join();
  }

  fitBounds([west, south, east, north], paddingPx = 20) {
    this.leaflet.fitBounds(
      [
        [south - FIT_MARGIN_DEG, west - FIT_MARGIN_DEG],
        [north + FIT_MARGIN_DEG, east + FIT_MARGIN_DEG],
      ],
      { padding: [paddingPx, paddingPx], maxZoom: 17, animate: false },
    );
  }

  /** Add a GeoJSON polygon in the color of `levelDb`. `getTooltipText` is called on hover. */
  addArea(geometry, levelDb, getTooltipText) {
    const ring = geometry.coordinates[0].map(([lon, lat]) => this.toLatLng({ lat, lon }));
    return L.polygon(ring, {
      renderer: this.#areaRenderer,
      fillColor: getLevelColor(levelDb),
      fillOpacity: levelDb == null ? 0.3 : this.#areaOpacity,
      color: getColor("map-background"),
      weight: 0.75,
      smoothFactor: 0,
    })
      .bindTooltip(() => createElement("span", {}, getTooltipText()), { sticky: true })
      .addTo(this.areaLayer);
  }

  /**
   * Add a GeoJSON line in the color of `levelDb`.
   * @param {object} options Leaflet path options, and the functions `getTooltipText` and `onClick`.
   */
  addLine(geometry, levelDb, options) {
    const positions = geometry.coordinates.map(([lon, lat]) => this.toLatLng({ lat, lon }));
    const style = { renderer: this.#lineRenderer, color: getLevelColor(levelDb), ...options };
    L.polyline(positions, style).addTo(this.#lineLayer);
  }

  clearAreasAndLines() {
    this.areaLayer.clearLayers();
    this.#lineLayer.clearLayers();
    this.#lineRenderer.remove(); // Even an empty canvas would take the areas' clicks.
  }

  clearMarkers() {
    this.markerLayer.clearLayers();
    this.#markerBoxes = [];
  }

  /** Add a circle marker. `tooltip` is text, or a function that returns it on hover. */
  addCircle(position, radiusPx, fillColor, tooltip) {
    const style = {
      radius: radiusPx,
      fillColor,
      fillOpacity: 1,
      color: getColor("card"),
      weight: Math.min(1.5, radiusPx / 3),
    };
    return L.circleMarker(this.toLatLng(position), style)
      .bindTooltip(() =>
        createElement("span", {}, typeof tooltip === "function" ? tooltip() : tooltip),
      )
      .addTo(this.markerLayer);
  }

  addPolyline(positions, style) {
    return L.polyline(
      positions.map((position) => this.toLatLng(position)),
      { interactive: false, ...style },
    ).addTo(this.markerLayer);
  }

  /**
   * Add `element` as a marker, `offsetYPx` pixels below `position`. Unless `isRequired`, return
   * null if it is outside the viewport, overlaps an earlier marker or exceeds `MAX_MARKERS`.
   */
  addMarker(position, element, [widthPx, heightPx], { offsetYPx = 0, isRequired = false } = {}) {
    const center = this.leaflet.latLngToContainerPoint(this.toLatLng(position)).add([0, offsetYPx]);
    const halfSize = [widthPx / 2 + 2, heightPx / 2 + 1];
    const box = L.bounds(center.subtract(halfSize), center.add(halfSize));
    const isBlocked =
      this.#markerBoxes.length >= MAX_MARKERS ||
      this.#markerBoxes.some((other) => other.overlaps(box));
    if (!isRequired && (isBlocked || !this.isInViewport(position))) return null;
    this.#markerBoxes.push(box);
    const icon = L.divIcon({
      html: element,
      className: "marker",
      iconSize: [widthPx, heightPx],
      iconAnchor: [widthPx / 2, heightPx / 2 - offsetYPx],
    });
    return L.marker(this.toLatLng(position), { icon, keyboard: false }).addTo(this.markerLayer);
  }

  /** Add `text` below a circle of `radiusPx` at `position`. Return null if it does not fit. */
  addLabel(position, text, radiusPx) {
    textMeasurementContext.font = `600 11.5px ${getComputedStyle(document.body).fontFamily}`;
    const widthPx = Math.min(160, 12 + Math.ceil(textMeasurementContext.measureText(text).width));
    return this.addMarker(position, createElement("span.marker-label", {}, text), [widthPx, 18], {
      offsetYPx: radiusPx + 11,
    });
  }
}

/** Return [west, south, east, north] of a non-empty array of positions, across the antimeridian. */
export function computeBounds(positions) {
  const firstLon = positions[0].lon;
  const bounds = L.latLngBounds(
    positions.map(({ lat, lon }) => [lat, lon + 360 * Math.round((firstLon - lon) / 360)]),
  );
  return [bounds.getWest(), bounds.getSouth(), bounds.getEast(), bounds.getNorth()];
}

/** Return the great-circle distance between two positions, in meters. */
export const computeDistanceM = (a, b) =>
  L.CRS.Earth.distance({ lat: a.lat, lng: a.lon }, { lat: b.lat, lng: b.lon });
