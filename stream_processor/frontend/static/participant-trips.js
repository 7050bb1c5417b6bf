// A trip in the participant view: its legs in the day's list, and its path on the map.
import { createElement } from "dom";
import { formatDistance, formatDuration, parseUnixSeconds } from "format";

export const MODE_LABELS = {
  walking: "Walking",
  cycling: "Cycling",
  road: "Car or bus",
  rail: "Rail",
  air: "Air",
};

/** Parse a trip's `path`, a WKT line string, into positions. */
export const parsePath = ({ path }) =>
  [...(path ?? "").matchAll(/(-?[\d.e-]+) (-?[\d.e-]+)/g)].map(([, lon, lat]) => ({
    lat: Number(lat),
    lon: Number(lon),
  }));

const describeMovement = ({ mode, distance_m, start, end, corrected }) =>
  [
    MODE_LABELS[mode] ?? "Trip",
    formatDistance(distance_m),
    formatDuration(parseUnixSeconds(end) - parseUnixSeconds(start)),
    corrected && "corrected",
  ]
    .filter(Boolean)
    .join(" · ");

/**
 * Create the list item of `trip`, with one line for each of its legs.
 * @param {object} trip
 * @param {object[]} allLegs The legs of all the device's trips.
 * @param {(leg: object) => *} createControls Returns the controls that correct a leg, if any.
 */
export function renderTrip(trip, allLegs, createControls) {
  const legs = allLegs.filter((leg) => leg.trip === trip.trip);
  const renderLine = (row, controls) =>
    createElement(".row", {}, createElement("small", {}, describeMovement(row)), controls);
  return createElement(
    "li.trip",
    {},
    legs.length ? legs.map((leg) => renderLine(leg, createControls(leg))) : renderLine(trip),
  );
}
