// The entry point of the sensing page, which selects the screen for the state of the account.
import {
  createDataControls,
  participantStore,
  requestAsDevice,
  sensingStore,
  trackStore,
} from "accounts";
import { requestJson, UnauthorizedError } from "api";
import { createElement, hashParams } from "dom";
import { formatError } from "forms";
import { showCodeForm, showConsentRenewal, showInvitation, showNotice } from "sense-join";
import { showMeasuringScreen } from "sense-measure";
import { WORKLET_URL } from "sense-microphone";
import { clearSpool, Spool } from "sense-spool";
import { createThemeButton } from "theme";

const CACHE_NAME = "hubbub-sense";
const MEMBERSHIP_POLL_INTERVAL_MS = 30_000;
const OFFER_REFRESH_DELAYS_MS = [500, 2000, 6000]; // A processor must read the offer first.

const banner = createElement(".banner", { role: "status" });
let screenAbortController = new AbortController();

/** Stop the current screen's sensors and timers, and return the signal of the next screen. */
function leaveScreen() {
  screenAbortController.abort();
  screenAbortController = new AbortController();
  banner.textContent = "";
  return screenAbortController.signal;
}

/** Store the files that this page has loaded, so that the service worker can serve them offline. */
async function cachePageFiles() {
  await navigator.serviceWorker.register("sense-service-worker.js", { scope: "./sense" });
  const loadedUrls = performance.getEntriesByType("resource").map(({ name }) => name);
  const staticUrls = loadedUrls.filter((url) => url.startsWith(new URL("static/", location).href));
  const cache = await caches.open(CACHE_NAME);
  await cache.addAll([...new Set(["sense", "api/v1/study", WORKLET_URL, ...staticUrls])]);
}

async function forgetAccount() {
  for (const store of [sensingStore, participantStore, trackStore]) store.clear();
  await clearSpool();
}

async function switchAccount(account) {
  if (sensingStore.get()?.device !== account.device) trackStore.clear();
  sensingStore.set(account);
  hashParams.set({ code: null });
  navigator.storage?.persist?.(); // Asks the browser not to evict waiting samples.
  await renderPage();
}

function showRevoked(study) {
  leaveScreen();
  const code = hashParams.get("code");
  if (code) return showInvitation(study, code, switchAccount);
  showNotice(
    "This phone is no longer in the study",
    "Its access was revoked, so it has stopped measuring. To have its data deleted or to join again, ask the study's operator.",
    {
      "Enter an invitation": () => showCodeForm(study, switchAccount),
      "Clear this browser": () => forgetAccount().then(renderPage),
    },
  );
}

async function showWithdrawn() {
  leaveScreen();
  await forgetAccount();
  showNotice("You have withdrawn", "This phone sends nothing more, and its data is being deleted.");
}

function showAccount(study, account, signal) {
  const dataControls = createDataControls(account, showWithdrawn);
  const spool = new Spool(account, signal);
  spool.addEventListener("unauthorized", () => showRevoked(study), { signal });
  const showMembership = showMeasuringScreen({
    study,
    account,
    spool,
    dataControls,
    onOfferSent: () => {
      for (const delayMs of OFFER_REFRESH_DELAYS_MS) setTimeout(updateMembership, delayMs);
    },
    signal,
  });

  async function updateMembership() {
    if (signal.aborted || document.hidden) return;
    try {
      const [membership, currentStudy] = await Promise.all([
        requestAsDevice(account, ""),
        requestJson("study"),
      ]);
      signal.throwIfAborted();
      if (membership.consent?.version === currentStudy.consent_version)
        return showMembership(membership);
      leaveScreen();
      showConsentRenewal(currentStudy, account, renderPage, dataControls);
    } catch (error) {
      // The page keeps measuring after any other failure, because it may be offline.
      if (error instanceof UnauthorizedError && !signal.aborted) showRevoked(study);
    }
  }

  const timer = setInterval(updateMembership, MEMBERSHIP_POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", updateMembership, { signal });
  if (hashParams.get("code"))
    banner.textContent = `This phone has already joined as ${account.device}, so the invitation was not used.`;
  updateMembership();
}

async function renderPage() {
  const signal = leaveScreen();
  if (!isSecureContext)
    return showNotice(
      "This page needs HTTPS",
      "Browsers allow the microphone and location only on an https:// address. Ask the study's operator for one. Your invitation has not been used.",
    );
  if (!(window.AudioWorkletNode && navigator.mediaDevices && window.indexedDB))
    return showNotice(
      "This browser cannot measure",
      "Open this link in a current version of Chrome, Firefox or Safari. Your invitation has not been used.",
    );
  let study;
  try {
    study = await requestJson("study");
  } catch (error) {
    return showNotice("No connection", formatError(error), { "Try again": renderPage });
  }
  if (signal.aborted) return;
  const [account, code] = [sensingStore.get(), hashParams.get("code")];
  if (account) showAccount(study, account, signal);
  else if (code) await showInvitation(study, code, switchAccount);
  else showCodeForm(study, switchAccount);
}

document.querySelector("header").append(createThemeButton());
document.querySelector("main").before(banner);
addEventListener("hashchange", renderPage);
await renderPage();
// This fails offline and in some private windows. The page then needs a connection to load.
await cachePageFiles().catch(() => {});
