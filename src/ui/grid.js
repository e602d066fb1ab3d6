// The grid of objects × clusters, and the members.

import { counted, link, node, show, showPager, table } from "./dom.js";

/**
 * @typedef {{status: string, reason: string, message: string}} Readiness
 * @typedef {{concern: "bad" | "doubtful" | "busy" | "good", word: string}} Verdict
 * @typedef {{nodes: number, allocatable?: Record<string, string>, requested?: Record<string, string>}} Capacity
 * @typedef {{name: string, verdict: Verdict, ready: Readiness, state: string | null, version: string | null,
 *   capacity: Capacity | null}} Column
 * @typedef {{name: string, passed?: boolean, clusters: number, available: number}} Stage
 * @typedef {{name: string, verdict: Verdict, pin: string | null, summary: {available: number, selected: number},
 *   stages: Stage[], cells: (string | null)[], replicas: (number | null)[]}} Row
 * @typedef {Verdict & {count: number}} Count
 * @typedef {{objects: Count[], members: Count[], restoring: boolean, listing: boolean, rows: import("./dom.js").Page<Row>,
 *   columns: import("./dom.js").Page<Column>}} Grid
 * @typedef {import("./address.js").View} View
 */

export const ROWS = 50;
export const COLUMNS = 40;

/** Each state has a sign as well as a colour. @type {Record<string, string>} */
const SIGNS = {
  Available: "✓",
  Failed: "✕",
  Unreachable: "?",
  Differs: "≠",
  Waiting: "◷",
  Pending: "…",
  Applied: "↑",
  Removing: "−",
  Suspended: "‖",
  Unplaced: "·",
};

/** @param {string} state @returns {Element} */
export const sign = (state) => node("span", { class: `cell ${state}`, "aria-hidden": "true" }, SIGNS[state] ?? "?");

/** @param {Verdict} verdict @returns {Element} */
export const badge = ({ concern, word }) => node("span", { class: concern }, word);

/** @param {string} object @returns {string} */
export const shortName = (object) => object.replace(/^FederatedObject\//, "").replace(/^ClusterFederatedObject/, "cfo");

/** @param {Capacity | null} capacity @returns {string} */
export function load(capacity) {
  if (!capacity) return "";
  const used = ["cpu", "memory"].map((name) => `${name} ${capacity.requested?.[name] ?? 0}/${capacity.allocatable?.[name] ?? 0}`);
  return [counted(capacity.nodes, "node"), ...used].join(", ");
}

/** @type {(view: View, open: string, on: string, attributes: Record<string, string>, text: string) => Element} */
const opener = (view, open, on, attributes, text) =>
  link({ open, on }, { ...attributes, "aria-expanded": `${view.open === open && view.on === on}` }, text);

/** @param {Row} row @param {Column[]} columns @param {View} view @returns {Element} */
function gridRow(row, columns, view) {
  const cells = columns.map(({ name }, index) => {
    const [state, replicas] = [row.cells[index] ?? "Unplaced", row.replicas[index] ?? null];
    const label = `${shortName(row.name)} on ${name}: ${state}${replicas === null ? "" : `, ${counted(replicas, "replica")}`}`;
    const attributes = { class: `cell ${state}`, title: label, "aria-label": label, "data-object": row.name, "data-cluster": name };
    const share = node("div", { class: "quiet small", "aria-hidden": "true" }, `${replicas ?? ""}`);
    return node("td", {}, opener(view, row.name, name, attributes, SIGNS[state] ?? "?"), share);
  });
  const stages = row.stages.map((stage) => `${stage.name} ${stage.passed ? "✓" : `${stage.available}/${stage.clusters}`}`);
  const notes = [stages.join(" → ") || `${row.summary.available}/${row.summary.selected}`, row.pin && `pinned to ${row.pin}`];
  const standing = node("span", { class: "standing" }, badge(row.verdict), node("span", { class: "quiet" }, ` ${notes.filter(Boolean).join(", ")}`));
  const name = opener(view, row.name, "", { "data-object": row.name }, shortName(row.name));
  return node("tr", {}, node("th", { scope: "row" }, node("div", {}, name, standing)), ...cells, node("td", { class: "rest" }));
}

/** @param {Grid} grid @param {View} view @returns {void} */
export function showGrid({ rows, columns }, view) {
  showPager("row-pager", "row", rows, ROWS);
  showPager("column-pager", "column", columns, COLUMNS);
  const clusters = columns.items.map(({ name, verdict }) => {
    const isPlain = verdict.concern === "good";
    const attributes = { class: `link ${isPlain ? "" : verdict.concern}`, "data-cluster": name };
    return node("th", { scope: "col" }, opener(view, "", name, attributes, isPlain ? name : `${name}: ${verdict.word}`));
  });
  const head = node("thead", {}, node("tr", {}, node("th", { scope: "col" }, "Object"), ...clusters, node("td", { class: "rest" })));
  const body = node("tbody", {}, ...rows.items.map((row) => gridRow(row, columns.items, view)));
  const none = view.object ? "No object matches the filter." : view.problems ? "No object has a problem." : "There is no federated object yet.";
  show("grid", rows.items.length ? node("table", { role: "grid", "aria-label": "Objects on clusters" }, head, body) : none);
  show("legend", ...Object.keys(SIGNS).map((state) => node("span", {}, sign(state), ` ${state}`)));

  const members = columns.items.map(({ name, verdict, ready, state, version, capacity }) => [
    opener(view, "", name, {}, name),
    badge({ ...verdict, word: state && state !== verdict.word ? `${verdict.word}, ${state}` : verdict.word }),
    version ?? "",
    load(capacity),
    ready.status === "True" ? "" : ready.message,
  ]);
  const attributes = { role: "grid", "aria-label": "Members" };
  show("members", members.length ? table(["Member", "State", "Version", "Capacity", "Message"], members, attributes) : "No member to show.");
}
