// Draws the cells, streets, alerts, stations, POIs and clusters of the city view on a MapView.
import { createElement } from "dom";
import { formatDecibels, formatQuantity } from "format";
import { getPoiLabel } from "location-names";
import { describeAlertCause } from "rankings";
import { createLevelChip, getColor, getLevelColor } from "theme";

const MAX_POI_LABELS = 24;
const STREET_WIDTH_PX = 3.5; // at zoom 16

/**
 * Replace the areas of `map` with cells or street segments.
 * @param {import("map").MapView} map
 * @param {object[]} features GeoJSON Polygon or LineString features.
 * @param {(item: object) => number | null} getLevel
 * @param {(id: string) => void} onClick
 */
export function drawAreaLayer(map, features, getLevel, onClick) {
  map.clearAreasAndLines();
  const bounds = map.leaflet.getBounds().pad(1);
  const weight = Math.max(1.2, STREET_WIDTH_PX * 1.5 ** (map.leaflet.getZoom() - 16));
  const streetStyles = {
    measured: { weight },
    modeled: { weight: 0.7 * weight, dashArray: `${2 * weight} ${weight}`, lineCap: "butt" },
  };
  for (const { id, geometry, properties: item } of features) {
    const levelDb = getLevel(item);
    const getTooltipText = () =>
      levelDb == null
        ? "No data. Click for the reason."
        : [item.name, formatDecibels(levelDb), item.basis].filter(Boolean).join(", ");
    const options = { getTooltipText, onClick: () => onClick(id) };
    if (geometry.type === "Polygon")
      map.addArea(geometry, levelDb, getTooltipText).on("click", options.onClick);
    else if (bounds.contains(map.toLatLng(item)))
      map.addLine(geometry, levelDb, { ...options, ...streetStyles[item.basis] });
  }
}

function drawAlert(map, alert) {
  const title = `Alert: ${formatDecibels(alert.level_db)}, ${describeAlertCause(alert)}`;
  const position =
    alert.source_lat == null ? alert : { lat: alert.source_lat, lon: alert.source_lon };
  map
    .addMarker(position, createElement("span.alert-marker", { title }, "!"), [26, 26], {
      isRequired: true,
    })
    .setZIndexOffset(900);
}

function drawCluster(map, cluster) {
  const levelDb = cluster.calibrated_db ?? cluster.level_db;
  const title = `${formatDecibels(levelDb)} from ${formatQuantity(cluster.devices, "phone")}${cluster.blurred ? " nearby" : ""}`;
  const marker = createElement("span.cluster-marker", { title }, createLevelChip(levelDb, 0, ""));
  if (!map.addMarker(cluster, marker, [30, 22], { offsetYPx: -19 }))
    map.addCircle(cluster, 3, getLevelColor(levelDb), title).bringToBack();
}

/** Outline a cell or a street segment, or shade the extent of a POI. */
function drawSelection(map, { geometry, properties }) {
  const toPositions = (coordinates) => coordinates.map(([lon, lat]) => ({ lat, lon }));
  if (properties.outline) {
    const style = { color: getColor("accent"), weight: 2, fill: true, fillOpacity: 0.25 };
    map.addPolyline(toPositions(properties.outline), style);
  }
  if (geometry.type === "Point") return;
  const positions = toPositions(
    geometry.type === "Polygon" ? geometry.coordinates[0] : geometry.coordinates,
  );
  map.addPolyline(positions, { color: getColor("card"), weight: 7 });
  map.addPolyline(positions, {
    color: getColor("text"),
    weight: 3,
    className: "selection-outline",
  });
}

/**
 * Replace the markers of `map`. Where they overlap, alerts take priority over clusters, and
 * clusters over POI labels.
 * @param {import("map").MapView} map
 * @param {{alerts: object[], pois: object[], noise: object[], stations: object[]}} items The features' properties.
 * @param {object} options The `selectedFeature` to outline, if any, the `LocationNames`, and
 *   `onSelect(view, id)` for clicks.
 */
export function drawMarkerLayer(
  map,
  { alerts, pois, noise, stations },
  { selectedFeature, names, onSelect },
) {
  map.clearMarkers();
  for (const alert of alerts) drawAlert(map, alert);
  for (const { station, ...position } of stations) {
    const button = createElement("button.station-marker", {
      title: `Station ${station}`,
      onclick: () => onSelect("stations", station),
    });
    map.addMarker(position, button, [18, 18], { isRequired: true });
  }
  if (selectedFeature) drawSelection(map, selectedFeature);
  const sortedPois = pois.toSorted((a, b) => b.visits - a.visits);
  const { clientWidth, clientHeight } = map.leaflet.getContainer();
  const meanSpacingPx = Math.sqrt((clientWidth * clientHeight) / pois.length);
  const getRadiusPx = (poi) =>
    Math.min(1, 0.3 + meanSpacingPx / 110) *
    (3.5 + 4.5 * Math.sqrt(poi.visits / sortedPois[0].visits));
  for (const poi of sortedPois) {
    map
      .addCircle(poi, getRadiusPx(poi), getColor("accent"), () => names.getTitle(poi))
      .on("click", () => onSelect("pois", poi.poi));
  }
  for (const cluster of noise.toSorted((a, b) => b.calibrated_db - a.calibrated_db))
    drawCluster(map, cluster);
  for (const poi of sortedPois.filter(getPoiLabel).slice(0, MAX_POI_LABELS)) {
    map
      .addLabel(poi, getPoiLabel(poi), getRadiusPx(poi))
      ?.on("click", () => onSelect("pois", poi.poi));
  }
  if (selectedFeature?.geometry.type === "Point")
    map
      .addMarker(selectedFeature.properties, createElement("span.selection-ring"), [30, 30], {
        isRequired: true,
      })
      .setZIndexOffset(-900);
}
