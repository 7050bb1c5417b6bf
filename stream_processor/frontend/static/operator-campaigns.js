// The operator's campaigns: the list, and one campaign's recruitment, progress and results.
import { requestAsOperator } from "accounts";
import {
  createCard,
  createElement,
  createMeter,
  createNote,
  createStats,
  createTable,
  hashParams,
  replaceChildrenIfChanged,
} from "dom";
import { capitalize, formatCount, formatDecibels, formatQuantity, parseUnixSeconds } from "format";
import { confirmAction, createButton, createForm, downloadBlob } from "forms";
import { computeBounds, MapView } from "map";
import { appendCampaignForm } from "operator-campaign-form";
import { getColor } from "theme";

const REQUEST_LABELS = { pois: "Check-ins", noise: "Noise" };

const buildCampaignHash = (campaign) =>
  `#${new URLSearchParams({ view: "operator", section: "campaigns", campaign })}`;

const formatSpending = ({ spent, budget }) => `${+spent.toFixed(2)} of ${+budget.toFixed(2)}`;

function createListView(parent, context) {
  const table = createElement("div");
  parent.replaceChildren(createCard("Campaigns", table));
  appendCampaignForm(parent, context, (name) => {
    location.hash = buildCampaignHash(name);
  });
  const columns = {
    Campaign: ({ name }) =>
      createElement("a", { href: buildCampaignHash(name), "data-key": name }, name),
    "Asks for": ({ asks_for }) => REQUEST_LABELS[asks_for],
    State: ({ state }) => state,
    Workers: ({ workers }) => formatCount(workers),
    Spent: (campaign) => [
      `${formatSpending(campaign)} `,
      createMeter(campaign.spent / campaign.budget),
    ],
  };
  return async () => {
    const campaigns = await requestAsOperator("campaigns");
    replaceChildrenIfChanged(table, createTable(campaigns, columns, "There is no campaign yet."));
  };
}

function renderContracts({ asks_for, contracts, revoked }) {
  const counts = {
    Valid: "valid",
    ...(asks_for === "pois" && { Agreed: "agreed", Disputed: "disputed", Repeated: "repeated" }),
    Incomplete: "incomplete",
    "Outside the area": "outside_area",
    "Outside the dates": "outside_dates",
  };
  const columns = {
    Device: ({ device }) => [
      device,
      revoked.includes(device) && createElement("span.tag", {}, "Revoked"),
    ],
    Price: ({ price }) => +price.toFixed(2),
    ...Object.fromEntries(
      Object.entries(counts).map(([heading, name]) => [heading, (row) => formatCount(row[name])]),
    ),
    Reputation: ({ reputation }) => reputation.toFixed(2),
  };
  const emptyMessage = "Nobody is hired yet. Volunteers send their offers from the sensing page.";
  return createTable(contracts, columns, emptyMessage);
}

function drawResults(map, { campaign, features }) {
  const rings = campaign.area.coordinates
    .flat()
    .map((ring) => ring.map(([lon, lat]) => ({ lat, lon })));
  map.fitBounds(computeBounds(rings.flat()), 0);
  map.areaLayer.clearLayers();
  map.clearMarkers();
  for (const ring of rings) map.addPolyline(ring, { color: getColor("accent"), weight: 2 });
  for (const { geometry, properties } of features) {
    if (geometry.type === "Point") {
      const [position, label] = [properties, properties.category ?? "Place"];
      map.addCircle(position, 6, getColor("accent"), label);
      map.addLabel(position, label, 6);
    } else map.addArea(geometry, properties.laeq_db, () => formatDecibels(properties.laeq_db));
  }
}

function createDetailView(parent, name, { overview, formatter, showMessage, signal }) {
  const path = `campaigns/${encodeURIComponent(name)}`;
  const [summary, contracts, resultsNote] = [".form", "div", "p.note"].map((selector) =>
    createElement(selector),
  );
  const mapElement = createElement(".map", { role: "region", "aria-label": "Map of the results" });
  let status;
  let results;

  const confirmCancellation = () =>
    confirmAction(
      `Cancel ${name}?`,
      "Its tasks are withdrawn, and later submissions do not count. The amount spent does not change.",
      "Cancel the campaign",
      async () => showStatus(await requestAsOperator(`${path}/cancel`, "POST")),
    );
  const actions = createForm(
    async () => {
      const previousCount = status.workers;
      showStatus(await requestAsOperator(`${path}/recruit`, "POST"));
      showMessage(`Hired ${formatQuantity(status.workers - previousCount, "worker")}.`);
    },
    createElement(
      ".actions",
      {},
      createElement("button.primary", {}, "Recruit"),
      createButton("Cancel campaign", confirmCancellation, "danger"),
    ),
  );
  actions.hidden = true;

  function showStatus(newStatus) {
    status = newStatus;
    const [start, end] = [status.start, status.end].map((iso) =>
      formatter.formatDateTime(parseUnixSeconds(iso)),
    );
    actions.hidden = status.state === "canceled" || (status.state === "ended" && !status.rehearsal);
    replaceChildrenIfChanged(
      summary,
      createNote(
        [REQUEST_LABELS[status.asks_for], ...status.categories, `${start} to ${end}`].join(" · "),
      ),
      createStats({
        State: capitalize(status.state),
        Spent: formatSpending(status),
        Workers: formatCount(status.workers),
        "Open offers": formatCount(status.offers),
      }),
    );
    replaceChildrenIfChanged(contracts, renderContracts(status));
  }

  async function updateResults() {
    results = await requestAsOperator(`${path}/results`);
    signal.throwIfAborted();
    const noun = results.campaign.asks_for === "pois" ? "place" : "noise cell";
    resultsNote.textContent = `${formatQuantity(results.features.length, noun)}. A result needs data from ${formatQuantity(overview.min_devices, "phone")}.`;
    drawResults(map, results);
  }

  const downloadResults = () =>
    results && downloadBlob(new Blob([JSON.stringify(results)]), `${name}.geojson`);
  parent.replaceChildren(
    createCard(name, summary, actions),
    createCard("Workers", contracts),
    createCard(
      "Results",
      resultsNote,
      createElement(".frame.campaign-map", {}, mapElement),
      createForm(
        updateResults,
        createElement(
          ".actions",
          {},
          createElement("button", {}, "Update results"),
          createButton("Download GeoJSON", downloadResults),
        ),
      ),
    ),
  );
  const map = new MapView(mapElement, overview, signal, { scrollWheelZoom: false });
  addEventListener("themechange", () => results && drawResults(map, results), { signal });
  return async () => {
    showStatus(await requestAsOperator(path));
    // Results are recomputed from the history, so they are not polled.
    if (!results) await updateResults();
  };
}

/** Create the campaigns section in `parent`, and return its update function. */
export function createCampaignsView(parent, context) {
  const name = hashParams.get("campaign");
  return name ? createDetailView(parent, name, context) : createListView(parent, context);
}
