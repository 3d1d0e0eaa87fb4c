// Reads the payload, and redraws whatever a change of the view has outdated.

import { blockPanel } from "block.js";
import { connectControls, drawControls, offer } from "controls.js";
import { Device } from "device.js";
import { byId, fill, make } from "dom.js";
import { drawFlame } from "flame.js";
import { count } from "format.js";
import { chooseGroups } from "groups.js";
import { drawHolders } from "holders.js";
import { drawModules } from "modules.js";
import { Pane } from "pane.js";
import { readJob, readPayload } from "payload.js";
import { drawJob, showJob } from "ranks.js";
import { Travel } from "travel.js";
import { outcome, verdictPanel } from "verdict.js";
import { update, view, watchView } from "view.js";

/** @typedef {import("payload.js").Run} Run */

const NOTHING_HERE = "This input holds no memory and no events.";

/** @type {Map<string, string>} */
const drawnFrom = new Map();

/**
 * Whether a part was last drawn from other inputs.
 * @param {string} part @param {unknown[]} inputs
 */
function outdated(part, ...inputs) {
  const key = JSON.stringify(inputs);
  return drawnFrom.get(part) !== key && Boolean(drawnFrom.set(part, key));
}

/**
 * What the page leaves out.
 * @param {Run} run @param {Device} device @param {boolean} partial
 */
function summaryOf(run, { data, summarised }, partial) {
  const kept = data.stretches.kept.filter((moment) => moment >= 0).length;
  const whole = data.stretches.last.reduce(
    (sum, last, i, lasts) =>
      sum + (data.stretches.kept[i] < 0 ? last - (i ? lasts[i - 1] : data.first - 1) : 0),
    0,
  );
  return [
    summarised &&
      `This run of ${count(data.last - data.first)} events is summarised. Around the peak and ` +
        `each OOM (underlined in blue), all ${count(whole)} are here. Elsewhere the totals are ` +
        `the highest of every ${count(data.bucketWidth)} events, and the blocks are those at ` +
        `${count(kept)} local peaks, where the cursor lands. Make the page with --steps A:B ` +
        "for any part in full.",
    data.omitted &&
      `${data.omitted} Those parts are stippled, and show only their longer-lived blocks.`,
    partial && "Only the steps chosen with --steps are drawn. The verdict is on the whole run.",
    run.cutShort && "The recording was cut short, so the run may have gone on.",
    data.last === 0 && "This input has no events: it shows the memory at one moment.",
    data.last > 0 && data.report.truncated && "The run began before this history did.",
    data.report.steps_inferred && "The steps are inferred from how the allocations repeat.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Run[]} runs @param {number} index @param {boolean} partial */
function openDevice(runs, index, partial) {
  const devices = runs.flatMap((run) =>
    run.devices.filter((data) => data.index === index).map((data) => new Device(data)),
  );
  const travel = new Travel(devices);
  const panes = devices.map((device, i) => {
    const { title, text } = outcome(device);
    const remarks = [
      devices.length > 1 && `${title}. ${text.replace(/\.?$/, ".")}`,
      runs[i].caveat,
    ];
    return new Pane(device, i, remarks.filter(Boolean).join(" "), travel);
  });
  fill(byId("panes"), ...panes.map((pane) => pane.element));
  fill(byId("verdict"), ...verdictPanel(panes[0])).className = devices[0].failure
    ? "finding failed"
    : "finding";
  const summary = summaryOf(runs[0], devices[0], partial);
  fill(byId("summary"), summary).hidden = !summary;
  connectControls(panes);
  return panes;
}

/**
 * The one that ran out, or else the fullest.
 * @param {Run} run
 */
function chosenDevice({ devices }) {
  const rank = (/** @type {Run["devices"][0]} */ data) =>
    data.ooms.length || data.report.spill ? Infinity : data.report.peak_live;
  return (
    devices.find((data) => data.index === view.device) ||
    devices.reduce((best, data) => (rank(data) > rank(best) ? data : best))
  );
}

/** @param {Pane[]} panes @param {import("view.js").View} choices */
function draw(panes, choices) {
  const { device, theme, by, search, stream, role, site, module, run, block, frames } = choices;
  const looks = [device, theme, by, search, stream, role, site, module];
  const place = [device, panes[0].travel.cursor];
  if (outdated("groups", looks)) {
    const groups = chooseGroups(panes[0].device, choices);
    for (const pane of panes) pane.regroup(groups, choices);
    drawControls(choices, panes);
  }
  const active = panes[run] || panes[0];
  if (outdated("cursor", place)) for (const pane of panes) pane.findCursor();
  const top = Math.max(...panes.map((pane) => pane.top));
  const extent = Math.max(1, ...panes.map((pane) => pane.resample()));
  for (const pane of panes) pane.drawCharts(top, extent);
  if (outdated("pages", looks, place, run, block, frames, innerWidth)) {
    const reserved = Math.max(...panes.map((pane) => pane.device.ranges.total[pane.slot]));
    for (const pane of panes) pane.drawCursor(reserved);
    fill(byId("block"), ...(active.chosen < 0 ? [] : blockPanel(active, active.chosen)));
    byId("help").hidden = active.chosen >= 0;
  }
  if (outdated("holders", looks, place, run, view.sort, view.flip))
    drawHolders(active, active.matching);
  if (outdated("modules", looks, place, run)) drawModules(active, active.matching);
  if (outdated("flame", looks, place, run, frames)) drawFlame(active, active.matching);
}

/** @param {string} name */
function showName(name) {
  document.title = `${name} - unfrag timeline`;
  fill(byId("name"), name);
}

/**
 * Gives what redraws it.
 * @param {import("payload.js").Payload} payload
 */
function openPayload({ partial, runs }) {
  const { command, devices } = runs[0];
  fill(byId("command"), command).title = command || "";
  if (!devices.length) fill(byId("status"), NOTHING_HERE);
  byId("status").hidden = devices.length > 0;
  byId("app").hidden = !devices.length;
  offer(
    "device",
    devices.map((data) => [String(data.index), data.name + (data.ooms.length ? ": OOM" : "")]),
    2,
  );
  drawnFrom.clear();
  /** @type {Pane[]} */
  let panes = [];
  return (/** @type {string} */ theme) => {
    if (!devices.length) return;
    const { index, kinds } = chosenDevice(runs[0]);
    if (outdated("device", index)) panes = openDevice(runs, index, partial);
    const by = view.by || (kinds.some(({ role }) => role !== kinds[0].role) ? "role" : "site");
    draw(panes, { ...view, device: index, theme, by });
  };
}

/** @param {unknown} error */
function fail(error) {
  fill(byId("status"), make("b", {}, "This page could not be shown: "), String(error)).hidden =
    false;
  throw error;
}

/**
 * Gives what redraws it. Only the rank that is open is unpacked.
 * @param {import("ranks.js").Job} job
 */
function openJob(job) {
  showJob(job);
  if (!job.cards.length) fill(byId("status"), NOTHING_HERE);
  let wanted = -1;
  /** @type {?(theme: string) => void} */
  let redraw = null;
  return (/** @type {string} */ theme) => {
    const card = job.cards.find(({ rank }) => rank === view.rank) || job.cards[0];
    if (!card) return;
    if (outdated("ranks", card.rank, theme, innerWidth)) drawJob(job, card);
    if (card.rank === wanted) return redraw?.(theme);
    [wanted, redraw] = [card.rank, null];
    readPayload(byId(`payload-${card.rank}`))
      .then((payload) => {
        if (card.rank !== wanted) return;
        redraw = openPayload(payload);
        redraw(theme);
        byId("app").dataset.rank = String(card.rank);
        update({});
      })
      .catch(fail);
  };
}

async function start() {
  const input = await (byId("job") ? readJob(byId("job")) : readPayload(byId("payload")));
  showName(input.name);
  const redraw = "cards" in input ? openJob(input) : openPayload(input);
  const dark = matchMedia("(prefers-color-scheme: dark)");
  dark.onchange = () => update({});
  watchView(() => {
    const theme = view.theme || (dark.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    redraw(theme);
  });
}

start().catch(fail);
