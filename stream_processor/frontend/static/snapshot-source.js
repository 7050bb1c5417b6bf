// A data source that reads a map snapshot in memory, for reports and the operator's unfiltered map.
import { toStationFeatures } from "api";
import { decodePositions } from "basemap-lines";
import { parseUnixSeconds } from "format";

/** Return the overview of `snapshot`, with the basemap that a `MapView` would otherwise request. */
export const getSnapshotOverview = ({ overview, basemap, streets, stations }) => ({
  ...overview,
  basemap,
  has_street_levels: streets != null,
  has_stations: stations.length > 0,
});

function decodeStreets({ columns, rows }) {
  return rows.map((row) => {
    const properties = Object.fromEntries(columns.map((name, index) => [name, row[index]]));
    const coordinates = decodePositions(row.at(-1)).map(({ lat, lon }) => [lon, lat]);
    return { id: properties.street, geometry: { type: "LineString", coordinates }, properties };
  });
}

/**
 * @param {object} snapshot The result of `build_map_snapshot`.
 * @returns {import("api").DataSource}
 */
export function createSnapshotSource(snapshot) {
  const views = {
    ...snapshot,
    streets: snapshot.streets ? decodeStreets(snapshot.streets) : [],
    stations: toStationFeatures(snapshot.stations),
  };
  return {
    isLive: false,
    getOverview: async () => getSnapshotOverview(snapshot),
    getNames: async () => snapshot.names,
    getHistory: ({ hours }) => hours && Promise.resolve({ hours }),
    getFeature: async (view, id) => views[view].find((feature) => feature.id === id),
    getFeatures: async (view, { from, to }) =>
      views[view].filter(
        ({ properties: { start, end } }) =>
          from === undefined || (parseUnixSeconds(end) > from && parseUnixSeconds(start) < to),
      ),
  };
}
