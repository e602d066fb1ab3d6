// The address holds the whole view, so that it can be reloaded and shared, and Back works.

/** `open` and `on` are the object and the member whose detail is shown. */
const KEYS = /** @type {const} */ (["object", "cluster", "actor", "problems", "row", "column", "child", "open", "on"]);

/** @typedef {Record<typeof KEYS[number], string>} View */

/** @returns {View} */
export function currentView() {
  const query = new URLSearchParams(location.search);
  const view = /** @type {View} */ (Object.fromEntries(KEYS.map((key) => [key, query.get(key) ?? ""])));
  for (const key of /** @type {const} */ (["row", "column", "child"])) if (!/^\d{1,9}$/.test(view[key])) view[key] = "0";
  return view;
}

/**
 * Changes of the same `gesture` in a row, such as the letters of a word, make one step of the history.
 * @param {Partial<View>} change
 * @param {string | null} gesture
 * @returns {void}
 */
export function navigate(change, gesture = null) {
  const isDefault = (/** @type {[string, string]} */ [key, value]) => !value || (value === "0" && ["row", "column", "child"].includes(key));
  const query = new URLSearchParams(Object.entries({ ...currentView(), ...change }).filter((entry) => !isDefault(entry)));
  const address = query.size ? `?${query}` : "";
  if (address === location.search) return;
  const replaces = gesture === "correction" || (gesture !== null && history.state === gesture);
  history[replaces ? "replaceState" : "pushState"](gesture, "", location.pathname + address);
}
