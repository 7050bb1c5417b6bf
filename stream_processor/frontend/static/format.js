// Formats numbers and times for display. Number formatters return a dash for a missing value.

const MISSING_VALUE = "–";
const allowMissing = (format) => (value) => (value == null ? MISSING_VALUE : format(value));

export const DAY_S = 86_400;

/** Format a number as an integer with thousands separators. */
export const formatCount = allowMissing((value) => Math.round(value).toLocaleString("en"));

/** Format `count` followed by `noun`, in the plural unless `count` is 1. */
export const formatQuantity = (count, noun) =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Format a level in decibels with one decimal. */
export const formatDecibels = allowMissing((levelDb) => `${levelDb.toFixed(1)} dB`);

/** Format a difference in decibels with its sign. */
export const formatDecibelChange = allowMissing(
  (changeDb) =>
    `${changeDb > 0 ? "+" : changeDb < 0 ? "−" : ""}${Math.abs(changeDb).toFixed(1)} dB`,
);

/** Format a fraction from 0 to 1 as a percentage. */
export const formatPercent = allowMissing((fraction) =>
  fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`,
);

/** Format a distance in meters as meters or kilometers. */
export const formatDistance = allowMissing((distanceM) =>
  distanceM < 1000 ? `${Math.round(distanceM)} m` : `${(distanceM / 1000).toFixed(1)} km`,
);

/** Format an hour of the day, such as "07:00". */
export const formatHour = (hour) => `${String(hour % 24).padStart(2, "0")}:00`;

/** Format a latitude and longitude in degrees. */
export const formatPosition = ({ lat, lon }) => `${lat.toFixed(4)}, ${lon.toFixed(4)}`;

/** Convert the first letter of `text` to upper case. A missing value is returned unchanged. */
export const capitalize = (text) => text && text[0].toUpperCase() + text.slice(1);

/** Format a duration in seconds as minutes, hours or days. */
export const formatDuration = allowMissing((durationS) => {
  const minutes = Math.round(durationS / 60);
  if (minutes < 1) return "<1 min";
  if (minutes < 60) return `${minutes} min`;
  if (durationS >= 2 * DAY_S) return `${Math.round(durationS / DAY_S)} days`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
});

/** Parse an ISO 8601 date or time as Unix seconds. */
export const parseUnixSeconds = (isoTime) => Date.parse(isoTime) / 1000;

/**
 * Create functions that format Unix seconds in `timeZone`, whatever the browser's time zone.
 * @param {string} timeZone An IANA time zone name.
 */
export function createTimeFormatter(timeZone) {
  const createFormat = (options) => {
    const formatter = new Intl.DateTimeFormat("en-GB", { timeZone, hourCycle: "h23", ...options });
    return (timeS) => formatter.format(timeS * 1000);
  };
  const timeOptions = { hour: "2-digit", minute: "2-digit" };
  const formatTime = createFormat(timeOptions);
  return {
    formatTime,
    getHour: (timeS) => Number(formatTime(timeS).slice(0, 2)),
    formatShortDate: createFormat({ weekday: "short", day: "numeric", month: "short" }),
    formatLongDate: createFormat({ day: "numeric", month: "long", year: "numeric" }),
    formatDateTime: createFormat({ day: "numeric", month: "short", ...timeOptions }),
  };
}
