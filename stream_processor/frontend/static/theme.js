// The light and dark themes, and the color scale of noise levels. hubbub.css defines the colors.
import { createElement } from "dom";

const BAND_COUNT = 8;
const FIRST_BAND_LIMIT_DB = 45;
const BAND_WIDTH_DB = 5;
const THEME_STORAGE_KEY = "hubbub-theme";
const root = document.documentElement;
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
const colorCache = new Map();

/** Resolve the CSS variable `--name` in the current theme, for use in a canvas or chart. */
export function getColor(name) {
  if (!colorCache.has(name)) {
    const probe = root.appendChild(createElement("i", { style: `color:var(--${name})` }));
    colorCache.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colorCache.get(name);
}

/** Return the index of the color band that contains `levelDb`. */
export const getBandIndex = (levelDb) =>
  Math.max(
    0,
    Math.min(BAND_COUNT - 1, Math.floor((levelDb - FIRST_BAND_LIMIT_DB) / BAND_WIDTH_DB) + 1),
  );

/** Return the color of `levelDb`, or gray for a missing level. */
export const getLevelColor = (levelDb) =>
  getColor(levelDb == null ? "trip" : `band${getBandIndex(levelDb)}`);

/** Create a label with `levelDb` on the color of its band, or a dash for a missing level. */
export function createLevelChip(levelDb, decimals = 0, unit = " dB") {
  if (levelDb == null) return "–";
  const text = levelDb.toFixed(decimals);
  return createElement(`span.chip.band${getBandIndex(Number(text))}`, {}, `${text}${unit}`);
}

/** Create the legend of the color bands. */
export const createColorScale = () =>
  createElement(
    ".scale",
    { role: "img", "aria-label": "Colours from under 45 to over 75 decibels" },
    Array.from({ length: BAND_COUNT }, (_, index) =>
      createElement(
        `i.band${index}`,
        {},
        createElement("span", {}, index ? FIRST_BAND_LIMIT_DB + BAND_WIDTH_DB * (index - 1) : "dB"),
      ),
    ),
  );

function applyColorScheme(scheme) {
  root.style.colorScheme = scheme ?? "";
  colorCache.clear();
  dispatchEvent(new Event("themechange"));
}

/** Apply the stored theme, and create a button that toggles it. Changes fire `themechange`. */
export function createThemeButton() {
  let scheme = localStorage.getItem(THEME_STORAGE_KEY);
  applyColorScheme(scheme);
  darkSchemeQuery.addEventListener("change", () => applyColorScheme(scheme));
  addEventListener("beforeprint", () => applyColorScheme("light"));
  addEventListener("afterprint", () => applyColorScheme(scheme));
  const toggleTheme = () => {
    scheme = (scheme ? scheme === "dark" : darkSchemeQuery.matches) ? "light" : "dark";
    localStorage.setItem(THEME_STORAGE_KEY, scheme);
    applyColorScheme(scheme);
  };
  return createElement("button.theme", {
    onclick: toggleTheme,
    "aria-label": "Switch between light and dark",
  });
}
