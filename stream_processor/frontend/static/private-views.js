// The dashboard's private routes: sign-in, the participant view and the operator's sections.
import {
  createDataControls,
  createDeviceSignInForm,
  operatorStore,
  participantStore,
  requestAsDevice,
  requestAsOperator,
  sensingStore,
} from "accounts";
import { liveSource, UnauthorizedError } from "api";
import { createCityView } from "city";
import { createCard, createElement, createNote, hashParams, replaceChildrenIfChanged } from "dom";
import { createTimeFormatter } from "format";
import { cleanPastedText, createButton, createField, createForm } from "forms";
import { createOperatorView } from "operator";
import { createCampaignsView } from "operator-campaigns";
import { clearPrintableInvitations, createInvitationsView } from "operator-invitations";
import { createParticipantView } from "participant";
import { createSnapshotSource } from "snapshot-source";

const POLL_INTERVAL_MS = 5000;
const MESSAGE_DURATION_MS = 8000;
const CORRECTION_REFRESH_DELAYS_MS = [300, 1500]; // A processor must read the correction first.
const OPERATOR_SECTIONS = {
  phones: ["Phones", createOperatorView],
  invitations: ["Invitations", createInvitationsView],
  campaigns: ["Campaigns", createCampaignsView],
};

const main = document.querySelector("main");
const reloadRoute = () => dispatchEvent(new Event("hashchange"));

export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

const showCard = (title, ...children) =>
  main.replaceChildren(createElement(".signin", {}, createCard(title, ...children)));

const createRejectionMessage = (error) =>
  error && createElement("p.error", { role: "alert" }, error.message);

function showParticipantSignIn(error) {
  showCard(
    "Your own days",
    createNote(
      "Only you and the operator can see this. Enter your phone's name and the secret that came with it.",
    ),
    createRejectionMessage(error),
    createDeviceSignInForm(hashParams.get("device"), (account) => {
      participantStore.set(account);
      hashParams.set({ device: account.device });
      reloadRoute();
    }),
  );
}

function showOperatorSignIn(error) {
  const submitToken = ({ token }) => {
    // A configured token may itself start or end with a quote, so the exact text is tried too.
    const verifyToken = async (candidate) => {
      operatorStore.set(candidate);
      await requestAsOperator("campaigns");
    };
    return verifyToken(cleanPastedText(token))
      .catch(() => verifyToken(token.trim()))
      .then(reloadRoute);
  };
  showCard(
    "The operator's view",
    createNote("Enter the token that this deployment was given as HUBBUB_OPERATOR_TOKEN."),
    createRejectionMessage(error),
    createForm(
      submitToken,
      createField("Token", { name: "token", type: "password", autocomplete: "off" }),
      createElement("button.primary", {}, "Sign in"),
    ),
  );
}

/** Render the frame of a private view. Return its body and a function that shows a message. */
function renderPrivatePage(title, store, actions, navigation) {
  const body = createElement(".stack", {}, createNote("Loading…"));
  const progress = createElement("p.progress", { role: "status" });
  const signOut = () => {
    store.clear();
    clearPrintableInvitations();
    reloadRoute();
  };
  main.replaceChildren(
    createElement(
      ".page",
      {},
      createElement(
        ".row",
        {},
        createElement("h1", {}, title, createElement("span.tag", {}, "Private")),
        createElement(".row", {}, actions, createButton("Sign out", signOut)),
      ),
      navigation,
      body,
      progress,
    ),
  );
  let timer;
  const showMessage = (message) => {
    replaceChildrenIfChanged(progress, message);
    clearTimeout(timer);
    timer = setTimeout(() => progress.replaceChildren(), MESSAGE_DURATION_MS);
  };
  return [body, showMessage];
}

/** Call `updateView` every `POLL_INTERVAL_MS`, until `signal` is aborted or the token is rejected. */
async function pollUpdates(updateView, showMessage, signal) {
  for (let hasFailed = false; !signal.aborted; await sleep(POLL_INTERVAL_MS)) {
    try {
      await updateView();
      if (hasFailed) showMessage(null);
      hasFailed = false;
    } catch (error) {
      if (error instanceof UnauthorizedError) throw error;
      hasFailed = true;
      showMessage(`Not up to date: ${error.message}. Trying again.`);
    }
  }
}

async function runParticipantView(account, store, viewSignal) {
  const withdrawal = new AbortController();
  const signal = AbortSignal.any([viewSignal, withdrawal.signal]);
  const overview = await liveSource.getOverview();
  signal.throwIfAborted();
  const [body, showMessage] = renderPrivatePage(
    account.device,
    store,
    // An installed app has no back button.
    sensingStore.get() && createButton("Measure", () => location.assign("sense"), "primary"),
  );
  let showTables;

  function showWithdrawn(warning) {
    withdrawal.abort();
    if (store === participantStore) store.clear();
    showCard(
      "Withdrawn",
      createElement("p", {}, `${account.device} is revoked, and its data is being deleted.`),
      warning && createNote(`But ${warning}.`),
    );
  }

  async function updateView() {
    const tables = await requestAsDevice(account, "days");
    signal.throwIfAborted();
    if (!showTables) {
      showTables = createParticipantView(body, overview, signal, { onCorrection });
      body.append(createCard("Your data", createDataControls(account, showWithdrawn)));
    }
    showTables(tables);
  }

  async function onCorrection(correction) {
    const reply = await requestAsDevice(account, "corrections", "POST", correction);
    for (const delayMs of CORRECTION_REFRESH_DELAYS_MS)
      sleep(delayMs)
        .then(updateView)
        .catch(() => {}); // Polling reports errors.
    return reply;
  }

  await pollUpdates(updateView, showMessage, signal).catch((error) => {
    if (!withdrawal.signal.aborted) throw error;
  });
}

async function runOperatorView(signal) {
  const overview = await liveSource.getOverview();
  signal.throwIfAborted();
  const requested = hashParams.get("section");
  const section = Object.hasOwn(OPERATOR_SECTIONS, requested) ? requested : "phones";
  const links = Object.entries(OPERATOR_SECTIONS).map(([name, [text]]) =>
    createElement(
      "a",
      { href: `#view=operator&section=${name}`, "aria-current": name === section && "page" },
      text,
    ),
  );
  const [body, showMessage] = renderPrivatePage(
    "Operations",
    operatorStore,
    createButton("Map without the threshold", () => location.assign("#view=unfiltered")),
    createElement("nav.sections", { "aria-label": "Sections" }, links),
  );
  const formatter = createTimeFormatter(overview.timezone);
  const context = { overview, source: liveSource, formatter, showMessage, signal };
  await pollUpdates(OPERATOR_SECTIONS[section][1](body, context), showMessage, signal);
}

async function runUnfilteredMap(signal) {
  const snapshot = await requestAsOperator("operator/map");
  signal.throwIfAborted();
  const container = createElement(".city-container");
  main.replaceChildren(
    createElement(
      ".banner.private",
      {},
      "Private: this map ignores the privacy threshold, so it may show one person. Reload it to update it.",
    ),
    container,
  );
  await createCityView(container, createSnapshotSource(snapshot), signal);
}

/** Call `runView` if `store` has a credential, and `showSignIn` if it has none or it is rejected. */
async function runAuthenticated(store, showSignIn, runView, signal) {
  if (!store.get()) return showSignIn();
  try {
    await runView(signal);
  } catch (error) {
    if (signal.aborted || !(error instanceof UnauthorizedError)) throw error;
    store.clear();
    showSignIn(error);
  }
}

/** The functions that render each private view until their signal is aborted. */
export const PRIVATE_ROUTES = {
  participant(signal) {
    const [device, ownAccount] = [hashParams.get("device"), participantStore.get()];
    const isOtherDevice = device && device !== ownAccount?.device;
    if (isOtherDevice && !operatorStore.get()) return showParticipantSignIn();
    const store = isOtherDevice ? operatorStore : participantStore;
    const account = isOtherDevice ? { device, secret: operatorStore.get() } : ownAccount;
    const runView = () => runParticipantView(account, store, signal);
    return runAuthenticated(store, showParticipantSignIn, runView, signal);
  },
  operator: (signal) =>
    runAuthenticated(operatorStore, showOperatorSignIn, runOperatorView, signal),
  unfiltered: (signal) =>
    runAuthenticated(operatorStore, showOperatorSignIn, runUnfilteredMap, signal),
};
