// The dialog that calibrates this browser's microphone against a sound level meter.
import { createElement, createNote } from "dom";
import { formatDecibelChange, formatDecibels } from "format";
import { createButton, createField, createForm, openDialog } from "forms";
import { computeLevelDb, offsetStore, openMicrophone, sumDurationsS } from "sense-microphone";

const DURATION_S = 10;
const TIMEOUT_S = 30;
const BLOCKS_PER_SECOND = 8;
const MAX_RANGE_DB = 6; // Above this, two meters that start a second apart disagree.
const MAX_OFFSET_DB = 40;

/** Return the blocks of `DURATION_S`, and call `onProgress` with the seconds so far. */
function recordBlocks(onProgress, dialogSignal) {
  const controller = new AbortController();
  const blocks = [];
  return new Promise((resolve, reject) => {
    const addBlock = (block) => {
      blocks.push(block);
      onProgress(sumDurationsS(blocks));
      if (sumDurationsS(blocks) >= DURATION_S) resolve(blocks);
    };
    const timeoutError = new Error("The microphone gives no signal. Check that it is not muted.");
    openMicrophone(addBlock, reject, AbortSignal.any([controller.signal, dialogSignal])).then(
      () => setTimeout(reject, 1000 * TIMEOUT_S, timeoutError),
      reject,
    );
  }).finally(() => controller.abort());
}

function checkSteadiness(blocks) {
  const levels = blocks
    .slice(BLOCKS_PER_SECOND)
    .map((_, index) => computeLevelDb(blocks.slice(index, index + BLOCKS_PER_SECOND)));
  const rangeDb = Math.max(...levels) - Math.min(...levels);
  if (rangeDb > MAX_RANGE_DB)
    throw new Error(`The level varied by ${formatDecibels(rangeDb)}. Use a steadier sound.`);
}

/** Open the dialog, which sends no samples. `onSaved` is called after the offset has changed. */
export function openCalibrationDialog(onSaved, viewSignal) {
  const controller = new AbortController();
  const content = createElement(".form");
  const dialog = openDialog("Calibrate against a meter", content);
  dialog.addEventListener("close", () => controller.abort());
  const saveOffset = (offsetDb) => {
    offsetStore.set(offsetDb);
    dialog.close();
    onSaved();
  };

  function showComparison(blocks) {
    const uncalibratedDb = computeLevelDb(blocks, 0);
    const submitReading = ({ level }) => {
      const offsetDb = Math.round(10 * (level - uncalibratedDb)) / 10;
      if (Math.abs(offsetDb) > MAX_OFFSET_DB)
        throw new Error(`A difference of ${formatDecibelChange(offsetDb)} is implausible.`);
      saveOffset(offsetDb);
    };
    content.replaceChildren(
      createElement("p", {}, `This phone measured ${formatDecibels(computeLevelDb(blocks))}.`),
      createForm(
        submitReading,
        createField("The meter's reading, dB(A)", {
          name: "level",
          type: "number",
          step: "any",
          min: 30,
          max: 120,
        }),
        createElement("button.primary", {}, "Save calibration"),
      ),
    );
  }

  const progress = createElement("progress", {
    max: DURATION_S,
    value: 0,
    "aria-label": "Progress",
  });
  const measureLevel = async () => {
    const signal = AbortSignal.any([controller.signal, viewSignal]);
    const blocks = await recordBlocks(
      (elapsedS) => progress.setAttribute("value", elapsedS),
      signal,
    );
    checkSteadiness(blocks);
    showComparison(blocks);
  };
  content.append(
    createElement(
      "ol.steps",
      {},
      [
        "Find a steady sound of 60 to 80 dB, such as a fan or a loudspeaker playing noise.",
        "Hold the phone's microphone next to the meter's.",
        "Set the meter to A-weighting, and to Leq or Slow.",
        `Measure with both for ${DURATION_S} seconds, without speaking.`,
      ].map((step) => createElement("li", {}, step)),
    ),
    createForm(measureLevel, progress, createElement("button.primary", {}, "Measure")),
    createNote("The result applies to the samples that this browser measures from now on."),
  );
  if (offsetStore.get() !== null)
    content.append(createButton("Remove the calibration", () => saveOffset(null)));
}
