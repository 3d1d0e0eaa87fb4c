// The tree of modules that hold the live bytes at the cursor, with repeated layers folded.

import { byId, faint, fill, link, make } from "dom.js";
import { count, share, size } from "format.js";
import { update, view } from "view.js";

export const NO_MODULE = "made outside modules";

const MOST_CHILDREN = 12;
const WORTH_OPENING = 0.1; // of the bytes in modules

/**
 * `parts` has the bytes of each of the pane's groups. A branch is `broad` if it holds several of
 * the report's modules.
 * @typedef {{path: string, bytes: number, blocks: number, parts: number[], broad: boolean,
 *   children: Map<string, Branch>}} Branch
 */

/**
 * What the reader has opened or closed, by path.
 * @type {Map<string, boolean>}
 */
const toggled = new Map();

/**
 * The folded paths down to a scope: "layers", "layers.*", "layers.*.mlp".
 * @param {string} scope
 */
export function pathsTo(scope) {
  const folded = scope.replace(/(?<=^|[. ])\d+(?=$|[. ])/g, "*");
  return [...folded.matchAll(/(?<=.)(?:\.| \/ |$)/g)].map(({ index }) => folded.slice(0, index));
}

/** @param {string} path @returns {Branch} */
function sprout(path) {
  return { path, bytes: 0, blocks: 0, parts: [], broad: false, children: new Map() };
}

/** @param {import("pane.js").Pane} pane @param {number[]} blocks */
function grow({ device, groupOf }, blocks) {
  const [root, outside] = [sprout(""), sprout("")];
  /** @type {Branch[][]} */
  const ofKind = [];
  /** @param {import("payload.js").Kind} kind */
  function branchesOf({ scope, module }) {
    let branch = root;
    const below = pathsTo(scope).map((path) => {
      if (!branch.children.has(path)) branch.children.set(path, sprout(path));
      branch = /** @type {Branch} */ (branch.children.get(path));
      branch.broad = branch.broad || path.length < module.length;
      return branch;
    });
    return scope ? [root, ...below] : [outside];
  }
  for (const block of blocks) {
    const [kind, bytes] = [device.blocks.kind[block], device.blocks.size[block]];
    ofKind[kind] = ofKind[kind] || branchesOf(device.kindOf(block));
    for (const branch of ofKind[kind]) {
      branch.bytes += bytes;
      branch.blocks++;
      branch.parts[groupOf[block]] = (branch.parts[groupOf[block]] || 0) + bytes;
    }
  }
  return { root, outside };
}

/**
 * A branch whose one child has all its bytes shares a row with that.
 * @param {Branch} branch @returns {Branch}
 */
function joined(branch) {
  const [only] = branch.children.values();
  return only && only.blocks === branch.blocks ? joined(only) : branch;
}

/**
 * @param {import("pane.js").Pane} pane @param {Branch} branch @param {number} depth
 * @param {import("dom.js").Child[]} name
 */
function row(pane, { bytes, blocks, parts }, depth, ...name) {
  const live = pane.device.blocks.total[pane.slot];
  const bar = make("span", { className: "bar" });
  parts.forEach((part, group) => {
    const { label, color } = pane.groups[group];
    const piece = make("span", { title: `${label}: ${size(part)}` });
    Object.assign(piece.style, { width: `${(100 * part) / live}%`, background: color });
    bar.append(piece);
  });
  const heading = make("td", {}, make("span", {}, ...name));
  heading.style.paddingLeft = `${16 * depth}px`;
  const figure = make(
    "span",
    { title: `${count(bytes)} bytes` },
    `${size(bytes)} (${share(bytes, live)})`,
  );
  return make(
    "tr",
    {},
    heading,
    make("td", { className: "wide bars" }, bar),
    make("td", { className: "number" }, figure),
    make("td", { className: "number" }, count(blocks)),
  );
}

/** @param {import("pane.js").Pane} pane @param {number[]} blocks */
export function drawModules(pane, blocks) {
  byId("by-module").hidden = !pane.device.data.kinds.some((kind) => kind.scope);
  const { root, outside } = grow(pane, blocks);
  const noTwist = () => make("span", { className: "twist" });

  /** @param {Branch} branch @param {boolean} open */
  function twist({ path }, open) {
    const button = link(open ? "▾" : "▸", () => {
      toggled.set(path, !open);
      drawModules(pane, blocks);
      byId(button.id).focus();
    });
    button.setAttribute("aria-label", `${open ? "Close" : "Open"} ${path}`);
    return Object.assign(button, { id: `twist-${path}`, className: "link twist" });
  }

  /** @param {Branch} parent @param {number} depth @returns {HTMLElement[]} */
  function rowsBelow(parent, depth) {
    const children = [...parent.children.values()].map(joined).sort((a, b) => b.bytes - a.bytes);
    const rows = children.slice(0, MOST_CHILDREN).flatMap((branch) => {
      const { path, bytes, broad } = branch;
      const isLarge = broad && bytes >= WORTH_OPENING * root.bytes;
      const open = toggled.get(path) ?? (isLarge || path === view.module);
      const name = link(
        depth ? path.slice(parent.path.length).replace(/^(\.| \/ )/, "") : path,
        () => update({ module: view.module === path ? "" : path }),
        `Show only ${path}`,
      );
      const handle = branch.children.size ? twist(branch, open) : noTwist();
      const below = open ? rowsBelow(branch, depth + 1) : [];
      return [row(pane, branch, depth, handle, name), ...below];
    });
    const rest = sprout("");
    for (const child of children.slice(MOST_CHILDREN)) {
      rest.bytes += child.bytes;
      rest.blocks += child.blocks;
    }
    const more = faint(`${count(children.length - MOST_CHILDREN)} more`);
    return rest.blocks ? [...rows, row(pane, rest, depth, noTwist(), more)] : rows;
  }

  const rest = outside.blocks > 0 && row(pane, outside, 0, noTwist(), faint(NO_MODULE));
  const headings = [
    make("th", {}, "Module"),
    make("th", { className: "wide" }),
    ...["Live", "Blocks"].map((text) => make("th", { className: "number" }, text)),
  ];
  fill(
    byId("modules"),
    make("thead", {}, make("tr", {}, ...headings)),
    make("tbody", {}, ...rowsBelow(root, 0), rest),
  );
}
