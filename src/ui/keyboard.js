// A grid is one stop for Tab, and the arrow keys move within it. The focus follows its object when rows move.

/** The key of the button that Tab comes to, for each grid. @type {Map<string | null, string | undefined>} */
const stops = new Map();

/** @param {ParentNode} within @param {string | undefined} key @returns {HTMLElement | null} */
const withKey = (within, key) => (key ? within.querySelector(`[data-key="${CSS.escape(key)}"]`) : null);

/** @returns {void} */
function placeStops() {
  for (const grid of document.querySelectorAll("[role=grid]")) {
    const stop = withKey(grid, stops.get(grid.getAttribute("aria-label"))) ?? grid.querySelector("tbody button");
    for (const button of grid.querySelectorAll("button")) button.tabIndex = button === stop ? 0 : -1;
  }
}

/** @param {() => void} redraw @returns {void} */
export function keepingFocus(redraw) {
  const focused = document.activeElement;
  const [key, part] = [focused instanceof HTMLElement ? focused.dataset.key : undefined, focused?.closest("section")];
  redraw();
  placeStops();
  const still = document.activeElement;
  if (!key || !part || (still instanceof HTMLElement && still.dataset.key === key)) return;
  // Left where it is, the focus would stand for another object.
  const next = withKey(part, key) ?? part;
  if (next === part && !part.hasAttribute("tabindex")) part.setAttribute("tabindex", "-1");
  next.focus({ preventScroll: next === part });
}

/** @param {string} key @returns {void} */
export function focusInGrid(key) {
  const grids = [...document.querySelectorAll("[role=grid]")];
  (grids.map((grid) => withKey(grid, key)).find(Boolean) ?? document.getElementById("object"))?.focus();
}

document.addEventListener("focusin", ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || !target.closest("[role=grid]")) return;
  stops.set(target.closest("[role=grid]")?.getAttribute("aria-label") ?? null, target.dataset.key);
  placeStops();
});

/** Rows and columns to move by. @type {Record<string, [number, number]>} */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-10, 0],
  PageDown: [10, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

document.addEventListener("keydown", (event) => {
  const [move, cell] = [MOVES[event.key], event.target instanceof Element && event.target.closest("[role=grid] :is(td, th)")];
  if (!move || event.altKey || event.metaKey || !(cell instanceof HTMLTableCellElement)) return;
  const [row, rows] = [cell.closest("tr"), [...(cell.closest("table")?.rows ?? [])]];
  /** @type {<T>(all: T[], index: number) => T | undefined} */
  const nearest = (all, index) => all[Math.max(0, Math.min(all.length - 1, index))];
  const cells = [...(nearest(rows, (row?.rowIndex ?? 0) + move[0])?.cells ?? [])];
  const button = nearest(cells, cell.cellIndex + move[1])?.querySelector("button");
  button?.focus({ preventScroll: true });
  button?.scrollIntoView({ block: "nearest", inline: "nearest" });
  event.preventDefault();
});
