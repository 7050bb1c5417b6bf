// Decides what the header's status says. "Live" needs a current noise window, not only a heartbeat.
import { formatDuration } from "format";

const HEARTBEAT_TIMEOUT_S = 120;
const MAX_LIVE_AGE_S = 900; // from the end of the newest window
const MIN_EXPLAINED_AGE_S = 3600;

/**
 * @param {object} status The data of a `status` event.
 * @returns {[string, string, string | null]} The CSS class, the label and the banner's text.
 */
export function describeStatus({ connected, updated, now, newest_window, window_s }) {
  if (!connected)
    return [
      "down",
      "Disconnected",
      "The results database is not answering. This is the last that was seen; the page will catch up by itself.",
    ];
  if (!updated)
    return [
      "stale",
      "Waiting",
      "No processor has run yet. Results will appear here once one does.",
    ];
  if (now - updated > HEARTBEAT_TIMEOUT_S)
    return [
      "stale",
      "Stale",
      `The processors last ran ${formatDuration(now - updated)} ago, so these results are not current.`,
    ];
  if (newest_window == null) return ["stale", "No live data", null];
  const ageS = now - newest_window - window_s;
  if (ageS <= MAX_LIVE_AGE_S) return ["live", "Live", null];
  const explanation = `The newest noise cluster on the map is ${formatDuration(ageS)} old.`;
  return ["stale", "Past data", ageS >= MIN_EXPLAINED_AGE_S ? explanation : null];
}
