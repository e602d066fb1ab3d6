// One object, one member, or one on the other.

import { byId, counted, link, node, show, table } from "./dom.js";
import { badge, load, shortName, sign } from "./grid.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {{kind: string, namespace?: string, name: string}} Resource
 * @typedef {import("./dom.js").Page<{object: string, cluster: string, state: string}>} Cells
 * @typedef {{phase: string, message: string, stages: (import("./grid.js").Stage & {cells: Cells})[]}} Rollout
 * @typedef {{verdict: import("./grid.js").Verdict, ready: import("./grid.js").Readiness, rollout: Rollout | null,
 *   approvals: {id: string, user: string, time: string}[], capped: boolean,
 *   failed: {reason: string, resource?: Resource, message: string, clusters: string[]}[],
 *   differences: {resource: Resource, path: string, hubValue?: string, memberValue?: string, manager?: string}[]}} ObjectDetail
 * @typedef {import("./grid.js").Column & {labels: Record<string, string>, taints: {key: string, effect: string}[]}} MemberDetail
 * @typedef {{state: string, reason?: string, message?: string, revision?: string, replicas?: number}} Entry
 * @typedef {{object: ObjectDetail | null, member: MemberDetail | null, entry: Entry | null, cell: string | null,
 *   rolloutFailure: string | null, nextStep: string | null, commands: string[], unwell: Cells | null}} Detail
 */

/** @param {Child[]} children @returns {Element} */
const say = (...children) => node("p", {}, ...children);

/** @param {string} title @param {Element[]} parts @returns {Element[]} */
const titled = (title, parts) => (parts.length ? [node("h3", {}, title), ...parts] : []);

/** @param {Resource} resource @returns {string} */
const named = ({ kind, namespace, name }) => `${kind} ${namespace ? `${namespace}/` : ""}${name}`;

/** @param {string} text @returns {Element} */
const command = (text) =>
  node("p", { class: "command" }, node("code", {}, text), node("button", { "data-copy": text, "data-key": text, "aria-label": `Copy ${text}` }, "Copy"));

/** @param {Cells} cells @param {"object" | "cluster"} by @returns {Element} */
function list({ items, matched }, by) {
  const entries = items.map(({ object, cluster, state }) => {
    const name = link({ open: object, on: cluster }, {}, by === "object" ? shortName(object) : cluster);
    return node("li", {}, sign(state), " ", name, node("span", { class: "quiet" }, ` ${state}`));
  });
  const more = matched > items.length ? [node("li", { class: "quiet" }, `and ${matched - items.length} more`)] : [];
  return node("ul", {}, ...entries, ...more);
}

/** @param {Rollout} rollout @param {string} said @returns {Element[]} */
function drawRollout({ phase, message, stages }, said) {
  const present = phase === "Complete" ? null : stages.find((stage) => !stage.passed);
  const boxes = stages.map((stage) => {
    const hasFailed = stage.cells.items.some(({ state }) => state === "Failed");
    const [concern, word] = hasFailed ? ["bad", "Failed"] : stage.passed ? ["good", "Passed"] : stage === present ? ["busy", phase] : ["quiet", "Later"];
    const title = say(node("strong", {}, stage.name === "*" ? "The rest" : stage.name), " ", node("span", { class: concern }, word));
    return node("li", { class: `stage ${concern}` }, title, list(stage.cells, "cluster"));
  });
  return [node("ol", { id: "stages" }, ...boxes), ...(said.includes(message) ? [] : [say(message)])];
}

/** @param {ObjectDetail} object @param {Detail} detail @param {string} cluster @returns {Element[]} */
function causes({ verdict, ready, failed }, { entry, cell, rolloutFailure }, cluster) {
  const failures = failed.map(({ reason, resource, message, clusters }) => {
    const where = cluster ? "" : ` (on ${clusters.join(", ")})`;
    return say(node("strong", { class: "bad" }, reason), `: ${resource ? `${named(resource)}: ` : ""}${message}${where}`);
  });
  if (!cluster) return [say(node("strong", {}, badge(verdict)), `: ${ready.message}`), ...failures];
  if (!entry) return [say("It is not placed there.")];
  const { state, reason, message, revision, replicas } = entry;
  return [
    say(node("strong", {}, cell ?? state), revision ? `, last applied in full at revision ${revision}` : ""),
    ...(rolloutFailure && !(message && rolloutFailure.includes(message)) ? [say(`The rollout failed here: ${rolloutFailure}`)] : []),
    ...(replicas === undefined ? [] : [say(`It is given ${counted(replicas, "replica")}.`)]),
    ...(reason && !failures.length ? [say(node("strong", {}, reason), `: ${message ?? ""}`)] : failures),
  ];
}

/** @param {ObjectDetail} object @param {string} cluster @returns {Element[]} */
function objectParts({ ready, rollout, differences, approvals, capped }, cluster) {
  const rows = differences.map(({ resource, path, hubValue, memberValue, manager }) => [
    named(resource),
    ...[path, hubValue, memberValue].map((text) => node("code", {}, text ?? "(none)")),
    manager ?? "",
  ]);
  return [
    ...titled("Rollout", rollout ? drawRollout(rollout, cluster ? "" : ready.message) : []),
    ...titled("Differences", rows.length ? [table(["Resource", "Path", "Hub", "Member", "Set by"], rows)] : []),
    ...titled("Approvals", approvals.map(({ id, user, time }) => say(`${id} by ${user} at ${time}`))),
    ...(capped ? [say("The status has left some things out. `fleetsync why` shows them all.")] : []),
  ];
}

/** @param {MemberDetail} member @returns {Element[]} */
function memberParts({ verdict, ready, state, version, capacity, labels, taints }) {
  const facts = {
    State: state,
    Version: version,
    Capacity: load(capacity),
    Labels: Object.entries(labels).map((label) => label.join("=")).join(", "),
    Taints: taints.map(({ key, effect }) => `${key}:${effect}`).join(", "),
  };
  const known = Object.entries(facts).filter(([, value]) => value && value !== verdict.word);
  const standing = say(node("strong", {}, badge(verdict)), verdict.word === ready.reason ? `: ${ready.message}` : "");
  return [standing, ...known.map(([name, value]) => say(node("span", { class: "quiet" }, `${name}: `), value ?? ""))];
}

/** @param {import("./address.js").View} view @param {Detail | null} detail @returns {void} */
export function showDetail({ open, on }, detail) {
  byId("detail").hidden = !open && !on;
  const title = open && on ? [link({ open, on: "" }, {}, shortName(open)), " on ", link({ open: "", on }, {}, on)] : [shortName(open) || on];
  const head = node("div", { class: "tools" }, node("h2", {}, ...title), link({ open: "", on: "" }, { id: "close", class: "" }, "Close"));
  if (!detail) return show("detail", head, say("It is not on the hub."));
  const { object, member, nextStep, commands, unwell } = detail;
  const isDrawn = object?.rollout && object.rollout.phase !== "Complete";
  show(
    "detail",
    head,
    ...(object ? causes(object, detail, on) : member ? memberParts(member) : []),
    ...(nextStep ? [say(`Next: ${nextStep}.`)] : []),
    ...commands.map(command),
    ...(object ? objectParts(object, on) : []),
    ...titled("Not well", unwell?.matched && !isDrawn ? [list(unwell, object ? "cluster" : "object")] : []),
  );
}
