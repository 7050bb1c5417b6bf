// The client of the HTTP API.

const REQUEST_TIMEOUT_MS = 120_000;

/** The server responded with the error `status`. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The server does not accept the token or secret. */
export class UnauthorizedError extends ApiError {
  constructor() {
    super(401, "That token was not accepted.");
  }
}

/**
 * Send a request, and return its successful response.
 * @param {string} path The path below `api/v1/`.
 * @param {object} [options]
 * @param {string} [options.method]
 * @param {*} [options.body] Sent as JSON.
 * @param {string} [options.token] The operator's token or a device's secret.
 * @throws {ApiError} If the response has an error status.
 */
export async function sendRequest(path, { method, body, token } = {}) {
  // A header cannot hold other characters, so no such token can be valid.
  if (token && /[^ -\xff]/.test(token)) throw new UnauthorizedError();
  const response = await fetch(`api/v1/${path}`, {
    method,
    cache: token ? "no-store" : "default",
    body: body && JSON.stringify(body),
    headers: {
      ...(body && { "Content-Type": "application/json" }),
      ...(token && { Authorization: `Bearer ${token}` }),
    },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.status === 401) throw new UnauthorizedError();
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({})); // A proxy's error may be HTML.
  throw new ApiError(response.status, detail ?? `the server answered with ${response.status}`);
}

/** Call `sendRequest`, and return the parsed body, or null if there is none. */
export async function requestJson(path, options) {
  const response = await sendRequest(path, options);
  return response.status === 204 ? null : response.json();
}

/** Return the API path of the device named `device`, or of its `resource` if that is not empty. */
export const buildDevicePath = (device, resource) =>
  `devices/${encodeURIComponent(device)}${resource && `/${resource}`}`;

/**
 * @typedef {object} DataSource The origin of the city view's results.
 * @property {boolean} isLive Whether the results can change.
 * @property {() => Promise<object>} getOverview
 * @property {(view: string, query: object) => Promise<object[]>} getFeatures
 * @property {(view: string, id: string) => Promise<object | undefined>} getFeature Gives undefined
 *   if the feature is not published, and rejects if that is unknown.
 * @property {() => Promise<object[]>} getNames
 * @property {(item: object, period: object) => Promise<object> | undefined} getHistory Gives the
 *   `hours` of a cell or station, or undefined if the source has none for such an item.
 */

/** Convert those `stations` that have a position to Point features. */
export const toStationFeatures = (stations) =>
  stations
    .filter(({ lat }) => lat != null)
    .map((properties) => ({ id: properties.station, geometry: { type: "Point" }, properties }));

/** @type {DataSource} */
export const liveSource = {
  isLive: true,
  getOverview: () => requestJson("overview"),
  async getFeatures(view, query) {
    const body = await requestJson(`${view}?${new URLSearchParams(query)}`);
    return view === "stations" ? toStationFeatures(body.stations) : body.features;
  },
  getHistory: ({ station, lat, lon }, period) =>
    requestJson(
      station
        ? `stations/${encodeURIComponent(station)}?${new URLSearchParams(period)}`
        : `history?${new URLSearchParams({ lat, lon, ...period })}`,
    ),
  async getFeature(view, id) {
    try {
      return await requestJson(`${view}/${encodeURIComponent(id)}`);
    } catch (error) {
      if (error.status !== 404) throw error;
    }
  },
  getNames: () => requestJson("names"),
  getBasemap: (bbox) => requestJson(`basemap?${new URLSearchParams({ bbox })}`),
};
