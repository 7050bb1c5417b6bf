// The operator's first section: the pipeline's status and throughput, and the phones.
import { requestAsOperator } from "accounts";
import { createChartElement, renderPlot } from "charts";
import {
  createCard,
  createElement,
  createMeter,
  createNote,
  createStats,
  createTable,
  replaceChildrenIfChanged,
} from "dom";
import { formatCount, formatQuantity } from "format";
import { createPhoneCards } from "operator-phones";
import { getColor } from "theme";

const MAX_RATE_SAMPLES = 120;
const HEARTBEAT_TIMEOUT_S = 60;
const TABLE_REFRESH_INTERVAL_S = 15;

function renderRejections(rejected) {
  const sorted = Object.entries(rejected).sort((a, b) => b[1] - a[1]);
  if (!sorted.length) return createNote("No sample has been rejected.");
  return createElement(
    ".reasons",
    {},
    sorted.map(([reason, sampleCount]) => [
      createElement("span", {}, reason),
      createMeter(sampleCount / sorted[0][1]),
      createElement("b", {}, formatCount(sampleCount)),
    ]),
  );
}

function renderGaps({ gaps, recent_gaps }) {
  const title = `Data was lost: ${formatQuantity(gaps.expired + gaps.replaced, "gap")} in the log`;
  return createCard(
    title,
    createTable(recent_gaps.toReversed(), {
      Detected: ({ at }) => new Date(1000 * at).toLocaleString(),
      Partition: ({ partition }) => String(partition),
      Loss: ({ cause, offset, resume_offset }) =>
        cause === "expired"
          ? `${formatQuantity(resume_offset - offset, "offset")} deleted unread`
          : "Unknown: the log was truncated or replaced",
    }),
  );
}

/**
 * Create the operator view.
 * @param {HTMLElement} parent The container, whose children the first update replaces.
 * @param {object} context Provides `showMessage`, the time `formatter` and the abort `signal`.
 * @returns {() => Promise<void>} A function that fetches the status and updates the view.
 */
export function createOperatorView(parent, { showMessage, formatter, signal }) {
  const [summary, rejections, rateNote] = Array.from({ length: 3 }, () => createElement("div"));
  const throughput = createChartElement("Samples accepted each second");
  const phones = createPhoneCards(showMessage, formatter, signal);
  const rates = [];
  let lastStatus;
  let nextTableRefreshS = 0;
  const layout = [
    summary,
    createElement(
      ".two-columns",
      {},
      createCard("Samples a second", rateNote, throughput),
      createCard("Rejected samples", rejections),
    ),
    ...phones.cards,
  ];

  function renderStatus(status) {
    const { counters, now } = status;
    if (lastStatus) {
      const accepted = Math.max(0, counters.accepted - lastStatus.counters.accepted);
      rates.push({ from: lastStatus.now, to: now, rate: accepted / (now - lastStatus.now) });
    }
    rates.splice(0, rates.length - MAX_RATE_SAMPLES);
    lastStatus = status;
    const isRunning = [status.device_stage_at, status.crowd_stage_at].every(
      (heartbeatS) => heartbeatS > now - HEARTBEAT_TIMEOUT_S,
    );
    replaceChildrenIfChanged(
      summary,
      createStats({
        Processors:
          isRunning && !status.stalled?.length
            ? "Running"
            : createElement("span.error", {}, isRunning ? "Stalled" : "Stopped"),
        Accepted: formatCount(counters.accepted),
        Duplicates: formatCount(counters.duplicates),
        Rejected: formatCount(counters.rejected),
        Lag: status.lag_s === null ? "Unknown" : `${status.lag_s.toFixed(2)} s`,
        "Waiting in the log":
          status.behind === null
            ? createElement("span.error", {}, "No answer")
            : formatCount(status.behind),
      }),
      status.recent_gaps.length > 0 && renderGaps(status),
    );
    replaceChildrenIfChanged(
      rejections,
      renderRejections(status.rejected),
      counters.unrecognized_fields > 0 &&
        createNote(
          `${formatQuantity(counters.unrecognized_fields, "message")} had unrecognized fields, which were dropped.`,
        ),
    );
    replaceChildrenIfChanged(
      rateNote,
      createNote(
        rates.length
          ? `${rates.at(-1).rate.toFixed(1)} now. The chart covers the time since this page opened.`
          : "Measuring…",
      ),
    );
    const bars = {
      type: "bar",
      x: rates.map(({ from }) => from - now),
      y: rates.map(({ rate }) => rate),
      offset: 0,
      width: rates.map(({ from, to }) => 0.9 * (to - from)),
      marker: { color: getColor("accent") },
      hovertemplate: "%{y:.1f} a second<extra></extra>",
    };
    renderPlot(throughput, [bars], {
      x: { ticksuffix: " s", range: [Math.min(-65, ...bars.x), 0] },
      y: { rangemode: "tozero" },
    });
  }

  return async () => {
    const status = await requestAsOperator("operator/status");
    signal.throwIfAborted();
    if (!summary.isConnected) parent.replaceChildren(...layout);
    renderStatus(status);
    if (status.now < nextTableRefreshS) return;
    await phones.update();
    nextTableRefreshS = status.now + TABLE_REFRESH_INTERVAL_S;
  };
}
