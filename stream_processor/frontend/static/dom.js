// DOM helpers. Strings are only inserted as text nodes, so user text cannot become markup.

const SVG_TAGS = new Set(["svg", "path", "text"]);

/**
 * Create an element. Attributes and children that are false, null or undefined are omitted.
 * @param {string} selector A tag name and classes, such as `p.note`. The default tag is `div`.
 * @param {object} [attributes] A name that starts with `on` adds an event listener.
 * @param {...*} children Nodes, strings, numbers or arrays of them.
 * @returns {Element}
 */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

/**
 * Replace the children of `element` unless their HTML is unchanged. Keyboard focus moves to the
 * new descendant with the same `data-key` attribute.
 */
export function replaceChildrenIfChanged(element, ...children) {
  const container = createElement("div", {}, ...children);
  if (container.innerHTML === element.innerHTML) return;
  const focusedKey = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...container.childNodes);
  if (focusedKey) element.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus();
}

/** Create a bordered section with the heading `title`. */
export const createCard = (title, ...children) =>
  createElement("section.card", {}, createElement("h2", {}, title), ...children);

/** Create a paragraph of secondary text. */
export const createNote = (...children) => createElement("p.note", {}, ...children);

/** Create a row of summary statistics from an object that maps labels to values. */
export const createStats = (values) =>
  createElement(
    "dl.stats",
    {},
    Object.entries(values).map(([label, value]) =>
      createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value)),
    ),
  );

/**
 * Create a table that scrolls horizontally.
 * @param {object[]} rows
 * @param {Record<string, (row: object) => *>} columns The cell renderer for each heading.
 * @param {*} [emptyMessage] The content that replaces the table if `rows` is empty.
 */
export function createTable(rows, columns, emptyMessage) {
  if (!rows.length) return createNote(emptyMessage);
  const headings = Object.keys(columns).map((heading) =>
    createElement("th", { scope: "col" }, heading),
  );
  const renderRow = (row) =>
    createElement(
      "tr",
      {},
      Object.values(columns).map((renderCell) => createElement("td", {}, renderCell(row))),
    );
  return createElement(
    ".scroll",
    { tabindex: 0 },
    createElement(
      "table",
      {},
      createElement("thead", {}, createElement("tr", {}, headings)),
      createElement("tbody", {}, rows.map(renderRow)),
    ),
  );
}

/** Create a horizontal bar that is filled to `fraction`, from 0 to 1. */
export const createMeter = (fraction) =>
  createElement("span.meter", {}, createElement("i", { style: `width:${100 * fraction}%` }));

/**
 * Create a `select` element.
 * @param {string} label The accessible name.
 * @param {Array<[*, string]>} options Pairs of value and text.
 * @param {*} selectedValue
 * @param {(value: string) => void} onChange
 */
export const createSelect = (label, options, selectedValue, onChange) =>
  createElement(
    "select",
    { "aria-label": label, "data-key": label, onchange: (event) => onChange(event.target.value) },
    options.map(([value, text]) =>
      createElement("option", { value, selected: value === selectedValue }, text),
    ),
  );

/** The view state in the URL fragment, which browsers never send. Setting null deletes a name. */
export const hashParams = {
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name),
  set(changes) {
    const params = new URLSearchParams(location.hash.slice(1));
    for (const [name, value] of Object.entries(changes)) {
      if (value == null) params.delete(name);
      else params.set(name, value);
    }
    history.replaceState(null, "", `#${params.toString().replaceAll("%2C", ",")}`);
  },
};
