// Keeps samples in IndexedDB until an ack settles them. The server ignores a resent duplicate.
import { buildDevicePath, requestJson, UnauthorizedError } from "api";

const DATABASE_NAME = "hubbub-spool";
const DATABASE_VERSION = 1;
const STORE_NAME = "samples";
const MAX_BATCH_SAMPLES = 1000;
const RETRY_DELAY_MS = 5000;

const toPromise = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let databasePromise;

/** Call `operation` with the object store, and return its request's result after the commit. */
async function runTransaction(mode, operation) {
  if (!databasePromise) {
    const request = indexedDB.open(DATABASE_NAME, DATABASE_VERSION);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
    databasePromise = toPromise(request);
  }
  try {
    const transaction = (await databasePromise).transaction(STORE_NAME, mode);
    const request = operation(transaction.objectStore(STORE_NAME));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    return request?.result;
  } catch (error) {
    databasePromise = undefined; // The browser may have closed the connection.
    throw error;
  }
}

/** Delete the waiting samples of every device. */
export const clearSpool = () => runTransaction("readwrite", (store) => store.clear());

/** The spool of one device. Emits `change`, and `unauthorized` if the secret is rejected. */
export class Spool extends EventTarget {
  waitingCount = 0;
  /** The samples that were stored and rejected since the page was loaded. */
  storedCount = 0;
  rejectedCount = 0;
  lastRejectionReason = null;
  /** Whether the last upload failed. */
  isOffline = false;

  #account;
  #signal;
  #keyRange;
  #isUploading = false;
  #notBeforeMs = 0;

  /** @param {{device: string, secret: string}} account */
  constructor(account, signal) {
    super();
    [this.#account, this.#signal] = [account, signal];
    this.#keyRange = IDBKeyRange.bound(this.#buildKey(-Infinity), this.#buildKey(Infinity));
    const timer = setInterval(() => this.uploadSamples(), RETRY_DELAY_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    addEventListener("online", () => this.uploadSamples(), { signal });
    this.uploadSamples();
  }

  /** Store `sample`, and start an upload. Rejects if the browser cannot store it. */
  async addSample(sample) {
    if (this.#signal.aborted) return;
    await runTransaction("readwrite", (store) => store.put(sample, this.#buildKey(sample.time)));
    await this.#updateCount();
    if (!this.isOffline) this.uploadSamples();
  }

  /** Upload batches until the spool is empty or an upload fails. */
  async uploadSamples() {
    if (this.#isUploading) return;
    this.#isUploading = true;
    try {
      await this.#updateCount();
      while (this.waitingCount && Date.now() >= this.#notBeforeMs && !this.#signal.aborted) {
        await this.#uploadBatch();
        this.isOffline = false;
        await this.#updateCount();
      }
    } catch (error) {
      this.isOffline = true;
      this.dispatchEvent(new Event(error instanceof UnauthorizedError ? "unauthorized" : "change"));
    } finally {
      this.#isUploading = false;
    }
  }

  #buildKey(timeS) {
    return [this.#account.device, Math.round(1000 * timeS)];
  }

  async #updateCount() {
    this.waitingCount = await runTransaction("readonly", (store) => store.count(this.#keyRange));
    this.dispatchEvent(new Event("change"));
  }

  async #uploadBatch() {
    const samples = await runTransaction("readonly", (store) =>
      store.getAll(this.#keyRange, MAX_BATCH_SAMPLES),
    );
    const { stored, refused, retry_after_s } = await requestJson(
      buildDevicePath(this.#account.device, "samples"),
      { method: "POST", token: this.#account.secret, body: samples },
    );
    const settledTimes = [...stored, ...refused.flatMap(({ time }) => time ?? [])];
    await runTransaction("readwrite", (store) => {
      for (const time of settledTimes) store.delete(this.#buildKey(time));
    });
    this.storedCount += stored.length;
    this.rejectedCount += refused.length;
    this.lastRejectionReason = refused.at(-1)?.reason ?? this.lastRejectionReason;
    if (settledTimes.length < samples.length)
      this.#notBeforeMs = Date.now() + Math.max(RETRY_DELAY_MS, 1000 * retry_after_s);
  }
}
