// Builds the page from nodes. No markup is ever parsed, so text from a cluster stays text.

/** @typedef {Node | string} Child */
/** @template T @typedef {{matched: number, offset: number, items: T[]}} Page */

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function node(tag, attributes, ...children) {
  const isSvg = tag === "svg" || tag === "polyline";
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @param {string} id @returns {HTMLElement} */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Changes only what differs, so that a refresh keeps the focus, a selection and a click under way.
 * @param {Element} parent
 * @param {Node[]} wanted
 * @returns {void}
 */
function reconcile(parent, wanted) {
  wanted.forEach((next, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(next);
    else if (present.isEqualNode(next)) return;
    else if (present instanceof Element && next instanceof Element && present.tagName === next.tagName) {
      for (const name of present.getAttributeNames()) if (!next.hasAttribute(name)) present.removeAttribute(name);
      for (const { name, value } of next.attributes) present.setAttribute(name, value);
      reconcile(present, [...next.childNodes]);
    } else present.replaceWith(next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} id @param {Child[]} children @returns {void} */
export function show(id, ...children) {
  reconcile(byId(id), [...node("div", {}, ...children).childNodes]);
}

/** @param {string[]} header @param {Child[][]} rows @param {Record<string, string>} attributes @returns {Element} */
export function table(header, rows, attributes = {}) {
  const head = node("tr", {}, ...header.map((title) => node("th", { scope: "col" }, title)));
  const body = rows.map((cells) => node("tr", {}, ...cells.map((cell, index) => node(index ? "td" : "th", {}, cell))));
  return node("table", attributes, node("thead", {}, head), node("tbody", {}, ...body));
}

/** @param {number} amount @returns {string} */
export const seconds = (amount) => (amount < 1 ? `${Math.round(amount * 1000)} ms` : `${Math.round(amount)} s`);

/** @param {number} count @param {string} noun @returns {string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * A button that changes the view. Its key names it from one refresh to the next.
 * @param {Partial<import("./address.js").View>} change
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function link(change, attributes, ...children) {
  const text = JSON.stringify(change);
  return node("button", { class: "link", "data-change": text, "data-key": text, ...attributes }, ...children);
}

/**
 * @param {string} id
 * @param {"row" | "column" | "child"} axis
 * @param {Page<unknown>} page
 * @param {number} size
 * @returns {void}
 */
export function showPager(id, axis, { matched, offset, items }, size) {
  const end = offset + items.length;
  /** @type {(label: string, to: number, usable: boolean) => Element} */
  const step = (label, to, usable) =>
    link({ [axis]: `${usable ? to : offset}` }, { class: "", "data-key": axis + label, "aria-disabled": `${!usable}` }, label);
  if (items.length === matched) return show(id, `${matched}`);
  show(id, `${offset + 1}–${end} of ${matched}`, step("Previous", Math.max(0, offset - size), offset > 0), step("Next", end, end < matched));
}
