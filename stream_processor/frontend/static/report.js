// The entry point of report.html, which renders the dashboard's views from embedded JSON.
import { createCityView } from "city";
import { createAlertTable, renderDistrictReport } from "district-report";
import { createElement, createNote, createSelect, createStats, hashParams } from "dom";
import { formatCount } from "format";
import { createParticipantView } from "participant";
import { createSnapshotSource, getSnapshotOverview } from "snapshot-source";
import { createThemeButton } from "theme";

const MAX_LISTED_ALERTS = 10;
const {
  atlas: snapshot,
  diaries: timelines,
  facts: summary,
} = JSON.parse(document.getElementById("data").textContent);
const results = document.getElementById("results");
const { signal } = new AbortController();
// The mouse wheel scrolls the page. A canvas would repaint too late to print in the light theme.
const mapOptions = { scrollWheelZoom: false, preferCanvas: false };
const appendSection = (...children) =>
  results.appendChild(createElement(".stack", {}, ...children));

document
  .querySelector("header")
  .append(createElement("button", { onclick: () => print() }, "Print"), createThemeButton());

if (summary.monthly) {
  renderDistrictReport(appendSection(), summary.monthly, snapshot);
} else {
  const { read, accepted, duplicates, rejected } = summary.counts;
  if (read != null) {
    appendSection(
      createStats({
        "Samples read": formatCount(read),
        Accepted: formatCount(accepted),
        Duplicates: formatCount(duplicates),
        Rejected: formatCount(rejected),
      }),
    );
  }
  if (snapshot.overview.bounds) {
    const container = createElement(".city-container.card");
    const alerts = snapshot.alerts
      .map(({ properties }) => properties)
      .sort((a, b) => b.level_db - a.level_db);
    appendSection(
      createElement("h2.section-title", {}, "The city"),
      createNote(
        "Cells and places cover the whole period. The slider covers its last day, with each window's largest clusters.",
      ),
      container,
      alerts.length > 0 &&
        createAlertTable(
          alerts.slice(0, MAX_LISTED_ALERTS),
          snapshot.overview.counts.alerts,
          snapshot,
        ),
    );
    await createCityView(container, createSnapshotSource(snapshot), signal, mapOptions);
  }
  if (timelines.length) {
    const body = createElement(".stack");
    const findTimeline = (device) => timelines.find((timeline) => timeline.device === device);
    const initialTimeline =
      findTimeline(hashParams.get("device")) ??
      timelines.find(({ stays }) => stays.length) ??
      timelines[0];
    const deviceSelect = createSelect(
      "Device",
      timelines.map(({ device }) => [device, device]),
      initialTimeline.device,
      (device) => {
        hashParams.set({ device });
        showTimeline(findTimeline(device));
      },
    );
    appendSection(
      createElement(
        ".row",
        {},
        createElement("h2.section-title", {}, "Stays and trips"),
        createElement("label.note", {}, "Device ", deviceSelect),
      ),
      body,
    );
    const showTimeline = createParticipantView(body, getSnapshotOverview(snapshot), signal, {
      mapOptions,
    });
    showTimeline(initialTimeline);
  }
}
