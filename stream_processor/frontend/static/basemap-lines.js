// The geometry of the map's background, independent of how it is drawn. Points are Leaflet points
// in Web Mercator pixels at zoom 0. A frame maps them to the screen: `point * scale - origin`.
import * as L from "leaflet";

const UNITS_PER_DEGREE = 100_000;
const LABEL_STRAIGHTNESS_PX = 4;
const LABEL_GRID_PX = 14;
const SAME_LABEL_DISTANCE_PX = 260;

/** For each class of views/basemap.py: its width at zoom 16, and the zoom levels that show it. */
export const LINE_STYLES = {
  path: { widthPx: 0.8, minZoom: 15.5, minLabelZoom: 17 },
  rail: { widthPx: 1, minZoom: 0, minLabelZoom: Number.POSITIVE_INFINITY },
  local: { widthPx: 1.8, minZoom: 12.5, minLabelZoom: 14.5 },
  secondary: { widthPx: 3, minZoom: 10, minLabelZoom: 12 },
  major: { widthPx: 4, minZoom: 0, minLabelZoom: 10 },
};

/** Project a position to Web Mercator pixels at zoom 0. */
export const projectPosition = ({ lat, lon }) =>
  L.CRS.EPSG3857.latLngToPoint(L.latLng(lat, lon), 0);

/** Invert `encode_positions` of views/basemap.py. */
export function decodePositions(deltas) {
  const positions = [];
  for (let index = 0, lon = 0, lat = 0; index < deltas.length; index += 2) {
    lon += deltas[index];
    lat += deltas[index + 1];
    positions.push({ lat: lat / UNITS_PER_DEGREE, lon: lon / UNITS_PER_DEGREE });
  }
  return positions;
}

/** Convert the `lines` of an encoded basemap to `{lineClass, name, points, bounds}`. */
export function decodeLines({ lines }) {
  return lines.map(([lineClass, name, deltas]) => {
    const points = decodePositions(deltas).map(projectPosition);
    return { lineClass, name, points, bounds: L.bounds(points) };
  });
}

/**
 * Return the `lines` that are visible in a frame, with `points` in screen pixels.
 * @param {{scale: number, origin: L.Point, size: L.Point}} frame
 */
export function projectLines(lines, { scale, origin, size }) {
  const zoom = Math.log2(scale);
  const area = L.bounds(origin.divideBy(scale), origin.add(size).divideBy(scale));
  const toScreen = ({ x, y }) => new L.Point(x * scale - origin.x, y * scale - origin.y);
  return lines
    .filter(
      ({ lineClass, bounds }) => zoom >= LINE_STYLES[lineClass].minZoom && area.intersects(bounds),
    )
    .map((line) => ({ ...line, points: line.points.map(toScreen) }));
}

/** Return SVG path data, which `Path2D` also accepts, for the results of `projectLines`. */
export const buildPathData = (lines) =>
  lines
    .map(
      ({ points }) => `M${points.map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`,
    )
    .join("");

/** Return the width of `lineClass` in pixels at `scale`. */
export const getLineWidthPx = (lineClass, scale) =>
  Math.max(0.5, LINE_STYLES[lineClass].widthPx * 1.6 ** (Math.log2(scale) - 16));

/** Return the nearly straight parts of `points` within `area` as pairs of points, longest first. */
function findStraightSegments(points, area) {
  const corners = L.LineUtil.simplify(points, LABEL_STRAIGHTNESS_PX);
  return corners
    .slice(1)
    .map((end, index) => L.LineUtil.clipSegment(corners[index], end, area))
    .filter(Boolean)
    .sort(([a, b], [c, d]) => c.distanceTo(d) - a.distanceTo(b));
}

/**
 * Choose positions for the names of `lines` so that no two overlap. Earlier lines take priority.
 * @param {object[]} lines The result of `projectLines`.
 * @param {number} scale The frame's scale.
 * @param {L.Bounds} area The part of the screen that may have labels.
 * @param {(text: string) => number} measureWidthPx
 * @returns {Array<{name: string, center: L.Point, angleRad: number}>}
 */
export function placeLabels(lines, scale, area, measureWidthPx) {
  const labels = [];
  const occupiedSquares = new Set();
  const getSquare = ({ x, y }, column = 0, row = 0) =>
    `${Math.round(x / LABEL_GRID_PX) + column},${Math.round(y / LABEL_GRID_PX) + row}`;
  for (const { lineClass, name, points } of lines) {
    if (!name || Math.log2(scale) < LINE_STYLES[lineClass].minLabelZoom) continue;
    const widthPx = measureWidthPx(name);
    for (const [start, end] of findStraightSegments(points, area)) {
      const lengthPx = start.distanceTo(end);
      if (lengthPx < 0.7 * widthPx) break;
      const center = start.add(end).divideBy(2);
      const direction = end.subtract(start).divideBy(end.x < start.x ? -lengthPx : lengthPx);
      const stepCount = Math.ceil((2 * widthPx) / LABEL_GRID_PX);
      const samples = Array.from({ length: stepCount + 1 }, (_, step) =>
        center.add(direction.multiplyBy(widthPx * (step / stepCount - 0.5))),
      );
      const isBlocked =
        samples.some((point) => occupiedSquares.has(getSquare(point)) || !area.contains(point)) ||
        labels.some(
          (label) =>
            label.name === name && label.center.distanceTo(center) < SAME_LABEL_DISTANCE_PX,
        );
      if (isBlocked) continue;
      for (const point of samples)
        for (const column of [-1, 0, 1])
          for (const row of [-1, 0, 1]) occupiedSquares.add(getSquare(point, column, row));
      labels.push({ name, center, angleRad: Math.atan2(direction.y, direction.x) });
    }
  }
  return labels;
}

/** Return the name of the nearest named line within `radiusM` of `position`, or null. */
export function findNearestName(lines, position, radiusM) {
  const point = projectPosition(position);
  const radiusDeg = (radiusM / L.CRS.Earth.R) * (180 / Math.PI);
  let minDistance = point.y - projectPosition({ ...position, lat: position.lat + radiusDeg }).y;
  const margin = new L.Point(minDistance, minDistance);
  const area = L.bounds(point.subtract(margin), point.add(margin));
  let nearestName = null;
  for (const { name, points, bounds } of lines) {
    if (!name || !area.intersects(bounds)) continue;
    for (let index = 1; index < points.length; index++) {
      const distance = L.LineUtil.pointToSegmentDistance(point, points[index - 1], points[index]);
      if (distance < minDistance) [nearestName, minDistance] = [name, distance];
    }
  }
  return nearestName;
}
