// The supervision tree, and plots of its mailboxes since the page was opened.

import { counted, node, seconds, show, showPager, table } from "./dom.js";

/**
 * @typedef {{depth: number, waitSeconds: number, queued: number, handled: number}} Mailbox
 * @typedef {Mailbox & {kind: string, name: string, state: string, restarts: number, lastError: string | null,
 *   lastErrorSeconds: number | null, nextRetrySeconds: number | null}} Actor
 * @typedef {{supervisor: Actor, hubWatchAgeSeconds: Record<string, number>, deafWatches: string[],
 *   totals: Record<string, Mailbox & {actors: number, behind: number, down: number}>, children: import("./dom.js").Page<Actor>}} Actors
 * @typedef {Mailbox & {at: number, rate: number}} Sample
 */

export const ACTORS_TO_A_PAGE = 50;
const SAMPLES = 60;

/** Holds only what is on the page. @type {Map<string, Sample[]>} */
let history = new Map();

/** @param {number[]} values @param {number} width @param {number} height @returns {Element} */
function plot(values, width, height) {
  // One message in passing is not a peak.
  const top = Math.max(10, ...values);
  const points = values.map((value, index) => {
    const x = width - ((values.length - 1 - index) * width) / (SAMPLES - 1);
    return `${x.toFixed(1)},${(height - 2 - (value / top) * (height - 4)).toFixed(1)}`;
  });
  const frame = { width: `${width}`, height: `${height}`, role: "img", "aria-label": `peak ${Math.max(...values)}` };
  return node("svg", frame, node("polyline", { points: points.join(" ") }));
}

/** A time that counts from now is hidden once the page is stale. @param {string} text @returns {Element} */
const whileLive = (text) => node("span", { class: "present" }, text);

/** @param {Actors} actors @returns {void} */
export function showActors({ supervisor, hubWatchAgeSeconds, totals, children }) {
  const earlier = history;
  history = new Map();
  /** @type {(key: string, mailbox: Mailbox) => Sample[]} */
  const record = (key, { depth, waitSeconds, queued, handled }) => {
    const [at, before] = [performance.now() / 1000, earlier.get(key) ?? []];
    const last = before.at(-1);
    const rate = last ? Math.round(Math.max(0, handled - last.handled) / (at - last.at)) : 0;
    const samples = [...before.slice(1 - SAMPLES), { at, depth, waitSeconds, queued, handled, rate }];
    history.set(key, samples);
    return samples;
  };

  const plots = Object.entries(totals).flatMap(([kind, total]) => {
    const samples = record(kind, total);
    /** @type {(what: string, values: number[]) => Element} */
    const figure = (what, values) => {
      const caption = node("figcaption", { class: "quiet" }, `${what}: ${values.at(-1)}, peak ${Math.max(...values)}`);
      return node("figure", {}, plot(values, 150, 36), caption);
    };
    const depth = figure("Depth", samples.map((sample) => sample.depth));
    const rate = figure("Messages/s", samples.map((sample) => sample.rate));
    const title = node("h3", {}, kind === "supervisor" ? "Supervisor" : counted(total.actors, `${kind} actor`));
    const queued = kind === "cluster" ? [figure("Queued", samples.map((sample) => sample.queued))] : [];
    return node("div", {}, title, node("div", { class: "tools" }, depth, rate, ...queued));
  });
  show("plots", ...plots);
  const ages = Object.entries(hubWatchAgeSeconds).map(([watch, age]) => `${watch} ${seconds(age)} ago`);
  show("watches", whileLive(`Last heard from the hub: ${ages.join(", ")}`));

  const rows = [supervisor, ...children.items].map((actor, index) => {
    const name = actor.kind === "cluster" ? `MemberCluster/${actor.name}` : actor.name;
    const depths = record(`/${name}`, actor).map((sample) => sample.depth + sample.queued);
    return [
      `${index === 0 ? "" : index === children.items.length ? "└─ " : "├─ "}${name}`,
      node("span", { class: { Running: "good", Waiting: "busy" }[actor.state] ?? "bad" }, actor.state),
      plot(depths, 80, 18),
      `${actor.depth}`,
      seconds(actor.waitSeconds),
      actor.kind === "cluster" ? `${actor.queued}` : "",
      `${actor.restarts}`,
      actor.nextRetrySeconds === null ? "" : whileLive(seconds(actor.nextRetrySeconds)),
      actor.lastError === null ? "" : node("span", {}, whileLive(`${seconds(actor.lastErrorSeconds ?? 0)} ago: `), actor.lastError),
    ];
  });
  showPager("actor-pager", "child", children, ACTORS_TO_A_PAGE);
  show("actors", table(["Actor", "State", "Backlog", "Depth", "Wait", "Queued", "Restarts", "Retry", "Last error"], rows));
}
