// The form that creates a campaign, with a map on which the operator places its area.
import { requestAsOperator } from "accounts";
import { createCard, createElement, createNote } from "dom";
import { createField, createForm, createSelectField } from "forms";
import * as L from "leaflet";
import { MapView } from "map";
import { getColor } from "theme";

const DEFAULT_DURATION_MS = 7 * 86_400_000;
const MAX_BACKGROUND_CELLS = 500;

/** Format Unix milliseconds for a `datetime-local` input, in the browser's time zone. */
const formatInputTime = (timeMs) =>
  new Date(timeMs - 60_000 * new Date(timeMs).getTimezoneOffset()).toISOString().slice(0, 16);

const createNumberField = (label, name, attributes) =>
  createField(label, { name, type: "number", step: "any", ...attributes });

/** Return the area in a GeoJSON file as a MultiPolygon of all its polygons. */
async function readArea(file) {
  const listPolygons = (node) => {
    if (node?.type === "Polygon") return [node.coordinates];
    if (node?.type === "MultiPolygon") return node.coordinates;
    return (node?.features ?? (node?.geometry ? [node.geometry] : [])).flatMap(listPolygons);
  };
  const polygons = listPolygons(await new Response(file).json().catch(() => null));
  if (!polygons.length) throw new Error(`${file.name} is not GeoJSON with a polygon.`);
  const dropAltitudes = (rings) => rings.map((ring) => ring.map(([lon, lat]) => [lon, lat]));
  return { type: "MultiPolygon", coordinates: polygons.map(dropAltitudes) };
}

async function buildRequest({ name, asks_for, categories, file, lat, lon, radius_m, ...values }) {
  return {
    name,
    asks_for,
    area: file.name ? await readArea(file) : { lat, lon, radius_m },
    categories: (categories ?? "").split(",").filter((category) => category.trim()),
    start: new Date(values.start).toISOString(),
    end: new Date(values.end).toISOString(),
    budget: values.budget,
    interval_s: values.interval_s,
  };
}

/** Append the form to `parent`. `onCreated` receives the campaign's name. */
export function appendCampaignForm(parent, { overview, source, signal }, onCreated) {
  const mapElement = createElement(".map", { role: "region", "aria-label": "The campaign's area" });
  const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const createTimeField = (label, name, timeMs) =>
    createField(`${label} (${timeZone})`, {
      name,
      type: "datetime-local",
      value: formatInputTime(timeMs),
    });
  const form = createForm(
    async (values) => {
      await requestAsOperator("campaigns", "POST", await buildRequest(values));
      onCreated(values.name);
    },
    createElement(
      ".fields.wide",
      {},
      createField("Name", {
        name: "name",
        pattern: "[A-Za-z0-9][A-Za-z0-9_\\-]{0,63}",
        title: "Up to 64 letters, digits, hyphens and underscores",
      }),
      createSelectField("Asks for", { name: "asks_for" }, { noise: "Noise", pois: "Check-ins" }),
      createField("Categories, separated by commas", {
        name: "categories",
        required: false,
        placeholder: "Any",
      }),
      createNumberField("Seconds between samples", "interval_s", { min: 5, max: 300, value: 30 }),
      createNumberField("Budget", "budget", { min: 0 }),
      createTimeField("Start", "start", Date.now()),
      createTimeField("End", "end", Date.now() + DEFAULT_DURATION_MS),
    ),
    createNote("Click the map to place the area's center, or choose a GeoJSON file."),
    createElement(".frame.campaign-map", {}, mapElement),
    createElement(
      ".fields.wide",
      {},
      createNumberField("Latitude", "lat", { min: -85, max: 85 }),
      createNumberField("Longitude", "lon", { min: -180, max: 180 }),
      createNumberField("Radius in meters", "radius_m", { min: 1, max: 200_000, value: 500 }),
      createField("GeoJSON file", { name: "file", type: "file", required: false }),
    ),
    createElement(".actions", {}, createElement("button.primary", {}, "Create campaign")),
  );
  parent.append(createCard("New campaign", form));

  const map = new MapView(mapElement, overview, signal, { scrollWheelZoom: false });
  const { asks_for, categories, interval_s, lat, lon, radius_m, file } = form.elements;
  function updateControls() {
    const setVisible = (input, isVisible) => {
      input.disabled = !isVisible;
      input.parentElement.hidden = !isVisible;
    };
    setVisible(categories, asks_for.value === "pois");
    setVisible(interval_s, asks_for.value === "noise");
    for (const input of [lat, lon, radius_m]) setVisible(input, !file.value);
    map.clearMarkers();
    if (file.value || ![lat, lon, radius_m].every((input) => input.validity.valid)) return;
    const style = { radius: radius_m.valueAsNumber, color: getColor("accent"), interactive: false };
    const center = map.toLatLng({ lat: lat.valueAsNumber, lon: lon.valueAsNumber });
    return L.circle(center, style).addTo(map.markerLayer);
  }
  form.addEventListener("change", () => {
    const circle = updateControls();
    if (circle) map.leaflet.fitBounds(circle.getBounds().pad(0.5), { animate: false });
  });
  map.leaflet.on("click", ({ latlng }) => {
    [lat.value, lon.value] = [latlng.lat.toFixed(5), latlng.wrap().lng.toFixed(5)];
    updateControls();
  });
  updateControls();
  if (!overview.bounds) return;
  map.fitBounds(overview.bounds);
  source.getFeatures("cells", { fit: MAX_BACKGROUND_CELLS }).then(
    (cells) => {
      for (const { geometry, properties } of cells)
        map.addArea(geometry, properties.laeq_db, () => "").unbindTooltip();
    },
    () => {}, // The cells only help with orientation.
  );
}
