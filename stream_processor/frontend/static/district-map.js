// The static SVG maps of the district report. They scale to the paper and use the print colors.
import {
  buildPathData,
  decodeLines,
  getLineWidthPx,
  LINE_STYLES,
  placeLabels,
  projectLines,
  projectPosition,
} from "basemap-lines";
import { createCard, createElement, createNote } from "dom";
import * as L from "leaflet";
import { createColorScale, getBandIndex } from "theme";

const SIZE_PX = 720;
const MARGIN_FACTOR = 1.04;
const MAX_DISTRICT_LABELS = 30;
const MAX_LABEL_LENGTH = 22; // The table has the full name.
const STREET_CHARACTER_WIDTH_PX = 6.6; // An average: a detached SVG element cannot be measured.

function computeFrame([west, south, east, north]) {
  const corners = [
    { lat: south, lon: west },
    { lat: north, lon: east },
  ];
  const bounds = L.bounds(corners.map(projectPosition));
  const scale = SIZE_PX / MARGIN_FACTOR / Math.max(bounds.getSize().x, bounds.getSize().y);
  const size = L.point(SIZE_PX, SIZE_PX);
  return { scale, size, origin: bounds.getCenter().multiplyBy(scale).subtract(size.divideBy(2)) };
}

function createStreets(basemap, frame) {
  const lines = projectLines(decodeLines(basemap), frame);
  const linesByClass = Object.groupBy(lines, ({ lineClass }) => lineClass);
  const paths = Object.keys(LINE_STYLES).map((lineClass) =>
    createElement("path", {
      class: "street",
      d: buildPathData(linesByClass[lineClass] ?? []),
      "stroke-width": getLineWidthPx(lineClass, frame.scale),
    }),
  );
  const measureWidthPx = (text) => text.length * STREET_CHARACTER_WIDTH_PX;
  const labels = placeLabels(lines, frame.scale, L.bounds([0, 0], frame.size), measureWidthPx).map(
    ({ name, center: { x, y }, angleRad }) =>
      createElement(
        "text",
        {
          class: "street-name",
          x,
          y,
          transform: `rotate(${(angleRad * 180) / Math.PI} ${x} ${y})`,
        },
        name,
      ),
  );
  return [...paths, ...labels];
}

/**
 * Create a card with a map of the cells' `levelColumn`, the streets and the districts' borders.
 * @param {{districts: object[], bounds: number[]}} summary The result of `summarize_districts`.
 * @param {{cells: object[], basemap: object | null}} snapshot The result of `build_map_snapshot`.
 */
export function createDistrictMap(levelColumn, title, { districts, bounds }, { cells, basemap }) {
  const frame = computeFrame(bounds);
  const toScreen = (position) =>
    projectPosition(position).multiplyBy(frame.scale).subtract(frame.origin);
  const createPolygon = ({ type, coordinates }, attributes) => {
    const rings = (type === "Polygon" ? coordinates : coordinates.flat()).map((ring) => ({
      points: ring.map(([lon, lat]) => toScreen({ lat, lon })),
    }));
    return createElement("path", { d: buildPathData(rings), ...attributes });
  };
  const getFillStyle = (cell) =>
    `fill:var(--${cell[levelColumn] == null ? "line" : `band${getBandIndex(cell[levelColumn])}`})`;
  const createLabel = ({ name, ...position }) => {
    const characters = [...name];
    const isLong = characters.length > MAX_LABEL_LENGTH;
    const text = isLong ? `${characters.slice(0, MAX_LABEL_LENGTH - 1).join("")}…` : name;
    return createElement("text", { ...toScreen(position) }, text);
  };
  return createCard(
    title,
    createElement(
      "svg",
      {
        class: "district-map",
        viewBox: `0 0 ${SIZE_PX} ${SIZE_PX}`,
        role: "img",
        "aria-label": title,
      },
      cells.map(({ geometry, properties }) =>
        createPolygon(geometry, { style: getFillStyle(properties) }),
      ),
      basemap && createStreets(basemap, frame),
      districts.map(({ geometry }) => createPolygon(geometry, { class: "border" })),
      districts.length <= MAX_DISTRICT_LABELS && districts.map(createLabel),
    ),
    createColorScale(),
    basemap && createNote(basemap.credit),
  );
}
