// The toolbar, the legend and the keyboard.

import { byId, faint, fill, link, make, swatch } from "dom.js";
import { colouredBy } from "groups.js";
import { NO_FILTERS, OVERALL, update, view } from "view.js";

/** @typedef {import("pane.js").Pane} Pane @typedef {import("view.js").View} View */

/**
 * @param {string} id
 * @param {[string, string][]} options value and text
 * @param {number} fewest to be shown
 */
export function offer(id, options, fewest) {
  fill(byId(id), ...options.map(([value, text]) => make("option", { value }, text))).hidden =
    options.length < fewest;
}

function toggleTheme() {
  update({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
}

/**
 * Goes through the blocks at the cursor by falling size.
 * @param {Pane} pane @param {number} by
 */
function chooseNext(pane, by) {
  const sizes = pane.device.blocks.size;
  const blocks = pane.matching.sort((a, b) => sizes[b] - sizes[a]);
  const next = Math.max(0, blocks.indexOf(pane.chosen) + by);
  if (next < blocks.length) pane.choose(blocks[next]);
}

/** @param {Pane[]} panes @param {KeyboardEvent} event @returns {Record<string, () => void>} */
function keyActions(panes, event) {
  const pane = panes[view.run] || panes[0];
  const { travel, samples } = pane;
  const inView = samples.slot.filter((slot) => slot >= 0);
  const stride = event.shiftKey ? Math.ceil((inView[inView.length - 1] - inView[0]) / 50) || 1 : 1;
  return {
    ArrowLeft: () => travel.nudge(-stride),
    ArrowRight: () => travel.nudge(stride),
    a: () => travel.pan(-0.2),
    d: () => travel.pan(0.2),
    "+": () => travel.zoom(0.5),
    "=": () => travel.zoom(0.5),
    "-": () => travel.zoom(2),
    0: () => travel.showAll(),
    ">": () => travel.zoomAddresses(0.5, 0.5),
    "<": () => travel.zoomAddresses(2, 0.5),
    "[": () => travel.stepBy(-1),
    "]": () => travel.stepBy(1),
    p: () => travel.toPeak(),
    o: () => travel.toNextOom(),
    j: () => chooseNext(pane, 1),
    k: () => chooseNext(pane, -1),
    s: () => byId("step").focus(),
    "/": () => byId("search").focus(),
    t: toggleTheme,
    Escape: () => update(view.block ? { block: 0 } : NO_FILTERS),
  };
}

/** @param {Pane[]} panes */
function connectKeys(panes) {
  document.onkeydown = (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    const typing = target.matches("input, select");
    if (typing && event.key === "Escape") target.blur();
    const action =
      !typing &&
      !event.ctrlKey &&
      !event.metaKey &&
      !(event.altKey && event.key.length > 1) &&
      keyActions(panes, event)[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  };
}

/** @param {Pane[]} panes of one device */
export function connectControls(panes) {
  const { travel, device } = panes[0];
  /** @param {"stream" | "role"} key */
  const values = (key) => [...new Set(device.data.kinds.map((kind) => kind[key]))].sort();
  offer(
    "stream",
    [
      ["", "All streams"],
      ...values("stream").map((each) => /** @type {[string, string]} */ ([each, `Stream ${each}`])),
    ],
    3,
  );
  offer(
    "role",
    [
      ["", "All roles"],
      ...values("role").map((each) => /** @type {[string, string]} */ ([each, each])),
    ],
    3,
  );
  for (const key of ["search", "by", "stream", "role"])
    byId(key).oninput = () => update({ [key]: byId(key).value });
  byId("device").oninput = () => update({ ...OVERALL, device: Number(byId("device").value) });
  byId("by-module-option").hidden = !device.data.kinds.some((kind) => kind.module);
  byId("clear").onclick = () => update(NO_FILTERS);
  byId("theme").onclick = toggleTheme;
  byId("peak").onclick = () => travel.toPeak();
  byId("oom").onclick = () => travel.toNextOom();
  byId("oom").hidden = !travel.ooms.length;
  byId("in").onclick = () => travel.zoom(0.5);
  byId("out").onclick = () => travel.zoom(2);
  byId("all").onclick = () => travel.showAll();
  const step = byId("step");
  const [first, last] = [
    device.stepAt(travel.first + 1),
    Math.max(...panes.map((pane) => pane.device.stepAt(travel.end - 1))),
  ];
  Object.assign(step, { hidden: !first, min: first, max: last, value: "" });
  step.onchange = () => step.reportValidity() && travel.toStep(Number(step.value));
  connectKeys(panes);
}

/** @param {View} choices @param {Pane[]} panes */
export function drawControls(choices, panes) {
  for (const key of /** @type {const} */ (["search", "by", "stream", "role", "device"])) {
    if (byId(key).value !== String(choices[key])) byId(key).value = String(choices[key]);
  }
  const { groups, groupOf, device } = panes[0];
  const only = device.data.kinds.find(({ site }) => site.name === choices.site);
  const chosen = only ? only.site.brief : choices.module;
  const clear = fill(byId("clear"), chosen ? `✕ Only ${chosen}` : "✕ Clear filters");
  clear.hidden = !(choices.search || choices.stream || choices.role || choices.site || chosen);
  const filter = colouredBy(choices);
  const entries = groups
    .filter((_, i) => groupOf.includes(i))
    .map(({ key, label, color }) =>
      make(
        "span",
        {},
        swatch(color),
        key
          ? link(
              label,
              () => update({ [filter]: view[filter] === key ? "" : key }),
              `Show only ${key}`,
            )
          : label,
      ),
    );
  fill(
    byId("legend"),
    ...entries,
    device.spilled && make("span", {}, swatch("var(--spill)"), "spilled to host memory"),
    make("span", {}, make("span", { className: "swatch gap" }), "reserved but not live"),
    faint("━ reserved"),
    panes.some((pane) => pane.device.data.stitches.length) && faint("╹ stitch"),
  );
}
