// The indoor view: one floor of a site, with each zone's count and the largest flows.
import { requestJson } from "api";
import {
  createCard,
  createElement,
  createNote,
  createSelect,
  createTable,
  hashParams,
  replaceChildrenIfChanged,
} from "dom";
import { sleep } from "private-views";

const REFRESH_INTERVAL_MS = 2000;
const MEASURE_LABELS = { present: "Present now", entered: "Entries", left: "Exits" };
const BAND_COUNT = 4;
const MAX_ROWS = 12;
const PLAN_WIDTH = 1000;
const MAX_PLAN_HEIGHT = 620;

const formatCount = (count) => count?.toLocaleString("en") ?? "–";
const listRings = ({ type, coordinates }) =>
  type === "Polygon" ? coordinates : coordinates.flat();

/** Return the plan's `viewBox`, and the function from meters to its coordinates, with y upwards. */
function fitPlan(zones) {
  const points = zones.flatMap(({ geometry }) => listRings(geometry).flat());
  const [[left, right], [bottom, top]] = [0, 1].map((axis) =>
    [Math.min, Math.max].map((select) =>
      points.reduce((value, point) => select(value, point[axis]), points[0][axis]),
    ),
  );
  const scale = Math.min(PLAN_WIDTH / (right - left), MAX_PLAN_HEIGHT / (top - bottom));
  return {
    viewBox: `-2 -2 ${(right - left) * scale + 4} ${(top - bottom) * scale + 4}`,
    project: ([x, y]) => [(x - left) * scale, (top - y) * scale],
  };
}

/** Create an arrow along the middle of the line between two points, offset to its right. */
function createArrow([x0, y0], [x1, y1], width) {
  const length = Math.hypot(x1 - x0, y1 - y0) || 1;
  const [dx, dy] = [(x1 - x0) / length, (y1 - y0) / length];
  const locate = (along, across) => [x0 + dx * along - dy * across, y0 + dy * along + dx * across];
  const margin = Math.min(length / 3, 34);
  const end = length - margin;
  const head = [locate(end - 8, 3), locate(end, 8), locate(end - 8, 13)];
  const d = `M${locate(margin, 8)}L${head[1]}M${head.join("L")}`;
  return createElement("path", { class: "flow", d, "stroke-width": width });
}

function createPlan(zones, flows, measure) {
  const { viewBox, project } = fitPlan(zones);
  const locate = ({ x_m, y_m }) => project([x_m, y_m]);
  const maxCount = Math.max(1, ...zones.map(({ properties }) => properties[measure] ?? 0));
  const outlines = zones.map(({ geometry, properties }) => {
    const rings = listRings(geometry).map((ring) => ring.map(project));
    const [width, height] = [0, 1].map((axis) => {
      const values = rings[0].map((point) => point[axis]).sort((a, b) => a - b);
      return values.at(-1) - values[0];
    });
    return { properties, rings, width, height };
  });
  // A small zone takes precedence over the one that surrounds it, so it is drawn later.
  outlines.sort((a, b) => b.width * b.height - a.width * a.height);
  const shapes = outlines.map(({ properties, rings }) => {
    const band = Math.ceil((BAND_COUNT * (properties[measure] ?? 0)) / maxCount);
    const d = rings.map((ring) => `M${ring.join("L")}Z`).join("");
    const shape = createElement("path", { class: "zone", d, "data-band": band });
    const title = document.createElementNS(shape.namespaceURI, "title");
    title.textContent = `${properties.zone}: ${formatCount(properties[measure])}`;
    shape.append(title);
    return shape;
  });
  const labels = outlines.map(({ properties, width, height }) => {
    const [x, y] = locate(properties);
    const hasName = height > 44 && width > 8 * properties.zone.length;
    const count = formatCount(properties[measure]);
    return [
      hasName && createElement("text", { x, y: y - 6 }, properties.zone),
      Math.min(width, height) > 22 &&
        createElement("text", { class: "count", x, y: y + (hasName ? 15 : 6) }, count),
    ];
  });
  const arrows = flows
    .filter(({ from, to }) => from.floor === to.floor)
    .map(({ from, to, count }) =>
      createArrow(locate(from), locate(to), 1 + (3 * count) / flows[0].count),
    );
  const label = `Floor plan: ${MEASURE_LABELS[measure]}`;
  const attributes = { class: "floor-plan", viewBox, role: "img", "aria-label": label };
  return createElement("svg", attributes, shapes, arrows, labels);
}

function createFloorCards(siteZones, floor, measure) {
  const zones = siteZones.filter(({ properties }) => (properties.floor ?? "") === floor);
  const propertiesById = new Map(siteZones.map(({ id, properties }) => [id, properties]));
  const flows = zones
    .flatMap(({ properties: from }) =>
      Object.entries(from.flows).map(([id, count]) => ({
        from,
        to: propertiesById.get(id),
        count,
      })),
    )
    .filter(({ to }) => to)
    .sort((a, b) => b.count - a.count)
    .slice(0, MAX_ROWS);
  const rows = zones.map(({ properties }) => properties);
  rows.sort((a, b) => (b[measure] ?? 0) - (a[measure] ?? 0));
  const zoneColumns = { Zone: (row) => row.zone };
  for (const [name, label] of Object.entries(MEASURE_LABELS))
    zoneColumns[label] = (row) => formatCount(row[name]);
  const flowColumns = {
    From: ({ from }) => from.zone,
    To: ({ from, to }) => (to.floor === from.floor ? to.zone : `${to.zone}, floor ${to.floor}`),
    Moves: ({ count }) => formatCount(count),
  };
  return [
    createCard(
      MEASURE_LABELS[measure],
      createPlan(zones, flows, measure),
      createNote(
        rows[0].date && `Entries, exits and flows are those of ${rows[0].date}. `,
        "Arrows are the largest flows. Devices are counted in whole groups; a dash means too few.",
      ),
    ),
    createElement(
      ".two-columns",
      {},
      createCard("Busiest zones", createTable(rows.slice(0, MAX_ROWS), zoneColumns)),
      createCard("Largest flows", createTable(flows, flowColumns, "No flow has enough devices.")),
    ),
  ];
}

/** Return the URL's value of `name` if it is among `values`, or else the first of those. */
const selectValue = (name, values) =>
  values.includes(hashParams.get(name)) ? hashParams.get(name) : values[0];

/** Show the indoor view in `container`, and refresh it until `signal` is aborted. */
export async function showIndoorView(container, signal) {
  const controls = createElement(".row");
  const content = createElement(".stack");
  let requestCount = 0;

  function createControl(name, label, options) {
    const values = options.map(([value]) => value);
    const select = createSelect(label, options, selectValue(name, values), (value) => {
      hashParams.set({ [name]: value });
      refreshView().catch(() => {}); // The next refresh repeats the request.
    });
    return options.length > 1 && select;
  }

  async function refreshView() {
    const requestNumber = ++requestCount;
    const sites = await requestJson("sites");
    const site = selectValue("site", sites);
    const zones = site
      ? (await requestJson(`zones?${new URLSearchParams({ site })}`)).features
      : [];
    if (requestNumber !== requestCount) return;
    const floors = [...new Set(zones.map(({ properties }) => properties.floor ?? ""))];
    floors.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const siteOptions = sites.map((name) => [name, name]);
    const floorOptions = floors.map((name) => [name, name ? `Floor ${name}` : "No floor"]);
    replaceChildrenIfChanged(
      controls,
      createElement("h1", {}, site ?? "Indoor zones"),
      createElement(
        ".row",
        {},
        createControl("site", "Site", siteOptions),
        createControl("floor", "Floor", floorOptions),
        site && createControl("measure", "Count", Object.entries(MEASURE_LABELS)),
      ),
    );
    const measure = selectValue("measure", Object.keys(MEASURE_LABELS));
    replaceChildrenIfChanged(
      content,
      zones.length
        ? createFloorCards(zones, selectValue("floor", floors), measure)
        : createNote("A site appears here once it has a floor plan, or enough devices in a zone."),
    );
  }

  await refreshView();
  if (signal.aborted) return;
  container.replaceChildren(createElement(".page", {}, controls, content));
  while (true) {
    await sleep(REFRESH_INTERVAL_MS);
    if (signal.aborted) return;
    // The header reports a lost connection, and the last counts remain.
    if (!document.hidden) await refreshView().catch(() => {});
  }
}
