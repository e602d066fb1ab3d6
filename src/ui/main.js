// Keeps the page in step with the operator and with the address.

import { ACTORS_TO_A_PAGE, showActors } from "./actors.js";
import { currentView, navigate } from "./address.js";
import { showDetail } from "./detail.js";
import { byId, seconds, show } from "./dom.js";
import { COLUMNS, ROWS, showGrid } from "./grid.js";
import { focusInGrid, keepingFocus } from "./keyboard.js";
import { showSummary } from "./summary.js";

const REFRESH_MS = 2000;
/** Data that is older than this is not live, even while an answer may still come. */
const FRESH_MS = 6000;
const PATIENCE_MS = 30000;
const FILTERS = /** @type {const} */ (["object", "cluster", "actor"]);

let round = 0;
let timer = 0;
/** @type {number | null} */
let heardAt = null;
/** Why the last round has failed. */
let trouble = "";

/** @param {string} id @returns {HTMLInputElement} */
const input = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @template T @param {string} path @param {Record<string, string>} query @returns {Promise<T>} */
async function ask(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @returns {void} */
function showLiveness() {
  const age = heardAt === null ? null : Date.now() - heardAt;
  const why = trouble || (age !== null && age > FRESH_MS ? "the operator is slow to answer" : "");
  document.body.classList.toggle("stale", why !== "");
  show("liveness", why ? `Not live: ${why}.` : age === null ? "Loading" : "Live");
  show("age", why && age !== null ? `This is the fleet of ${seconds(Math.max(1, age / 1000))} ago.` : "");
  if (why) document.title = "Not live · fleetsync";
}

/**
 * Goes to the last page of a list that has shrunk.
 * @param {["row" | "column" | "child", import("./dom.js").Page<unknown>, number][]} pages
 * @returns {boolean}
 */
function leaveEmptyPages(pages) {
  const empty = pages.filter(([, { offset, items }]) => offset > 0 && !items.length);
  for (const [axis, { matched }, size] of empty) {
    navigate({ [axis]: `${Math.max(0, Math.ceil(matched / size) - 1) * size}` }, "correction");
  }
  return empty.length > 0;
}

/** @returns {Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  const [thisRound, view] = [++round, currentView()];
  const { object, cluster, actor, row, column, child, open, on } = view;
  const problems = `${view.problems !== ""}`;
  for (const id of FILTERS) if (input(id).value !== view[id]) input(id).value = view[id];
  input("problems").checked = view.problems !== "";
  if (!open && !on) showDetail(view, null);
  try {
    /** @type {[import("./grid.js").Grid, import("./actors.js").Actors, import("./detail.js").Detail | null]} */
    const [grid, actors, detail] = await Promise.all([
      ask("page/grid", { object, cluster, problems, row, column }),
      ask("actors", { name: actor, problems, offset: child, limit: `${ACTORS_TO_A_PAGE}` }),
      open || on ? ask("page/detail", { object: open, cluster: on }) : null,
    ]);
    if (thisRound !== round) return;
    if (leaveEmptyPages([["row", grid.rows, ROWS], ["column", grid.columns, COLUMNS], ["child", actors.children, ACTORS_TO_A_PAGE]])) {
      return refresh();
    }
    keepingFocus(() => {
      document.title = `${showSummary(grid, actors)} · fleetsync`;
      showGrid(grid, view);
      showDetail(view, detail);
      showActors(actors);
    });
    document.body.classList.toggle("unsure", actors.deafWatches.length > 0);
    [heardAt, trouble] = [Date.now(), ""];
  } catch (error) {
    if (thisRound !== round) return;
    const isAnswer = error instanceof Error && error.name === "Error";
    trouble = isAnswer ? error.message : "the operator does not answer; check the port-forward";
  }
  showLiveness();
  timer = setTimeout(refresh, REFRESH_MS);
}

/** @returns {void} */
function closeDetail() {
  const { open, on } = currentView();
  if (byId("detail").contains(document.activeElement)) focusInGrid(JSON.stringify({ open, on }));
  navigate({ open: "", on: "" });
  refresh();
}

/** The clipboard is closed to a page that is reached by plain HTTP from another machine. @type {(button: HTMLElement) => Promise<void>} */
async function copy(button) {
  getSelection()?.selectAllChildren(button.previousElementSibling ?? button);
  const copied = await navigator.clipboard?.writeText(button.dataset.copy ?? "").then(() => true, () => false);
  button.textContent = copied ? "Copied" : "Selected";
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  const isBox = target.type === "checkbox";
  navigate({ [target.id]: isBox ? (target.checked ? "1" : "") : target.value, row: "0", column: "0", child: "0" }, isBox ? null : target.id);
  refresh();
});

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.dataset.copy) copy(button);
  else if (button?.id === "close") closeDetail();
  else if (button?.dataset.change) {
    navigate(JSON.parse(button.dataset.change));
    // On a narrow screen the detail covers a part of the grid.
    refresh().then(() => document.activeElement?.closest("#grid td")?.scrollIntoView({ block: "nearest", inline: "nearest" }));
  }
});

document.addEventListener("keydown", ({ key }) => key === "Escape" && closeDetail());
addEventListener("popstate", refresh);
setInterval(showLiveness, 1000);
refresh();
