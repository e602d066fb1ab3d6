// Keeps the page in step with the operator and with the filters.

import { ACTORS_TO_A_PAGE, showActors } from "./actors.js";
import { byId, show } from "./dom.js";
import { showCell, showGrid } from "./grid.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;

/** @type {Record<string, number>} */
let offsets = {};
/** @type {import("./grid.js").Place | null} */
let chosen = null;
let round = 0;
let timer = 0;

/** @param {string} id @returns {HTMLInputElement} */
const input = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @template T @param {string} path @param {Record<string, string>} query @returns {Promise<T>} */
async function ask(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @returns {Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  const thisRound = ++round;
  const [problems, place] = [`${input("problems").checked}`, chosen];
  const [row, column, offset] = [`${offsets.row ?? 0}`, `${offsets.column ?? 0}`, `${offsets.actor ?? 0}`];
  const [object, cluster, name] = [input("object").value.trim(), input("cluster").value.trim(), input("actor").value.trim()];
  try {
    /** @type {[import("./grid.js").Grid, import("./actors.js").Actors, import("./grid.js").Cell | null]} */
    const [grid, actors, cell] = await Promise.all([
      ask("page/grid", { object, cluster, problems, row, column }),
      ask("actors", { name, problems, offset, limit: `${ACTORS_TO_A_PAGE}` }),
      place && ask("page/cell", place),
    ]);
    if (thisRound !== round) return;
    showGrid(grid, place);
    showCell(place, cell);
    showActors(actors);
    document.body.className = "";
    show("notice", "Live");
  } catch (error) {
    if (thisRound !== round) return;
    document.body.className = "stale";
    const isAnswer = error instanceof Error && error.name === "Error";
    show("notice", `Not live: ${isAnswer ? error.message : "the operator does not answer; check the port-forward"}`);
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

document.addEventListener("input", () => {
  offsets = {};
  refresh();
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { axis, to, object, cluster } = target.dataset;
  if (axis) offsets[axis] = Number(to);
  if (object && cluster) chosen = { object, cluster };
  refresh();
});

refresh();
