// The notice over the city map that explains missing, empty, sparse or old results.
import { createElement, replaceChildrenIfChanged } from "dom";
import { DAY_S, formatDuration } from "format";

const SPARSE_FEATURE_COUNT = 30;

function getEmptyMapReason({ counts, min_devices: minDevices }) {
  const thresholdRule =
    minDevices > 1 &&
    `To protect everyone, a result appears only once at least ${minDevices} phones have contributed to it.`;
  if (!counts.cells && !counts.pois && !counts.noise) return ["Nothing to show yet", thresholdRule];
  return thresholdRule && counts.cells + counts.pois < SPARSE_FEATURE_COUNT
    ? ["Why the map is sparse", thresholdRule]
    : null;
}

/**
 * Render the notice into `element`, or empty it if there is nothing to explain.
 * @param {HTMLElement} element
 * @param {object} overview
 * @param {number | null} liveAgeS The age of the displayed window, or null if it is not live.
 * @param {boolean} hasFailed Whether a request for features has failed.
 */
export function renderNotice(element, overview, liveAgeS, hasFailed) {
  const [title, reason] =
    (hasFailed ? ["Some results could not be loaded", "Trying again."] : null) ??
    getEmptyMapReason(overview) ??
    (liveAgeS >= DAY_S
      ? ["These results are old", `The last noise cluster was ${formatDuration(liveAgeS)} ago.`]
      : []);
  replaceChildrenIfChanged(
    element,
    title && createElement("b", {}, title),
    reason && createElement("span", {}, reason),
  );
}
