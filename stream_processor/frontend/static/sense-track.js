// The sensing page's map, with the volunteer's track and the areas of campaigns.
import { trackStore } from "accounts";
import { formatDecibels } from "format";
import { computeBounds, computeDistanceM, MapView } from "map";
import { getColor, getLevelColor } from "theme";

const MAX_POINT_COUNT = 1000;
const MIN_SPACING_M = 5; // A closer sample replaces the level of the last point.

export class TrackMap {
  #map;
  #points = trackStore.get() ?? [];
  #rings = [];
  #isFollowing = true;

  /** `element` must be attached to the document. `study` provides the tile settings. */
  constructor(element, study, signal) {
    this.#map = new MapView(element, study, signal, { scrollWheelZoom: false });
    element.addEventListener("click", () => this.#stopFollowing());
    this.#map.leaflet.on("dragstart", () => this.#stopFollowing());
    addEventListener("themechange", () => this.#drawLayers(), { signal });
    this.#drawLayers();
  }

  addSample({ lat, lon, noise_db }) {
    if (lat === undefined || noise_db === undefined) return;
    const [point, last] = [{ lat, lon, noise_db }, this.#points.at(-1)];
    if (last && computeDistanceM(last, point) < MIN_SPACING_M) last.noise_db = noise_db;
    else this.#points = [...this.#points, point].slice(-MAX_POINT_COUNT);
    trackStore.set(this.#points);
    this.#drawLayers();
  }

  /** Show the outlines of `areas`, which are GeoJSON MultiPolygons. */
  setAreas(areas) {
    const rings = areas.flatMap(({ coordinates }) => coordinates.flat());
    this.#rings = rings.map((ring) => ring.map(([lon, lat]) => ({ lat, lon })));
    this.#drawLayers();
  }

  #stopFollowing() {
    this.#isFollowing = false;
  }

  #drawLayers() {
    const [map, points] = [this.#map, this.#points];
    const visible = points.length ? points : this.#rings.flat();
    if (visible.length && this.#isFollowing) map.fitBounds(computeBounds(visible), 0);
    map.clearMarkers();
    for (const ring of this.#rings)
      map.addPolyline(ring, { color: getColor("accent"), weight: 2, dashArray: "6 6" });
    map.addPolyline(points, { color: getColor("trip"), weight: 2 });
    for (const point of points) {
      const radiusPx = point === points.at(-1) ? 9 : 5;
      map.addCircle(point, radiusPx, getLevelColor(point.noise_db), formatDecibels(point.noise_db));
    }
    map.leaflet.getContainer().dataset.points = points.length;
  }
}
