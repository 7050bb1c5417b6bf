// The viewport of the city map: it fits the results until the user moves it, then goes in the URL.
import { hashParams } from "dom";

const DETAIL_ZOOM = 17;

/** Controls the position and zoom level of a MapView. */
export class Viewport {
  #map;
  #hasFitted = false;
  #isUserControlled = false;

  /**
   * @param {import("map").MapView} map
   * @param {number[] | null} bounds The initial bounds, unless the URL specifies a position.
   * @param {() => void} onMove Called after each later change of the viewport.
   */
  constructor(map, bounds, onMove) {
    this.#map = map;
    const [lat, lon, zoom] = hashParams.get("at")?.split(",").map(Number) ?? [];
    if ([lat, lon, zoom].every(Number.isFinite)) {
      map.leaflet.setView([lat, lon], zoom, { animate: false });
      this.#isUserControlled = true;
    }
    this.fitResults(bounds);
    map.leaflet.on("moveend", () => {
      const center = map.leaflet.getCenter();
      if (this.#isUserControlled)
        hashParams.set({
          at: [center.lat.toFixed(5), center.lng.toFixed(5), map.leaflet.getZoom()].join(),
        });
      onMove();
    });
    const handleGesture = () => {
      this.#isUserControlled ||= this.#hasFitted;
    };
    for (const eventType of ["pointerdown", "wheel", "keydown"]) {
      map.leaflet
        .getContainer()
        .addEventListener(eventType, handleGesture, { capture: true, passive: true });
    }
  }

  /** Fit the map to `bounds`, unless they are already visible or the user has moved the map. */
  fitResults(bounds) {
    if (this.#isUserControlled || !bounds) return;
    const [west, south, east, north] = bounds;
    const corners = [
      { lat: south, lon: west },
      { lat: north, lon: east },
    ];
    if (this.#hasFitted && corners.every((corner) => this.#map.isInViewport(corner))) return;
    this.#map.fitBounds(bounds);
    this.#hasFitted = true;
  }

  zoomTo(position) {
    this.#isUserControlled = true;
    this.#map.leaflet.setView(this.#map.toLatLng(position), DETAIL_ZOOM);
  }
}
