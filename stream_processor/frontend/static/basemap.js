// Draws the streets of `osm_path` and their names on two canvases of a MapView.
import {
  buildPathData,
  decodeLines,
  findNearestName,
  getLineWidthPx,
  LINE_STYLES,
  placeLabels,
  projectLines,
} from "basemap-lines";
import { createElement } from "dom";
import * as L from "leaflet";
import { getColor } from "theme";

export const AREA_Z_INDEX = 350; // The lines go directly above or below the areas.
const LABEL_Z_INDEX = 390;
const CANVAS_MARGIN = 0.2; // This share of the viewport is drawn on each side, for dragging.
const LABEL_MARGIN_PX = 8;
const WORLD_WIDTH_PX = 256;
const RETRY_DELAY_MS = 10_000;

/** The background of a map. Its Leaflet map fires `basemapload` when new lines have arrived. */
export class Basemap {
  #leaflet;
  #lines = [];
  #highlightedName = null;
  #lineCanvas;
  #labelCanvas;

  /**
   * @param {import("map").MapView} map
   * @param {(bbox: string) => Promise<object>} loadBasemap Returns an encoded basemap.
   * @param {AbortSignal} signal
   */
  constructor(map, loadBasemap, signal) {
    this.#leaflet = map.leaflet;
    this.#lineCanvas = this.#createCanvas("basemap-lines", AREA_Z_INDEX + 1);
    this.#labelCanvas = this.#createCanvas("basemap-labels", LABEL_Z_INDEX);
    let latestRequest = null;
    const updateLines = async () => {
      const request = loadBasemap(map.getBboxParameter());
      latestRequest = request;
      const basemap = await request.catch(() => null);
      if (request !== latestRequest || signal.aborted) return;
      if (!basemap) {
        setTimeout(
          () => request === latestRequest && !signal.aborted && updateLines(),
          RETRY_DELAY_MS,
        );
        return;
      }
      if (basemap.is_complete) this.#leaflet.off("moveend", updateLines);
      this.#lines = decodeLines(basemap);
      map.addCredit(basemap.credit);
      this.#draw();
      this.#leaflet.fire("basemapload");
    };
    this.#leaflet.on("moveend", updateLines).on("zoom moveend", () => this.#draw());
    addEventListener("themechange", () => this.#draw(), { signal });
    queueMicrotask(() => latestRequest ?? updateLines()); // The caller usually sets the view first.
  }

  /** Return the name of the nearest street within `radiusM` of `position`, or null. */
  findStreetName(position, radiusM) {
    return findNearestName(this.#lines, position, radiusM);
  }

  /** Emphasize the streets called `name`, or none if it is null. */
  highlightStreet(name) {
    this.#highlightedName = name;
    this.#draw();
  }

  /** Put the lines below the map's areas, or above them. */
  setBelowAreas(isBelow) {
    this.#lineCanvas.parentElement.style.zIndex = AREA_Z_INDEX + (isBelow ? -1 : 1);
  }

  #createCanvas(paneName, zIndex) {
    const pane = this.#leaflet.createPane(paneName);
    Object.assign(pane.style, { zIndex, pointerEvents: "none" });
    return pane.appendChild(createElement("canvas"));
  }

  /** Resize and clear `canvas`, with its corner at the container point `topLeft`. */
  #resetCanvas(canvas, topLeft, size) {
    Object.assign(canvas, { width: size.x * devicePixelRatio, height: size.y * devicePixelRatio });
    Object.assign(canvas.style, { width: `${size.x}px`, height: `${size.y}px` });
    L.DomUtil.setPosition(canvas, this.#leaflet.containerPointToLayerPoint(topLeft));
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    return Object.assign(context, { lineCap: "round", lineJoin: "round" });
  }

  #draw() {
    if (!this.#lines.length) return;
    const viewportSize = this.#leaflet.getSize();
    const margin = viewportSize.multiplyBy(CANVAS_MARGIN).round();
    const size = viewportSize.add(margin.multiplyBy(2));
    const scale = 2 ** this.#leaflet.getZoom();
    const origin = this.#leaflet.getPixelBounds().min.subtract(margin);
    // The viewport may show another copy of the world than the lines.
    const offsetX = (origin.x + size.x / 2) / scale - this.#lines[0].points[0].x;
    origin.x -= scale * WORLD_WIDTH_PX * Math.round(offsetX / WORLD_WIDTH_PX);
    const lines = projectLines(this.#lines, { scale, origin, size });
    const topLeft = margin.multiplyBy(-1);
    drawLines(this.#resetCanvas(this.#lineCanvas, topLeft, size), lines, scale);

    const context = this.#resetCanvas(this.#labelCanvas, topLeft, size);
    const highlighted = lines.filter(({ name }) => name && name === this.#highlightedName);
    strokePath(context, new Path2D(buildPathData(highlighted)), "accent", 5);
    const inset = margin.add([LABEL_MARGIN_PX, LABEL_MARGIN_PX]);
    const area = L.bounds(inset, size.subtract(inset));
    const names = drawLabels(context, [...highlighted, ...lines], scale, area);
    this.#labelCanvas.setAttribute("role", "img");
    this.#labelCanvas.setAttribute("aria-label", `Streets: ${[...new Set(names)].join(", ")}`);
  }
}

function strokePath(context, path, colorName, lineWidth) {
  Object.assign(context, { strokeStyle: getColor(colorName), lineWidth }).stroke(path);
}

function drawLines(context, lines, scale) {
  const linesByClass = Object.groupBy(lines, ({ lineClass }) => lineClass);
  for (const lineClass of Object.keys(LINE_STYLES)) {
    const path = new Path2D(buildPathData(linesByClass[lineClass] ?? []));
    const widthPx = getLineWidthPx(lineClass, scale);
    const isRoad = lineClass !== "rail" && lineClass !== "path";
    context.setLineDash(lineClass === "rail" ? [4, 4] : []);
    strokePath(context, path, "street-casing", widthPx + (isRoad ? 1 : 0));
    if (isRoad) strokePath(context, path, "street", widthPx);
  }
}

/** Draw the labels of `lines` within `area`, and return their names. */
function drawLabels(context, lines, scale, area) {
  Object.assign(context, {
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    textAlign: "center",
    textBaseline: "middle",
    fillStyle: getColor("text"),
    strokeStyle: getColor("street-halo"),
    lineWidth: 3,
  });
  const labels = placeLabels(lines, scale, area, (text) => context.measureText(text).width);
  for (const { name, center, angleRad } of labels) {
    context.save();
    context.translate(center.x, center.y);
    context.rotate(angleRad);
    context.strokeText(name, 0, 0);
    context.fillText(name, 0, 0);
    context.restore();
  }
  return labels.map(({ name }) => name);
}
