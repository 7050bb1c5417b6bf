// The stored credentials, and the forms with which a participant signs in, downloads and withdraws.
// An account is `{ device, secret }`. The operator's token is stored apart from any account.
import { buildDevicePath, requestJson, sendRequest, UnauthorizedError } from "api";
import { createElement, createNote, hashParams } from "dom";
import {
  cleanPastedText,
  confirmAction,
  createButton,
  createField,
  createForm,
  downloadBlob,
  VERBATIM_INPUT,
} from "forms";

const createStore = (storageName, key) => ({
  get: () => JSON.parse(window[storageName].getItem(key)),
  set: (value) => window[storageName].setItem(key, JSON.stringify(value)),
  clear: () => window[storageName].removeItem(key),
});

/** The operator's token, until the tab closes. */
export const operatorStore = createStore("sessionStorage", "hubbub-operator");
/** The account of the participant view, until the tab closes. */
export const participantStore = createStore("sessionStorage", "hubbub-participant");
/** The account that this browser measures for. */
export const sensingStore = createStore("localStorage", "hubbub-sensing");
/** The positions and levels that the sensing page's map shows, until the tab closes. */
export const trackStore = createStore("sessionStorage", "hubbub-track");

/** Move a token from the URL to its store, so that a shared URL does not contain it. */
export function readTokenFromUrl() {
  const [token, device] = ["token", "device"].map(hashParams.get);
  if (token && device) participantStore.set({ device, secret: token });
  else if (token) operatorStore.set(token);
  hashParams.set({ token: null });
}

/** Send a request with the operator's token. See `requestJson`. */
export const requestAsOperator = (path, method = "GET", body = undefined) =>
  requestJson(path, { method, body, token: operatorStore.get() });

/** Send a request for `resource` of the device of `account`, with its secret. */
export const requestAsDevice = (account, resource, method = "GET", body = undefined) =>
  requestJson(buildDevicePath(account.device, resource), { method, body, token: account.secret });

/** Return the account that the server accepts, with or without the quotes around `device`. */
async function verifyAccount(device, secret) {
  for (const name of new Set([cleanPastedText(device), device.trim(), device])) {
    const account = { device: name, secret: cleanPastedText(secret) };
    try {
      if (/^[^/]+$/.test(name) && (await requestAsDevice(account, "")).device) return account;
    } catch (error) {
      if (!(error instanceof UnauthorizedError)) throw error;
    }
  }
  throw new Error("That device name and secret were not accepted.");
}

/** Create the form that verifies a device's name and secret, and calls `onSignIn(account)`. */
export const createDeviceSignInForm = (initialDevice, onSignIn) =>
  createForm(
    async ({ device, secret }) => onSignIn(await verifyAccount(device, secret)),
    createField("Device", {
      name: "device",
      value: initialDevice,
      autocomplete: "username",
      ...VERBATIM_INPUT,
    }),
    createField("Secret", { name: "secret", type: "password", autocomplete: "current-password" }),
    createElement("button.primary", {}, "Sign in"),
  );

/** Create the controls that download the data of `account`, and withdraw it with `onWithdrawn`. */
export function createDataControls(account, onWithdrawn) {
  const downloadExport = async () => {
    const path = buildDevicePath(account.device, "export");
    const response = await sendRequest(path, { token: account.secret });
    downloadBlob(await response.blob(), `hubbub-${account.device}.zip`);
  };
  const confirmWithdrawal = () =>
    confirmAction(
      "Withdraw and delete?",
      `This deletes every sample and result of ${account.device}, and the phone can send no more. It cannot be undone.`,
      "Delete the data",
      async () => onWithdrawn((await requestAsDevice(account, "", "DELETE")).warning),
    );
  return createForm(
    downloadExport,
    createNote("The download is a zip archive of this phone's samples and results."),
    createElement(
      ".actions",
      {},
      createElement("button", {}, "Download data"),
      createButton("Withdraw and delete", confirmWithdrawal, "danger"),
    ),
  );
}
