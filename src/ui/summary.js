// How the fleet and the operator stand, in a few lines.

import { counted, link, node, seconds, show } from "./dom.js";

/** @typedef {import("./grid.js").Count} Count */

/** @param {Count[]} counts @param {string[]} concerns @returns {number} */
const total = (counts, concerns = ["bad", "doubtful", "busy", "good"]) =>
  counts.filter(({ concern }) => concerns.includes(concern)).reduce((sum, { count }) => sum + count, 0);

/** @param {string} noun @param {"object" | "cluster"} filter @param {Count[]} counts @returns {Element} */
function line(noun, filter, counts) {
  const reset = { object: "", cluster: "", problems: "", row: "0", column: "0" };
  const chips = counts.map(({ concern, word, count }) =>
    link({ ...reset, [filter]: word }, { class: `chip ${concern}` }, `${count.toLocaleString("en")} ${word}`),
  );
  return node("p", { class: "tools" }, node("strong", {}, counted(total(counts), noun)), ...chips);
}

/** @param {import("./actors.js").Actors} actors @returns {string[]} */
function warnings({ deafWatches, hubWatchAgeSeconds, totals }) {
  const deaf = deafWatches.map(
    (watch) => `The watch of ${watch} has been deaf for ${seconds(hubWatchAgeSeconds[watch] ?? 0)}, so edits go unseen and this page may be out of date.`,
  );
  const down = Object.values(totals).reduce((sum, { down }) => sum + down, 0);
  return [...deaf, ...(down ? [`${counted(down, "actor")} parked or restarting: see Actors, below.`] : [])];
}

/**
 * @param {import("./grid.js").Grid} grid
 * @param {import("./actors.js").Actors} actors
 * @returns {string} The headline.
 */
export function showSummary({ objects, members, restoring, listing }, actors) {
  const [all, alarms] = [[...objects, ...members], warnings(actors)];
  const [problems, busy] = [total(all, ["bad", "doubtful"]), total(all, ["busy"])];
  const [concern, headline] = restoring
    ? ["bad", "The hub is being restored. No object is worked on until `fleetsync restore finish`."]
    : listing
      ? ["busy", "The operator is still reading the hub."]
      : problems
        ? [total(all, ["bad"]) ? "bad" : "doubtful", counted(problems, "problem")]
        : alarms.length
          ? ["bad", "The operator has a problem."]
          : busy
            ? ["busy", `${busy} not ready yet`]
            : ["good", all.length ? "The fleet is healthy." : "The fleet is empty."];
  /** @type {(field: "behind" | "queued") => number} */
  const sum = (field) => Object.values(actors.totals).reduce((sum, kind) => sum + kind[field], 0);
  const backlog = sum("queued") ? `${counted(sum("queued"), "object")} queued on members` : `${counted(sum("behind"), "actor")} with a backlog`;
  const pace = sum("behind")
    ? node("span", { class: "doubtful" }, `The operator is behind: ${backlog}.`)
    : node("span", { class: "quiet" }, "The operator is keeping up.");
  show(
    "summary",
    node("h2", { class: `${concern} present` }, headline),
    ...alarms.map((alarm) => node("p", { class: "bad present" }, alarm)),
    ...(restoring ? [] : [line("object", "object", objects)]),
    line("member", "cluster", members),
    node("p", { id: "pace", class: "present" }, pace),
  );
  return headline;
}
