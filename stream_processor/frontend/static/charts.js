// Plotly charts. Plotly is loaded when the first chart is rendered. It interprets HTML in strings,
// so it must receive only numbers, dates and constant text, never user text.
import { createElement } from "dom";
import { getColor, getLevelColor } from "theme";

const HOURS = Array.from({ length: 24 }, (_, hour) => hour);

/** Create an empty chart container with the accessible name `label`. */
export const createChartElement = (label) =>
  createElement(".chart", { role: "img", "aria-label": label });

/**
 * Render or update a chart in the current theme.
 * @param {HTMLElement} element A container from `createChartElement`.
 * @param {object[]} traces Plotly traces.
 * @param {object} [layout] Plotly layout options, with the axis options in `x` and `y`.
 */
export async function renderPlot(element, traces, { x = {}, y = {}, ...layout } = {}) {
  // Once Plotly is loaded, rendering must start synchronously, because printing does not wait.
  if (!window.Plotly) await import("plotly");
  if (!element.isConnected) return;
  const axis = { fixedrange: true, zeroline: false, automargin: true, gridcolor: getColor("line") };
  await Plotly.react(
    element,
    traces,
    {
      margin: { l: 30, r: 6, t: 6, b: 22 },
      font: { family: getComputedStyle(element).fontFamily, size: 11, color: getColor("muted") },
      hoverlabel: {
        bgcolor: getColor("text"),
        bordercolor: getColor("text"),
        font: { color: getColor("card") },
      },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      bargap: 0.2,
      barcornerradius: 2,
      showlegend: false,
      xaxis: { ...axis, showgrid: false, ...x },
      yaxis: { ...axis, nticks: 4, ticklabelstandoff: 5, ...y },
      ...layout,
    },
    { displayModeBar: false, responsive: true },
  );
}

/**
 * Plot `levels` in decibels as colored bars at `x`. The y-axis starts below the lowest level.
 * `xAxis` and `barOptions` are Plotly options.
 */
export function plotLevels(element, x, levels, xAxis, barOptions) {
  const validLevels = levels.filter((level) => level != null);
  const range = [
    Math.min(40, Math.min(...validLevels) - 5),
    Math.max(70, Math.max(...validLevels) + 2),
  ];
  const bars = {
    type: "bar",
    x,
    y: levels,
    marker: { color: levels.map(getLevelColor) },
    hovertemplate: "%{x}: %{y:.1f} dB<extra></extra>",
    ...barOptions,
  };
  return renderPlot(element, [bars], { x: xAxis, y: { range } });
}

const HOUR_AXIS = { range: [-0.6, 23.6], tickvals: [0, 6, 12, 18], ticksuffix: ":00" };

/** Plot 24 `levels` in decibels, one for each local hour. */
export const plotHourlyLevels = (element, levels) => plotLevels(element, HOURS, levels, HOUR_AXIS);

/** Plot 24 counts of `visits`, and highlight the bar of `selectedHour`. */
export function plotPopularHours(element, visits, selectedHour) {
  const bars = {
    type: "bar",
    x: HOURS,
    y: visits,
    marker: {
      color: getColor("accent"),
      opacity: HOURS.map((hour) => (hour === selectedHour ? 1 : 0.5)),
    },
    hovertemplate: "%{x}: %{y} visits<extra></extra>",
  };
  return renderPlot(element, [bars], { x: HOUR_AXIS });
}
