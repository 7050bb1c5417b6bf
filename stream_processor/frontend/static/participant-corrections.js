// The controls that correct a stay or a leg and undo a correction, and the report of what one changed.
import { createElement, createSelect, replaceChildrenIfChanged } from "dom";
import { capitalize, formatQuantity, parseUnixSeconds } from "format";
import { MODE_LABELS } from "participant-trips";

const MAX_LISTED_STAYS = 8;
const CORRECTIONS_BY_LABEL = {
  indoor: { indoor: true },
  outdoor: { indoor: false },
  private: { public: false },
  public: { public: true },
};

const describeLabels = (correction) =>
  Object.entries(CORRECTIONS_BY_LABEL)
    .filter(([, fields]) => Object.entries(fields).every(([k, value]) => correction[k] === value))
    .map(([label]) => label)
    .join(" ");

const containsTime = (row, timeS) =>
  parseUnixSeconds(row.start) <= timeS && timeS <= parseUnixSeconds(row.end);

/** An open stay or leg grows, so an existing time is reused: a repeated correction replaces itself. */
const selectCorrectionTime = (row, ownCorrections) =>
  ownCorrections[0]?.time ?? (parseUnixSeconds(row.start) + parseUnixSeconds(row.end)) / 2;

export class CorrectionControls {
  /** The report on the last correction. */
  element = createElement(".correction-report", { role: "status" });

  #onCorrection;
  #describeStay;

  /**
   * @param {(correction: object) => Promise<object>} onCorrection Submits a correction, and returns
   *   the server's reply.
   * @param {(stay: object) => string} describeStay Returns a stay's place and time.
   */
  constructor(onCorrection, describeStay) {
    [this.#onCorrection, this.#describeStay] = [onCorrection, describeStay];
  }

  /** Create the mode selector of `leg`, with an undo button for each of its `corrections`. */
  createLegControls(leg, corrections) {
    const ownCorrections = corrections.filter(({ time, mode }) => mode && containsTime(leg, time));
    const time = selectCorrectionTime(leg, ownCorrections);
    const options = [["", "Correct…"], ...Object.entries(MODE_LABELS)];
    const select = createSelect("Correct this leg's mode", options, "", (mode) => {
      select.value = "";
      this.#submit({ time, mode });
    });
    select.dataset.key = leg.start;
    return createElement(".row", {}, this.#createUndoButtons(ownCorrections), select);
  }

  /** Create the buttons of `stay`, with an undo button for each of its `corrections`. */
  createStayControls(stay, corrections) {
    const currentLabels = (stay.environment ?? "").split(/\W+/);
    const ownCorrections = corrections.filter(
      (correction) => describeLabels(correction) && containsTime(stay, correction.time),
    );
    const time = selectCorrectionTime(stay, ownCorrections);
    const createLabelButton = (label) =>
      createElement(
        "button",
        {
          "aria-pressed": String(currentLabels.includes(label)),
          "data-key": stay.start + label,
          onclick: () => this.#submit({ time, ...CORRECTIONS_BY_LABEL[label] }),
        },
        capitalize(label),
      );
    return createElement(
      ".row",
      { role: "group", "aria-label": "Correct this stay" },
      createElement(".switch", {}, ["indoor", "outdoor"].map(createLabelButton)),
      createElement(".switch", {}, ["private", "public"].map(createLabelButton)),
      this.#createUndoButtons(ownCorrections),
    );
  }

  #createUndoButtons(corrections) {
    return corrections.map((correction) => {
      const text = describeLabels(correction) || MODE_LABELS[correction.mode].toLowerCase();
      return this.#createUndoButton(correction, `Undo “${text}”`);
    });
  }

  #createUndoButton(correction, text) {
    const onclick = () => this.#submit({ ...correction, undo: true });
    return createElement("button.slim", { onclick, "data-key": correction.time + text }, text);
  }

  async #submit(correction) {
    let changedStays;
    try {
      changedStays = (await this.#onCorrection(correction)).changed_stays;
    } catch (error) {
      const message = createElement("p.error", {}, `Not saved: ${error.message}.`);
      return replaceChildrenIfChanged(this.element, message);
    }
    const others = changedStays.filter((stay) => !containsTime(stay, correction.time));
    const effect = others.length
      ? `This also changed ${formatQuantity(others.length, "other stay")}:`
      : correction.mode
        ? "Similar legs may change too."
        : "No other stay changed.";
    const listed = others.slice(-MAX_LISTED_STAYS).reverse();
    this.element.replaceChildren(
      createElement(
        ".callout",
        {},
        createElement(
          ".row",
          {},
          createElement("b", {}, `${correction.undo ? "Undone" : "Saved"}. ${effect}`),
          !correction.undo && this.#createUndoButton(correction, "Undo"),
        ),
        listed.map((stay) =>
          createElement("p", {}, `${this.#describeStay(stay)}: ${stay.before} → ${stay.after}`),
        ),
        others.length > listed.length && `And ${others.length - listed.length} earlier.`,
      ),
    );
  }
}
