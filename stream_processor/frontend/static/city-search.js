// The search for a street or POI by name, as an ARIA combobox. It ignores case and accents.
import { createElement, createNote } from "dom";
import { formatPosition } from "format";
import { getPoiLabel } from "location-names";

const MAX_RESULTS = 8;

const normalizeText = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replaceAll(/\p{Mark}/gu, "")
    .replaceAll("ß", "ss")
    .replaceAll(/[^\p{Letter}\p{Number}]+/gu, " ")
    .trim();

/** Return the entries that contain every word of `query`: whole words first, then short names. */
function findMatches(entries, query) {
  const words = query.split(" ");
  const countMatches = ({ text }, suffix) =>
    words.filter((word) => ` ${text} `.includes(` ${word}${suffix}`)).length;
  return entries
    .filter(({ text }) => words.every((word) => text.includes(word)))
    .map((entry) => ({ ...entry, score: countMatches(entry, "") + countMatches(entry, " ") }))
    .sort((a, b) => b.score - a.score || a.text.length - b.text.length)
    .slice(0, MAX_RESULTS);
}

/** A search field with its list of results. */
export class SearchBox {
  #source;
  #onSelect;
  #entriesRequest = null;
  #matches = [];
  #activeIndex = 0;
  #list = createElement("ol", { id: "search-results", role: "listbox", "aria-label": "Results" });
  #message = createElement("div", { role: "status" });
  #input = createElement("input", {
    type: "search",
    role: "combobox",
    autocomplete: "off",
    placeholder: "Find a street or place",
    "aria-label": "Find a street or place",
    "aria-autocomplete": "list",
    "aria-controls": "search-results",
    "aria-expanded": "false",
    oninput: () => this.#search(),
    onfocus: () => this.#search(),
    onkeydown: (event) => this.#handleKey(event),
    onblur: () => {
      this.#entriesRequest = null; // POIs change, so the next search loads the names again.
      this.#showMatches([]);
    },
  });

  /**
   * @param {import("api").DataSource} source
   * @param {(entry: object | null) => void} onSelect Gets null when the field is emptied.
   */
  constructor(source, onSelect) {
    this.#source = source;
    this.#onSelect = onSelect;
    this.#input.addEventListener("input", () => this.#input.value || onSelect(null));
    // A click on a result must not blur the field first, which would close the list.
    const onpointerdown = (event) => event.preventDefault();
    this.element = createElement(
      "search.search",
      {},
      this.#input,
      createElement(".results", { onpointerdown }, this.#list, this.#message),
    );
  }

  async #loadEntries() {
    return (await this.#source.getNames()).map((entry) => ({
      ...entry,
      text: normalizeText(`${entry.name ?? ""} ${entry.category ?? ""}`),
    }));
  }

  async #search() {
    this.#entriesRequest ??= this.#loadEntries();
    const entries = await this.#entriesRequest.catch(() => {
      this.#entriesRequest = null;
    });
    const query = normalizeText(this.#input.value);
    if (!query || document.activeElement !== this.#input) return this.#showMatches([]);
    if (!entries) return this.#showMatches([], "The names could not be loaded. Type to try again.");
    const matches = findMatches(entries, query);
    this.#showMatches(matches, !matches.length && "No street or published place has this name.");
  }

  #showMatches(matches, message) {
    this.#matches = matches;
    const createOption = (entry, index) => {
      const label = getPoiLabel(entry);
      const isAmbiguous = matches.some((other) => other !== entry && getPoiLabel(other) === label);
      return createElement(
        "li",
        { id: `search-result-${index}`, role: "option", onclick: () => this.#selectMatch(entry) },
        label,
        createElement(
          "small",
          {},
          entry.poi ? "Place" : "Street",
          isAmbiguous && ` at ${formatPosition(entry)}`,
        ),
      );
    };
    this.#list.replaceChildren(...matches.map(createOption));
    this.#message.replaceChildren(...(message ? [createNote(message)] : []));
    this.#input.setAttribute("aria-expanded", matches.length > 0);
    this.#activateMatch(0);
  }

  #activateMatch(activeIndex) {
    this.#activeIndex = activeIndex;
    for (const [index, option] of [...this.#list.children].entries())
      option.setAttribute("aria-selected", index === activeIndex);
    this.#input.setAttribute("aria-activedescendant", this.#list.children[activeIndex]?.id ?? "");
  }

  #handleKey(event) {
    const count = this.#matches.length;
    const step = { ArrowDown: 1, ArrowUp: count - 1 }[event.key];
    if (!count) return;
    if (step != null) this.#activateMatch((this.#activeIndex + step) % count);
    else if (event.key === "Enter") this.#selectMatch(this.#matches[this.#activeIndex]);
    else if (event.key === "Escape") this.#showMatches([]);
    else return;
    event.preventDefault();
  }

  #selectMatch(entry) {
    this.#input.value = getPoiLabel(entry);
    this.#showMatches([]);
    this.#onSelect(entry);
  }
}
