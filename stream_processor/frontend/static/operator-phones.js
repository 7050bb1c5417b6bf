// The operator's list of phones, with each one's silence, calibration, completeness and rejections.
import { requestAsOperator } from "accounts";
import { buildDevicePath } from "api";
import {
  createCard,
  createElement,
  createNote,
  createSelect,
  createStats,
  createTable,
  replaceChildrenIfChanged,
} from "dom";
import {
  capitalize,
  createTimeFormatter,
  DAY_S,
  formatCount,
  formatDecibelChange,
  formatDuration,
  formatPercent,
  formatQuantity,
  parseUnixSeconds,
} from "format";
import { confirmAction, createButton, createField, createForm, openDialog } from "forms";

const PAGE_SIZE = 12;
const MAX_DAYS = 7;
const REFRESH_DELAYS_MS = [0, 1000, 4000]; // A processor must read a command first.
const SENSOR_COLORS = { position: "home", noise: "work", light: "other" };
const STATUS_LABELS = { enrolled: "Enrolled", revoked: "Revoked", unenrolled: "No secret" };
const SORT_OPTIONS = [
  ["name", "By name"],
  ["silence", "Longest silence first"],
  ["recent", "Last heard first"],
];
const SILENCE_OPTIONS = [
  [0, "All phones"],
  [600, "Silent for 10 minutes"],
  [3600, "Silent for an hour"],
  [DAY_S, "Silent for a day"],
  [7 * DAY_S, "Silent for a week"],
];
const utcFormatter = createTimeFormatter("UTC");

function renderCompleteness(day) {
  const shares = Object.keys(SENSOR_COLORS).map((sensor) => [
    sensor,
    day?.[`${sensor}_share`] ?? 0,
  ]);
  const label = shares.map(([sensor, share]) => `${sensor} ${formatPercent(share)}`).join(", ");
  return createElement(
    "span.sensors",
    { role: "img", title: label, "aria-label": label },
    shares.map(([sensor, share]) =>
      createElement("i", {
        style: `--sensor:var(--${SENSOR_COLORS[sensor]});--share:${100 * share}%`,
      }),
    ),
  );
}

const formatSilence = ({ silence_s, last_seen }) => {
  if (silence_s !== null) return `${formatDuration(silence_s)} ago`;
  return last_seen ? "Unknown" : "Never";
};

const renderDeviceLink = ({ device }) =>
  createElement(
    "a",
    { href: `#${new URLSearchParams({ view: "participant", device })}`, "data-key": device },
    device,
  );

/**
 * Create the cards for phones.
 * @param {(message: string | null) => void} showMessage
 * @param {object} formatter The result of `createTimeFormatter` for the namespace.
 * @param {AbortSignal} signal
 * @returns {{cards: HTMLElement[], update: () => Promise<void>}}
 */
export function createPhoneCards(showMessage, { formatDateTime }, signal) {
  const table = createElement("div");
  const query = {
    name: "",
    sort: "name",
    silent_s: 0,
    offset: 0,
    limit: PAGE_SIZE,
    days: MAX_DAYS,
  };
  const showError = (error) => showMessage(`That failed: ${error.message}.`);
  let phones = [];

  function changeQuery(changes) {
    Object.assign(query, { offset: 0 }, changes);
    updateTable().catch(showError);
  }

  async function sendCommand(device, resource, method, body, confirmation) {
    const { warning } = await requestAsOperator(buildDevicePath(device, resource), method, body);
    showMessage(warning ? `${confirmation} But ${warning}.` : confirmation);
    for (const delayMs of REFRESH_DELAYS_MS)
      setTimeout(() => signal.aborted || updateTable().catch(showError), delayMs);
  }

  function setCalibrationOverride(device, offset_db) {
    const confirmation = `Sent. ${device} will show as ${offset_db === null ? "not " : ""}pinned shortly.`;
    return sendCommand(device, "calibration", "PUT", { offset_db }, confirmation);
  }

  function renderCalibration({ device, offset_db, uncertainty_db, meetings, pinned }) {
    if (offset_db == null) return createElement("small", {}, "not yet");
    const removeOverride = () => setCalibrationOverride(device, null).catch(showError);
    return [
      formatDecibelChange(offset_db),
      " ",
      pinned
        ? createButton("Unpin", removeOverride, "slim", { "data-key": `unpin ${device}` })
        : createElement(
            "small",
            { title: formatQuantity(meetings, "meeting") },
            `± ${uncertainty_db.toFixed(1)}`,
          ),
    ];
  }

  function openDetails(device) {
    const phone = phones.find((row) => row.device === device);
    const formatTime = (iso) => (iso ? formatDateTime(parseUnixSeconds(iso)) : "–");
    const createAction = (text, explanation, resource, method, confirmation) =>
      createButton(
        text,
        () => {
          dialog.close();
          confirmAction(`${text} ${device}?`, explanation, text, () =>
            sendCommand(device, resource, method, undefined, confirmation),
          );
        },
        "danger",
      );
    const dialog = openDialog(
      device,
      createStats({
        Status: STATUS_LABELS[phone.status],
        "Last heard": formatSilence(phone),
        "Newest sample": formatTime(phone.last_seen),
      }),
      createNote(
        phone.consent
          ? `Accepted version ${phone.consent.version} of the consent text on ${formatTime(phone.consent.time)}.`
          : "No consent is recorded in Hubbub.",
      ),
      createElement("h3", {}, "Recent rejected and skipped messages"),
      createElement(
        ".text-table",
        {},
        createTable(
          phone.rejections,
          {
            Received: ({ time }) => formatTime(time),
            Count: ({ count }) => formatCount(count),
            Reason: ({ outcome, reason }) =>
              createElement("span.wrap", {}, `${capitalize(outcome)}: ${reason}`),
          },
          "None.",
        ),
      ),
      createElement(
        ".actions",
        {},
        phone.status === "enrolled" &&
          createAction(
            "Revoke",
            "Its secret stops working, and no campaign hires it. Its data is kept.",
            "revoke",
            "POST",
            `${device} is revoked.`,
          ),
        createAction(
          "Erase",
          "This revokes the phone, and deletes all its samples and results. It cannot be undone.",
          "",
          "DELETE",
          `${device} is being erased.`,
        ),
      ),
    );
  }

  function renderPagination(matched) {
    const createPageButton = (text, offset) =>
      createButton(text, () => changeQuery({ offset }), "", {
        disabled: offset < 0 || offset >= matched,
        "data-key": text,
      });
    return createElement(
      ".row.pagination",
      {},
      createNote(
        `${query.offset + 1} to ${query.offset + phones.length} of ${formatCount(matched)}`,
      ),
      createElement(
        ".switch",
        {},
        createPageButton("Previous", query.offset - PAGE_SIZE),
        createPageButton("Next", query.offset + PAGE_SIZE),
      ),
    );
  }

  async function updateTable() {
    const parameters = `${new URLSearchParams(query)}`;
    const { matched, devices } = await requestAsOperator(`operator/devices?${parameters}`);
    if (parameters !== `${new URLSearchParams(query)}`) return;
    if (query.offset && !devices.length) return changeQuery({});
    phones = devices;
    const dates = [...new Set(devices.flatMap(({ days }) => days.map(({ date }) => date)))]
      .sort()
      .reverse()
      .slice(0, MAX_DAYS);
    const columns = {
      Device: (phone) => [
        renderDeviceLink(phone),
        phone.status === "revoked" && createElement("span.tag", {}, STATUS_LABELS.revoked),
      ],
      "Last heard": formatSilence,
      Details: ({ device, rejections }) => {
        const count = rejections.reduce((sum, rejection) => sum + rejection.count, 0);
        const text = count ? `${formatCount(count)} not stored` : "Open";
        return createButton(text, () => openDetails(device), count ? "slim.danger" : "slim", {
          "aria-label": `Details of ${device}: ${text}`,
          "data-key": `details ${device}`,
        });
      },
      Calibration: renderCalibration,
      ...Object.fromEntries(
        dates.map((date) => [
          utcFormatter.formatShortDate(parseUnixSeconds(date)),
          ({ days }) => renderCompleteness(days.find((day) => day.date === date)),
        ]),
      ),
    };
    const emptyMessage =
      query.name || Number(query.silent_s)
        ? "No phone matches."
        : "No phone has joined yet. Start under Invitations.";
    replaceChildrenIfChanged(
      table,
      createTable(devices, columns, emptyMessage),
      matched > PAGE_SIZE && renderPagination(matched),
    );
  }

  const filters = createElement(
    ".actions",
    {},
    createElement("input", {
      type: "search",
      placeholder: "Find a phone",
      "aria-label": "Find a phone",
      oninput: (event) => changeQuery({ name: event.target.value }),
    }),
    createSelect("Silence", SILENCE_OPTIONS, 0, (silent_s) => changeQuery({ silent_s })),
    createSelect("Order", SORT_OPTIONS, "name", (sort) => changeQuery({ sort })),
  );
  const legend = createElement(
    ".layers",
    {},
    Object.entries(SENSOR_COLORS).map(([sensor, colorName]) =>
      createElement("span", {}, createElement(`i.swatch.${colorName}`), sensor),
    ),
  );
  const overrideForm = createForm(
    async ({ device, offset }, form) => {
      await setCalibrationOverride(device, Number(offset));
      form.reset();
    },
    createElement(
      ".fields",
      {},
      createField("Device to pin", { name: "device" }),
      createField("Offset in decibels", { name: "offset", type: "number", step: "any" }),
      createElement("button", {}, "Pin"),
    ),
  );
  const cards = [
    createElement(
      "section.card",
      {},
      createElement(".row", {}, createElement("h2", {}, "Phones"), filters),
      createElement(
        ".row",
        {},
        createNote(
          "Bars show the share of a whole day's five-minute slots in which a sensor reported.",
        ),
        legend,
      ),
      table,
    ),
    createCard(
      "Pin a calibration",
      createNote(
        "The offset is added to the phone's readings, and calibrates those that it meets. Use 0 for a reference meter.",
      ),
      overrideForm,
    ),
  ];
  return { cards, update: updateTable };
}
