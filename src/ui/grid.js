// The objects × clusters grid, one cell in detail, and the members.

import { node, show, showPager, table } from "./dom.js";

/**
 * @typedef {{status: string, reason: string, message: string}} Readiness
 * @typedef {{nodes: number, allocatable?: Record<string, string>, requested?: Record<string, string>}} Capacity
 * @typedef {{name: string, ready: Readiness, version: string | null, capacity: Capacity | null}} Column
 * @typedef {{name: string, ready: Readiness, pin: string | null, summary: {available: number, selected: number},
 *   stages: {name: string, passed?: boolean, clusters: number, available: number}[],
 *   cells: (string | null)[], replicas: (number | null)[], differs: number[]}} Row
 * @typedef {{rows: import("./dom.js").Page<Row>, columns: import("./dom.js").Page<Column>}} Grid
 * @typedef {{kind: string, namespace?: string, name: string}} Resource
 * @typedef {{entry: {state: string, reason?: string, message?: string, revision?: string, replicas?: number} | null,
 *   rollout: string | null, nextStep: string | null, capped: boolean, failed: {reason: string, resource?: Resource, message: string}[],
 *   differences: {resource: Resource, path: string, hubValue?: string, memberValue?: string, manager?: string}[]}} Cell
 * @typedef {{object: string, cluster: string}} Place
 */

const ROWS = 50;
const COLUMNS = 40;

/** Each state has a sign as well as a colour. @type {Record<string, string>} */
const SIGNS = {
  Available: "✓",
  Differs: "≠",
  Applied: "↑",
  Pending: "…",
  Failed: "✕",
  Unreachable: "?",
  Removing: "−",
  Suspended: "‖",
  Unplaced: "·",
};

/** @param {Readiness} ready @returns {Element} */
const verdict = (ready) => node("span", { class: ready.status, title: ready.message }, ready.reason);

/** @param {Capacity | null} capacity @returns {string} */
function load(capacity) {
  if (!capacity) return "";
  const used = ["cpu", "memory"].map((name) => `${name} ${capacity.requested?.[name] ?? 0}/${capacity.allocatable?.[name] ?? 0}`);
  return [`${capacity.nodes} nodes`, ...used].join(", ");
}

/** @param {Resource} resource @returns {string} */
const named = ({ kind, namespace, name }) => `${kind} ${namespace ? `${namespace}/` : ""}${name}`;

/** @param {Row} row @param {Column[]} columns @param {Place | null} chosen @returns {Element} */
function gridRow(row, columns, chosen) {
  const cells = columns.map(({ name }, index) => {
    const stored = row.cells[index] ?? "Unplaced";
    const state = stored === "Available" && row.differs.includes(index) ? "Differs" : stored;
    const replicas = row.replicas[index] ?? null;
    const label = `${row.name} on ${name}: ${state}${replicas === null ? "" : `, ${replicas} replicas`}`;
    const attributes = {
      class: `cell ${state}`,
      title: label,
      "aria-label": label,
      "aria-pressed": `${chosen?.object === row.name && chosen.cluster === name}`,
      "data-object": row.name,
      "data-cluster": name,
    };
    const share = node("div", { class: "stages quiet", "aria-hidden": "true" }, `${replicas ?? ""}`);
    return node("td", { class: "slot" }, node("button", attributes, SIGNS[state] ?? "?"), share);
  });
  const pin = row.pin ? `pinned to ${row.pin} ` : "";
  const stages = row.stages.map((stage) => `${stage.name} ${stage.passed ? "✓" : `${stage.available}/${stage.clusters}`}`);
  return node(
    "tr",
    { class: row.ready.reason === "NotObserved" ? "NotObserved" : "" },
    node("th", { scope: "row" }, row.name.replace(/^FederatedObject\//, "").replace(/^ClusterFederatedObject/, "cfo")),
    node("td", {}, verdict(row.ready), node("div", { class: "stages quiet" }, pin + stages.join(" → "))),
    node("td", {}, `${row.summary.available}/${row.summary.selected}`),
    ...cells,
  );
}

/** @param {Grid} grid @param {Place | null} chosen @returns {void} */
export function showGrid({ rows, columns }, chosen) {
  showPager("row", rows, ROWS);
  showPager("column", columns, COLUMNS);
  const titles = ["Object", "Ready", "Available"].map((title) => node("th", { scope: "col" }, title));
  const clusters = columns.items.map(({ name, ready }) =>
    node("th", { scope: "col", class: "slot" }, node("span", ready.status === "True" ? {} : { class: "False" }, name)),
  );
  const head = node("thead", {}, node("tr", {}, ...titles, ...clusters));
  const body = node("tbody", {}, ...rows.items.map((row) => gridRow(row, columns.items, chosen)));
  show("grid", rows.items.length ? node("table", {}, head, body) : "No object to show.");
  const legend = Object.entries(SIGNS);
  show("legend", ...legend.map(([state, sign]) => node("span", {}, node("span", { class: `cell ${state}` }, sign), ` ${state}`)));

  const members = columns.items.map(({ name, ready, version, capacity }) => [name, verdict(ready), version ?? "", load(capacity), ready.message]);
  show("members", members.length ? table(["Member", "Ready", "Version", "Capacity", "Message"], members) : "No member to show.");
}

/** @param {Place | null} place @param {Cell | null} cell @returns {void} */
export function showCell(place, cell) {
  if (!place) return show("detail", node("p", { class: "quiet" }, "Choose a cell to see its reason and differences."));
  const parts = [node("h3", {}, `${place.object} on ${place.cluster}`)];
  /** @type {(...children: import("./dom.js").Child[]) => number} */
  const say = (...children) => parts.push(node("p", {}, ...children));
  if (!cell) say("The object is gone.");
  else if (!cell.entry) say("It is not placed there.");
  else {
    const { state, reason, message, revision, replicas } = cell.entry;
    say(node("strong", {}, state), revision ? `, last applied in full at revision ${revision}` : "");
    if (replicas !== undefined) say(`It is given ${replicas} replicas.`);
    if (reason && !cell.failed.length) say(node("strong", {}, reason), `: ${message ?? ""}`);
    for (const { reason, resource, message } of cell.failed) {
      say(node("strong", { class: "False" }, reason), `: ${resource ? `${named(resource)}: ` : ""}${message}`);
    }
    const differences = cell.differences.map(({ resource, path, hubValue, memberValue, manager }) => [
      named(resource),
      ...[path, hubValue, memberValue].map((text) => node("code", {}, text ?? "(none)")),
      manager ?? "",
    ]);
    if (differences.length) parts.push(table(["Resource", "Path", "Hub", "Member", "Set by"], differences));
    if (cell.rollout) say(`Rollout: ${cell.rollout}`);
    if (cell.nextStep) say(`Next: ${cell.nextStep}.`);
    if (cell.capped) say("The status is capped. For all of it: ", node("code", {}, `fleetsync why ${place.object} --cluster ${place.cluster}`));
  }
  show("detail", ...parts);
}
