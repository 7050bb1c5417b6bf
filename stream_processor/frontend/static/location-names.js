// Names POIs, cells, clusters and alerts for people: by venue, street or position.
import { capitalize, formatPosition } from "format";
import { computeDistanceM } from "map";

const NEARBY_POI_M = 250;
export const NEARBY_STREET_M = 150;

/** Return the name of `poi` from OpenStreetMap, or else its category, or else null. */
export const getPoiLabel = (poi) => poi.name ?? poi.category ?? null;

/** Return the element of `items` that is nearest to `position` within `radiusM`, or null. */
export function findNearest(position, items, radiusM) {
  let nearestItem = null;
  let minDistanceM = radiusM;
  for (const item of items) {
    const distanceM = computeDistanceM(position, item);
    if (distanceM < minDistanceM) [nearestItem, minDistanceM] = [item, distanceM];
  }
  return nearestItem;
}

/** Names the items of the city view, with the streets of a basemap and the loaded POIs. */
export class LocationNames {
  #basemap;
  #labeledPois;

  /**
   * @param {import("basemap").Basemap | null} basemap
   * @param {object[]} pois The properties of the POIs that can serve as landmarks.
   */
  constructor(basemap, pois) {
    this.#basemap = basemap;
    this.#labeledPois = pois.filter(getPoiLabel);
  }

  /** Return "near" and a street or another POI, or null if there is neither. */
  #describeSurroundings(item) {
    const street = this.#basemap?.findStreetName(item, NEARBY_STREET_M);
    if (street) return `near ${street}`;
    const others = this.#labeledPois.filter(({ poi }) => poi !== item.poi);
    const landmark = findNearest(item, others, NEARBY_POI_M);
    return landmark && `near ${getPoiLabel(landmark)}`;
  }

  /** Return where `item` is, as "near …" or "at" and its coordinates. */
  describeLocation(item) {
    return this.#describeSurroundings(item) ?? `at ${formatPosition(item)}`;
  }

  /** Return the title of a POI, a street segment, a cell, a cluster or an alert. */
  getTitle(item) {
    if (item.poi) return getPoiLabel(item) ?? `Place ${this.describeLocation(item)}`;
    return (
      item.station ??
      item.name ??
      capitalize(this.#describeSurroundings(item)) ??
      formatPosition(item)
    );
  }

  /** Return a title for each of `items`. Equal titles get a location, and then coordinates. */
  getDistinctTitles(items) {
    const refinements = [
      (title, item) =>
        item.poi && getPoiLabel(item) ? `${title} ${this.describeLocation(item)}` : title,
      (title, item) =>
        title.includes(formatPosition(item)) ? title : `${title}, ${formatPosition(item)}`,
    ];
    return refinements.reduce(
      (titles, refineTitle) =>
        titles.map((title, index) =>
          titles.indexOf(title) === titles.lastIndexOf(title)
            ? title
            : refineTitle(title, items[index]),
        ),
      items.map((item) => this.getTitle(item)),
    );
  }
}
