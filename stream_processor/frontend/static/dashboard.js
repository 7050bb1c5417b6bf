// The entry point of the dashboard: routing between views, and server-sent events.
import { readTokenFromUrl } from "accounts";
import { liveSource } from "api";
import { createCityView } from "city";
import { createElement, hashParams, replaceChildrenIfChanged } from "dom";
import { showIndoorView } from "indoor";
import { PlaybackControls } from "playback";
import { PRIVATE_ROUTES, sleep } from "private-views";
import { describeStatus } from "status";
import { createThemeButton } from "theme";

const TAB_LABELS = {
  city: "City",
  indoor: "Indoor",
  participant: "Participant",
  operator: "Operator",
};
const MIN_REFRESH_INTERVAL_MS = { pois: 1500, noise: 1500, alerts: 1500, cells: 6000 };
const RETRY_DELAY_MS = 2000;
const EVENT_TIMEOUT_MS = 30_000;

const main = document.querySelector("main");
const tabs = createElement("nav", { "aria-label": "Views" });
const statusIndicator = createElement(".status", { role: "status" });
const banner = createElement(".banner", { role: "alert" });
let viewAbortController = new AbortController();
let activeCityView = null;
let playbackControls = null;

function setStatus(statusClass, label, explanation) {
  if (playbackControls && statusClass !== "down")
    [statusClass, label, explanation] = ["stale", playbackControls.label, null];
  statusIndicator.className = `status ${statusClass}`;
  replaceChildrenIfChanged(statusIndicator, label);
  replaceChildrenIfChanged(banner, explanation);
}

const throttledViews = new Set();
const staleViews = new Set();

/** Refresh `view` immediately, but at most once per `MIN_REFRESH_INTERVAL_MS[view]`. */
async function scheduleRefresh(view) {
  staleViews.add(view);
  if (throttledViews.has(view)) return;
  throttledViews.add(view);
  while (staleViews.delete(view)) {
    await activeCityView?.refreshViews([view]).catch(() => staleViews.add(view));
    await sleep(MIN_REFRESH_INTERVAL_MS[view]);
  }
  throttledViews.delete(view);
}

function scheduleFullRefresh() {
  for (const view of Object.keys(MIN_REFRESH_INTERVAL_MS)) scheduleRefresh(view);
}

let eventSource;
let watchdogTimer;

/** Reconnect to the event stream. A hidden tab disconnects: browsers limit connections per host. */
function connectEventStream() {
  eventSource?.close();
  clearTimeout(watchdogTimer);
  if (document.hidden) return;
  eventSource = new EventSource("api/v1/events");
  const showDisconnected = () =>
    setStatus(
      "down",
      "Disconnected",
      "The server is not answering. This is the last that was seen; trying again.",
    );
  const scheduleReconnect = (delayMs) => {
    clearTimeout(watchdogTimer);
    watchdogTimer = setTimeout(() => {
      showDisconnected();
      connectEventStream();
    }, delayMs);
  };
  eventSource.addEventListener("status", ({ data }) => {
    setStatus(...describeStatus(JSON.parse(data)));
    scheduleReconnect(EVENT_TIMEOUT_MS);
    // Time advances and alerts expire without a change event.
    scheduleRefresh("alerts");
  });
  eventSource.addEventListener("change", ({ data }) => scheduleRefresh(JSON.parse(data).view));
  eventSource.addEventListener("reset", scheduleFullRefresh);
  eventSource.addEventListener("playback", () => {
    playbackControls ??= new PlaybackControls(() => setStatus("stale"));
    statusIndicator.before(playbackControls.element);
  });
  eventSource.onerror = () => {
    showDisconnected();
    // EventSource reconnects automatically, unless a proxy responded with an error status.
    if (eventSource.readyState === EventSource.CLOSED) scheduleReconnect(RETRY_DELAY_MS);
  };
}

const ROUTES = {
  async city(signal) {
    const view = await createCityView(main, liveSource, signal);
    if (signal.aborted) return;
    activeCityView = view;
    scheduleFullRefresh(); // Results may have changed while the view was loading.
  },
  indoor: (signal) => showIndoorView(main, signal),
  ...PRIVATE_ROUTES,
};

async function renderRoute() {
  viewAbortController.abort();
  viewAbortController = new AbortController();
  const { signal } = viewAbortController;
  activeCityView = null;
  readTokenFromUrl();
  const view = Object.hasOwn(ROUTES, hashParams.get("view")) ? hashParams.get("view") : "city";
  const tab = view === "unfiltered" ? "operator" : view;
  replaceChildrenIfChanged(
    tabs,
    Object.entries(TAB_LABELS).map(([name, text]) =>
      createElement(
        "a",
        { href: `#view=${name}`, "data-key": name, "aria-current": name === tab && "page" },
        text,
      ),
    ),
  );
  main.replaceChildren(createElement("p.loading", {}, "Loading…"));
  try {
    await ROUTES[view](signal);
  } catch (error) {
    if (signal.aborted) return;
    main.replaceChildren(
      createElement(
        "p.loading",
        {},
        `This view could not be loaded (${error.message}). Trying again…`,
      ),
    );
    await sleep(RETRY_DELAY_MS);
    if (!signal.aborted) renderRoute();
  }
}

document.querySelector("header").append(tabs, statusIndicator, createThemeButton());
main.before(banner);
setStatus("stale", "Connecting", null);
addEventListener("hashchange", renderRoute);
document.addEventListener("visibilitychange", connectEventStream);
connectEventStream();
renderRoute();
