// The participant view: the timeline, map, stays, trips and noise exposure of one device.
// Times in the tables have the namespace's UTC offset, so dropping the offset gives local time.
// A `day` is the number of local days since 1970-01-01, and a segment is a stay or a trip.
import {
  createCard,
  createElement,
  createNote,
  createSelect,
  createStats,
  hashParams,
  replaceChildrenIfChanged,
} from "dom";
import {
  createTimeFormatter,
  DAY_S,
  formatCount,
  formatDistance,
  formatDuration,
  parseUnixSeconds,
} from "format";
import { computeBounds, MapView } from "map";
import { CorrectionControls } from "participant-corrections";
import { createExposureCard } from "participant-exposure";
import { parsePath, renderTrip } from "participant-trips";
import { createLevelChip, getColor } from "theme";

const DAYS_PER_PAGE = 7;
const ROLE_LABELS = { home: "Home", work: "Work", other: "Other place", trip: "Trip" };
const utcFormatter = createTimeFormatter("UTC");
const parseLocalSeconds = (iso) => parseUnixSeconds(`${iso.slice(0, 19)}Z`);
const formatIsoDate = (day) => new Date(day * DAY_S * 1000).toISOString().slice(0, 10);

/** Return a map from each day with any data to the segments that overlap it, in time order. */
function groupSegmentsByDay({ stays, trips, exposure }) {
  const days = new Map(exposure.map(({ date }) => [parseUnixSeconds(date) / DAY_S, []]));
  const segments = [
    ...stays.map((stay) => ({ stay, row: stay })),
    ...trips.map((trip) => ({ trip, row: trip })),
  ]
    .map((segment) => ({
      ...segment,
      from: parseLocalSeconds(segment.row.start),
      to: parseLocalSeconds(segment.row.end),
    }))
    .sort((a, b) => a.from - b.from);
  for (const segment of segments) {
    for (let day = Math.floor(segment.from / DAY_S); day * DAY_S < segment.to; day += 1) {
      if (!days.has(day)) days.set(day, []);
      days.get(day).push(segment);
    }
  }
  return days;
}

/**
 * Create the participant view.
 * @param {HTMLElement} parent The container, whose children are replaced.
 * @param {object} overview Provides the map's tile settings.
 * @param {AbortSignal} signal Stops the view's updates.
 * @param {object} [options]
 * @param {(correction: object) => Promise<object>} [options.onCorrection] Submits a correction.
 *   Without it, the view is read-only.
 * @param {object} [options.mapOptions] Leaflet map options.
 * @returns {(tables: object) => void} A function that displays the tables of a device.
 */
export function createParticipantView(parent, overview, signal, { onCorrection, mapOptions } = {}) {
  let tables;
  let days;
  let places;
  let day;
  let fittedDay;
  const [summary, timeline, dayDetails] = Array.from({ length: 3 }, () => createElement("div"));
  const corrections = new CorrectionControls(
    onCorrection,
    ({ place, start }) =>
      `${getPlaceName(place)}, ${utcFormatter.formatDateTime(parseLocalSeconds(start))}`,
  );
  const emptyDayNote = createNote(
    "No stays or trips on this day. A stay appears when this phone has been in one place for a while.",
  );
  const mapElement = createElement(".map", {
    role: "region",
    "aria-label": "Map of the day's places and trips",
  });
  const [exposureCard, showExposure] = createExposureCard();
  parent.replaceChildren(
    summary,
    createCard("Days", timeline, emptyDayNote),
    createElement(
      ".two-columns",
      {},
      createElement("section.card.day-details", {}, dayDetails, corrections.element),
      createElement("section.card.frame", {}, mapElement),
    ),
    exposureCard,
  );
  const map = new MapView(mapElement, overview, signal, mapOptions);

  const getRole = (id) => places.get(id)?.role || "other";
  const getPlaceName = (id) =>
    getRole(id) === "other" ? `Place ${places.get(id)?.number ?? ""}` : ROLE_LABELS[getRole(id)];
  const getSegmentClass = ({ stay }) => (stay ? getRole(stay.place) : "trip");

  function selectDay(selectedDay) {
    day = selectedDay;
    hashParams.set({ day: formatIsoDate(day) });
    renderView();
  }

  function renderTimeline() {
    const sortedDays = [...days.keys()].sort((a, b) => b - a);
    const pageOffset = sortedDays.indexOf(day) - (sortedDays.indexOf(day) % DAYS_PER_PAGE);
    const createPageButton = (text, index) =>
      createElement(
        "button",
        {
          disabled: !(index in sortedDays),
          "data-key": text,
          onclick: () => selectDay(sortedDays[index]),
        },
        text,
      );
    const createBarRenderer = (rowDay) => (segment) => {
      const [from, to] = [segment.from, segment.to].map((time) =>
        Math.min(1, Math.max(0, time / DAY_S - rowDay)),
      );
      const title = `${segment.stay ? getPlaceName(segment.stay.place) : "Trip"}, ${utcFormatter.formatTime(segment.from)} to ${utcFormatter.formatTime(segment.to)}`;
      return createElement(`i.${getSegmentClass(segment)}`, {
        title,
        style: `left:${100 * from}%;width:${100 * (to - from)}%`,
      });
    };
    replaceChildrenIfChanged(
      timeline,
      createElement(
        ".day.hours",
        { "aria-hidden": true },
        createElement("span"),
        createElement(
          "span",
          {},
          ["00:00", "06:00", "12:00", "18:00"].map((text) => createElement("span", {}, text)),
        ),
      ),
      sortedDays.slice(pageOffset, pageOffset + DAYS_PER_PAGE).map((rowDay) =>
        createElement(
          "button.day",
          {
            "aria-pressed": String(rowDay === day),
            "data-key": rowDay,
            onclick: () => selectDay(rowDay),
          },
          createElement("span", {}, utcFormatter.formatShortDate(rowDay * DAY_S)),
          createElement("span.segments", {}, days.get(rowDay).map(createBarRenderer(rowDay))),
          createElement(
            "span",
            {},
            createLevelChip(
              tables.exposure.find(({ date }) => date === formatIsoDate(rowDay))?.laeq_db,
            ),
          ),
        ),
      ),
      createElement(
        ".row",
        {},
        createElement(
          ".layers",
          {},
          Object.entries(ROLE_LABELS).map(([name, text]) =>
            createElement("span", {}, createElement(`i.swatch.${name}`), text),
          ),
        ),
        sortedDays.length > DAYS_PER_PAGE &&
          createElement(
            ".row",
            {},
            createSelect(
              "Day",
              sortedDays.map((value) => [value, utcFormatter.formatLongDate(value * DAY_S)]),
              day,
              (value) => selectDay(Number(value)),
            ),
            createElement(
              ".switch",
              {},
              createPageButton("Earlier", pageOffset + DAYS_PER_PAGE),
              createPageButton("Later", pageOffset - DAYS_PER_PAGE),
            ),
          ),
      ),
    );
  }

  function renderSegment(segment) {
    const { stay, trip, from, to } = segment;
    const durationText = formatDuration(
      parseUnixSeconds(segment.row.end) - parseUnixSeconds(segment.row.start),
    );
    const formatBoundary = (time) =>
      Math.floor(time / DAY_S) === day
        ? utcFormatter.formatTime(time)
        : utcFormatter.formatDateTime(time);
    if (trip) {
      const createControls = (leg) =>
        onCorrection && corrections.createLegControls(leg, tables.corrections);
      return renderTrip(trip, tables.legs, createControls);
    }
    const offsetDb = tables.exposure.at(-1)?.offset_db ?? 0;
    const attributes = [
      `${formatBoundary(from)} to ${formatBoundary(to)}`,
      durationText,
      stay.open && "not ended",
      stay.environment,
      stay.corrected && "corrected",
      stay.inferred_s >= 600 && `${formatDuration(stay.inferred_s)} inferred`,
    ];
    return createElement(
      `li.stay.${getSegmentClass(segment)}`,
      {},
      createElement(
        ".row",
        {},
        createElement("b", {}, getPlaceName(stay.place)),
        stay.laeq_db != null && createLevelChip(stay.laeq_db + offsetDb),
      ),
      createElement("small", {}, attributes.filter(Boolean).join(" · ")),
      onCorrection && corrections.createStayControls(stay, tables.corrections),
    );
  }

  function drawMap() {
    const segments = days.get(day) ?? [];
    const getEndpoints = (trip) =>
      [trip.from_place, trip.to_place].map((id) => places.get(id)).filter(Boolean);
    const visited = new Set(
      segments.flatMap(({ stay, trip }) =>
        stay ? (places.get(stay.place) ?? []) : getEndpoints(trip),
      ),
    );
    const paths = segments.filter(({ trip }) => trip).map(({ trip }) => parsePath(trip));
    const positions = [...visited, ...paths.flat()];
    if (fittedDay !== day && positions.length) {
      fittedDay = day;
      map.fitBounds(computeBounds(positions), 30);
    }
    map.clearMarkers();
    for (const place of places.values()) {
      if (!visited.has(place)) map.addCircle(place, 4, getColor("trip"), getPlaceName(place.place));
    }
    for (const path of paths) map.addPolyline(path, { color: getColor("accent"), weight: 3 });
    mapElement.dataset.vertices = paths.flat().length;
    for (const place of visited) {
      map.addCircle(place, 9, getColor(getRole(place.place)), getPlaceName(place.place));
      map.addLabel(place, getPlaceName(place.place), 9);
    }
  }

  function renderView() {
    const distanceM = tables.trips.reduce((sum, trip) => sum + trip.distance_m, 0);
    replaceChildrenIfChanged(
      summary,
      createStats({
        Days: formatCount(days.size),
        Stays: formatCount(tables.stays.length),
        Places: formatCount(places.size),
        Trips: formatCount(tables.trips.length),
        Travelled: formatDistance(distanceM),
      }),
    );
    if (days.size) {
      renderTimeline();
      replaceChildrenIfChanged(
        dayDetails,
        createElement("h2", {}, utcFormatter.formatLongDate(day * DAY_S)),
        onCorrection &&
          createNote("Is a stay or a leg wrong? Correct it, and similar ones follow."),
        createElement(
          "ol",
          { tabindex: 0, "aria-label": "Stays and trips" },
          days.get(day).map(renderSegment),
        ),
      );
    } else {
      replaceChildrenIfChanged(timeline, createNote("This phone has sent no samples yet."));
    }
    const hasSegments = days.get(day)?.length > 0;
    dayDetails.closest(".two-columns").hidden = !hasSegments;
    emptyDayNote.hidden = hasSegments || !days.size;
    map.leaflet.invalidateSize();
    drawMap();
    showExposure(tables.exposure, day === null ? null : formatIsoDate(day));
  }

  map.leaflet.on("moveend", () => tables && drawMap());
  addEventListener("themechange", () => tables && renderView(), { signal });
  return (newTables) => {
    if (newTables.device !== tables?.device) fittedDay = null;
    tables = newTables;
    days = groupSegmentsByDay(tables);
    places = new Map(
      tables.places.map((place, index) => [place.place, { ...place, number: index + 1 }]),
    );
    const requestedDay = parseUnixSeconds(hashParams.get("day")) / DAY_S;
    day = days.has(requestedDay) ? requestedDay : days.size ? Math.max(...days.keys()) : null;
    renderView();
  };
}
