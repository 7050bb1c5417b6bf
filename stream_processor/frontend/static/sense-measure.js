// The sensing page's main screen: the live level, the track, check-ins and the volunteer's data.
import { participantStore } from "accounts";
import { createCard, createElement, createNote, createStats, replaceChildrenIfChanged } from "dom";
import { formatCount, formatDecibelChange, formatQuantity } from "format";
import { createButton, createField, createForm, formatError, openDialog } from "forms";
import { openCalibrationDialog } from "sense-calibration";
import { createCampaignCard } from "sense-campaigns";
import { offsetStore } from "sense-microphone";
import { Recorder } from "sense-recorder";
import { TrackMap } from "sense-track";
import { createColorScale, getBandIndex } from "theme";

const MAX_LABEL_LENGTH = 200;

function describeState({ state, levelDb, position }) {
  if (state === "stopped") return "Not measuring";
  if (state === "hidden") return "Stopped while the page is hidden";
  if (state === "starting") return "Opening the microphone…";
  if (levelDb === null) return "Waiting for sound from the microphone…";
  return position ? "Measuring" : "Measuring, and waiting for a position…";
}

function createMeterCard(recorder, spool, signal) {
  const level = createElement("output.level", { "aria-label": "Sound level", "aria-live": "off" });
  const [status, delivery] = ["p", "p.error"].map((tag) => createElement(tag, { role: "status" }));
  const [stats, hint] = [createElement("div"), createNote()];
  const toggleButton = createButton(
    "",
    () => (recorder.state === "stopped" ? recorder.start() : recorder.stop()),
    "primary",
  );
  const surroundingsButtons = [false, true].map((indoor) =>
    createButton(indoor ? "Indoors" : "Outdoors", () => {
      recorder.indoor = recorder.indoor === indoor ? undefined : indoor;
      renderCard();
    }),
  );

  function renderCard() {
    const { state, levelDb, position, indoor } = recorder;
    level.textContent = levelDb === null ? "–" : levelDb.toFixed(0);
    level.style.borderColor = levelDb === null ? "" : `var(--band${getBandIndex(levelDb)})`;
    replaceChildrenIfChanged(status, describeState(recorder));
    replaceChildrenIfChanged(toggleButton, state === "stopped" ? "Start measuring" : "Stop");
    surroundingsButtons[0].ariaPressed = indoor === false;
    surroundingsButtons[1].ariaPressed = indoor === true;
    replaceChildrenIfChanged(
      hint,
      "Measuring stops when this page is hidden or the screen locks. ",
      state === "measuring" && !recorder.hasWakeLock
        ? "This browser cannot keep the screen awake, so turn off its automatic lock."
        : "The screen stays awake while you measure.",
    );
    replaceChildrenIfChanged(
      stats,
      createStats({
        Accuracy: position ? `± ${formatCount(position.accuracy_m)} m` : "–",
        Sent: formatCount(spool.storedCount),
        Waiting: formatCount(spool.waitingCount),
      }),
    );
    replaceChildrenIfChanged(
      delivery,
      spool.isOffline &&
        "No connection. Samples wait on this phone until this page can send them. ",
      spool.rejectedCount > 0 &&
        `The server rejected ${formatQuantity(spool.rejectedCount, "sample")}: ${spool.lastRejectionReason}.`,
    );
  }

  for (const source of [recorder, spool]) source.addEventListener("change", renderCard, { signal });
  renderCard();
  return createElement(
    "section.card.meter-card",
    {},
    level,
    status,
    toggleButton,
    createElement(".switch", { role: "group", "aria-label": "Where you are" }, surroundingsButtons),
    hint,
    stats,
    delivery,
  );
}

function createCheckInCard(recorder, suggestions) {
  const confirmation = createElement("p.note", { role: "status" });
  const submitCheckIn = async ({ label }, form) => {
    confirmation.textContent = "";
    await recorder.checkIn(label.trim());
    form.reset();
    confirmation.textContent = `Checked in: ${label.trim()}`;
  };
  return createCard(
    "Check in",
    createForm(
      submitCheckIn,
      createField("What kind of place is this?", {
        name: "label",
        maxlength: MAX_LABEL_LENGTH,
        pattern: ".*\\S.*",
        placeholder: "Cafe, park, station…",
        list: suggestions.id,
      }),
      suggestions,
      createElement("button", {}, "Check in"),
      confirmation,
    ),
  );
}

function createCalibrationCard(recorder, signal) {
  const status = createNote();
  const renderStatus = () => {
    status.textContent =
      offsetStore.get() === null
        ? "Not calibrated, so levels may be wrong by 10 dB or more. Hubbub estimates the error from nearby phones, but a sound level meter is better."
        : `Calibrated: ${formatDecibelChange(offsetStore.get())} is added to this phone's levels.`;
  };
  const startCalibration = () => {
    recorder.stop();
    openCalibrationDialog(renderStatus, signal);
  };
  renderStatus();
  return createCard("Calibration", status, createButton("Calibrate", startCalibration));
}

const createDataCard = (account, dataControls) =>
  createCard(
    "Your data",
    createElement(
      "a",
      { href: "./#view=participant", onclick: () => participantStore.set(account) },
      "See your days and your exposure to noise",
    ),
    createElement(
      "details",
      {},
      createElement("summary", {}, `Sign in elsewhere as ${account.device}`),
      createNote(
        "Your secret is ",
        createElement("code", {}, account.secret),
        ". Keep it private.",
      ),
    ),
    dataControls,
  );

/**
 * Show the main screen.
 * @param {object} options
 * @param {object} options.study The server's settings for the page.
 * @param {object} options.account
 * @param {import("sense-spool").Spool} options.spool Receives the samples.
 * @param {HTMLElement} options.dataControls
 * @param {() => void} options.onOfferSent
 * @param {AbortSignal} options.signal Stops the measurement.
 * @returns {(membership: object) => void} A function that shows the device's tasks and offer.
 */
export function showMeasuringScreen({ study, account, spool, dataControls, onOfferSent, signal }) {
  const recorder = new Recorder(study.sample_interval_s, signal);
  const suggestions = createElement("datalist", { id: "categories" });
  const [campaignCard, showCampaigns] = createCampaignCard(account, onOfferSent);
  const mapElement = createElement(".map", { role: "region", "aria-label": "Map of your track" });
  const emptyMapNote = createElement("p.note.map-note", {}, "Your track will appear here.");
  document
    .querySelector("main")
    .replaceChildren(
      createElement(
        ".page.sense-page",
        {},
        createMeterCard(recorder, spool, signal),
        createElement(
          "section.card.track-card",
          {},
          createElement(".frame", {}, mapElement, emptyMapNote),
          createColorScale(),
        ),
        createElement(".stack", {}, createCheckInCard(recorder, suggestions), campaignCard),
        createElement(
          ".stack",
          {},
          createCalibrationCard(recorder, signal),
          createDataCard(account, dataControls),
        ),
      ),
    );
  const trackMap = new TrackMap(mapElement, study, signal);

  function showError(title, message) {
    const retry = () => {
      dialog.close();
      recorder.start();
    };
    const dialog = openDialog(
      title,
      createElement("p", { role: "alert" }, message),
      createButton("Try again", retry, "primary"),
    );
  }

  recorder.addEventListener("error", ({ detail: error }) =>
    showError(error.title ?? "Measuring failed", formatError(error)),
  );
  recorder.addEventListener("sample", async ({ detail: sample }) => {
    if (signal.aborted) return;
    try {
      await spool.addSample(sample);
    } catch {
      if (recorder.state === "stopped") return;
      recorder.stop();
      return showError("Samples cannot be stored", "Free some storage on this phone.");
    }
    if (!signal.aborted) trackMap.addSample(sample);
  });

  return (membership) => {
    const { tasks, campaigns } = membership;
    const noiseTasks = tasks.filter(
      ({ asks_for, start }) => asks_for === "noise" && 1000 * start <= Date.now(),
    );
    recorder.intervalS = Math.min(study.sample_interval_s, ...noiseTasks.map((t) => t.interval_s));
    showCampaigns(membership);
    trackMap.setAreas([...tasks, ...campaigns].map(({ area }) => area));
    replaceChildrenIfChanged(
      suggestions,
      [...new Set(tasks.flatMap(({ categories }) => categories))].map((value) =>
        createElement("option", { value }),
      ),
    );
  };
}
