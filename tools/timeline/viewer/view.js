// All that the reader has chosen. It lives in the URL, so a link gives the same picture.

const DEFAULTS = {
  rank: -1, // -1 throughout: whatever suits the input
  device: -1,
  from: -1, // the moments in view
  to: -1,
  at: -1, // the cursor
  low: 0, // the part of the address map in view
  high: 1,
  by: "", // role, site or module
  search: "",
  stream: "",
  role: "",
  site: "",
  module: "", // a folded path, which takes in all below it
  run: 0, // of the chosen block
  block: 0, // its id
  sort: "bytes",
  flip: 0,
  frames: "", // or "all"
  theme: "",
};

/** @typedef {typeof DEFAULTS} View */

export const view = { ...DEFAULTS };
export const NO_FILTERS = { search: "", stream: "", role: "", site: "", module: "" };

/** What means nothing on another device or rank. */
export const OVERALL = { ...NO_FILTERS, device: -1, from: -1, to: -1, at: -1, block: 0 };

let draw = () => {};
let drawing = 0;
let saving = 0;

function load() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const [key, fallback] of Object.entries(DEFAULTS)) {
    const text = saved.get(key);
    const value = typeof fallback === "number" && text !== null ? Number(text) : text;
    const sound = typeof value === "string" || Number.isFinite(value);
    Object.assign(view, { [key]: sound ? value : fallback });
  }
}

function save() {
  if (location.protocol === "about:") return; // a notebook's frame has no URL to keep it in
  const changed = Object.entries(view)
    .filter(([key, value]) => value !== DEFAULTS[/** @type {keyof View} */ (key)])
    .map(([key, value]) => [key, String(typeof value === "number" ? +value.toFixed(6) : value)]);
  history.replaceState(null, "", `#${new URLSearchParams(changed)}`);
}

/** @param {Partial<View>} changes */
export function update(changes) {
  Object.assign(view, changes);
  cancelAnimationFrame(drawing);
  drawing = requestAnimationFrame(draw);
  clearTimeout(saving); // browsers limit how often the URL may change
  saving = window.setTimeout(save, 100);
}

/** @param {() => void} redraw called now, and once a frame after any change */
export function watchView(redraw) {
  draw = redraw;
  load();
  addEventListener("hashchange", () => {
    load();
    update({});
  });
  addEventListener("resize", () => update({}));
  redraw();
}
