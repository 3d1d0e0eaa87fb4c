// Which blocks match the search and the filters, and the colour of each.

import { color } from "dom.js";
import { NO_MODULE, pathsTo } from "modules.js";

/**
 * @typedef {import("device.js").Device} Device
 * @typedef {import("view.js").View} View
 * @typedef {{key: string, label: string, color: string}} Group
 */

// No orange, which means a gap or an alarm. Lint keeps these apart for colour-blind readers.
const PALETTE = ["#1f6fc4", "#6ec0f0", "#ec8e89", "#1ba441", "#e6c229", "#a62b4e", "#a9d5c1"];
const GREY = "#6e7681";
export const ROLES = new Map([
  ["other", GREY],
  ["parameters", PALETTE[0]],
  ["optimizer", PALETTE[1]],
  ["gradients", PALETTE[2]],
  ["kv_cache", PALETTE[6]],
  ["activations", PALETTE[3]],
  ["backward", PALETTE[5]],
  ["workspace", PALETTE[4]],
]);
const SIZE = /(?:^|\s)([<>]=?|=)?\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?b?)|(b))?(?=\s|$)/g;

/**
 * Words must all occur in a block's stack, scope or role. A size without a sign is met by whatever
 * rounds to it.
 * @param {string} search
 */
export function parseSearch(search) {
  let least = 0;
  let most = Infinity;
  const rest = search.toLowerCase().replace(SIZE, (all, sign, digits, prefix, tail, bytes) => {
    if (!sign && !prefix && !bytes) return all;
    const unit = prefix ? (tail === "b" ? 1000 : 1024) ** (1 + "kmgt".indexOf(prefix)) : 1;
    const value = Number(digits) * unit;
    const slack = /[<>]/.test(sign) ? 0 : unit / 2 / 10 ** (digits.split(".")[1] || "").length;
    if (!/</.test(sign)) least = Math.max(least, value - slack + Number(sign === ">"));
    if (!/>/.test(sign)) most = Math.min(most, value + slack - Number(sign === "<"));
    return " ";
  });
  return { least, most, words: rest.split(/\s+/).filter(Boolean) };
}

/** @param {Device} device @param {View} view @param {string[]} words */
function matchingKinds(device, view, words) {
  const tests = words.map((word) => {
    /** @type {Map<import("payload.js").Frame, boolean>} */
    const known = new Map();
    /** @param {import("payload.js").Frame} frame */
    const inFrame = (frame) => {
      if (!known.has(frame)) {
        known.set(
          frame,
          `${frame.function} ${frame.file}:${frame.line}`.toLowerCase().includes(word),
        );
      }
      return known.get(frame);
    };
    return (/** @type {import("payload.js").Kind} */ kind) =>
      `${kind.site.name} ${kind.scope} ${kind.role}`.toLowerCase().includes(word) ||
      kind.stack.frames.some(inFrame);
  });
  return device.data.kinds.map(
    (kind) =>
      (!view.role || kind.role === view.role) &&
      (!view.stream || kind.stream === view.stream) &&
      (!view.site || kind.site.name === view.site) &&
      (!view.module || pathsTo(kind.scope).includes(view.module)) &&
      tests.every((test) => test(kind)),
  );
}

/** @param {View} view */
export const colouredBy = ({ by }) => (by === "site" || by === "module" ? by : "role");

/** @param {import("payload.js").Kind} kind @param {View} view */
const keyOf = ({ site, module, role }, view) =>
  ({ site: site.name, module, role }[colouredBy(view)]);

/** @param {Device} device @returns {Group[]} */
function roleGroups(device) {
  const present = new Set(device.data.kinds.map((kind) => kind.role));
  const known = [...ROLES].filter(([role]) => present.has(role));
  const spare = PALETTE.filter((each) => !known.some(([, taken]) => taken === each));
  const own = [...present].filter((role) => !ROLES.has(role)).slice(0, spare.length);
  return [...known, ...own.map((role, i) => [role, spare[i]])].map(([role, shade]) => ({
    key: role,
    label: role,
    color: shade,
  }));
}

/**
 * The lines or modules that hold most at the peak and the OOM, the longest-lived lowest.
 * @param {Device} device @param {View} view
 */
function largestGroups(device, view) {
  const { size, born, freed } = device.blocks;
  /** @type {Map<string, {label: string, bytes: number, area: number}>} */
  const totals = new Map();
  for (const moment of [device.data.peakAt, device.focus]) {
    for (const block of device.liveAt(device.slotOf(moment))) {
      const kind = device.kindOf(block);
      const key = keyOf(kind, view);
      const label = view.by === "site" ? kind.site.brief : key || NO_MODULE;
      const total = totals.get(key) || { label, bytes: 0, area: 0 };
      total.bytes += size[block];
      total.area += size[block] * (Math.min(freed[block], device.data.last + 1) - born[block]);
      totals.set(key, total);
    }
  }
  return [...totals]
    .sort(([, a], [, b]) => b.bytes - a.bytes)
    .slice(0, PALETTE.length)
    .sort(([, a], [, b]) => b.area / b.bytes - a.area / a.bytes)
    .map(([key, { label }], i) => ({ key, label, color: PALETTE[i] }));
}

/**
 * The groups from the bottom of the stack. The last two are what has no colour of its own, and what
 * does not match.
 * @param {Device} device @param {View} view @returns {Group[]}
 */
export function chooseGroups(device, view) {
  const by = colouredBy(view);
  const rest = { site: "other lines", module: "other modules", role: "other tags" }[by];
  return [
    ...(by === "role" ? roleGroups(device) : largestGroups(device, view)),
    { key: "", label: rest, color: GREY },
    { key: "", label: "not matching", color: color("muted") },
  ];
}

/**
 * Each block's index in `groups`.
 * @param {Device} device @param {View} view @param {Group[]} groups
 */
export function assignGroups(device, view, groups) {
  const { least, most, words } = parseSearch(view.search);
  const unmatched = groups.length - 1;
  const matches = matchingKinds(device, view, words);
  const ofKind = device.data.kinds.map((kind, i) => {
    const key = keyOf(kind, view);
    const index = groups.findIndex((group) => group.key === key);
    return !matches[i] ? unmatched : index < 0 ? unmatched - 1 : index;
  });
  const { count, kind, size } = device.blocks;
  const ofBlock = new Uint8Array(count);
  for (let i = 0; i < count; i++) {
    ofBlock[i] = size[i] >= least && size[i] <= most ? ofKind[kind[i]] : unmatched;
  }
  return ofBlock;
}
