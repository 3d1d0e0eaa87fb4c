// The report's verdict, with each finding as a link to its moment.

import { facts, faint, link, make } from "dom.js";
import { count, counted, share, size } from "format.js";
import { layoutAt, pinsBySite } from "layout.js";
import { NO_FILTERS, update } from "view.js";

/**
 * @typedef {import("pane.js").Pane} Pane
 * @typedef {[string, ...import("dom.js").Child[]] | false} Finding
 */

/** @type {Record<string, string>} */
const WORDS = {
  fragmentation: "fragmentation",
  too_large: "the job is too large",
  single_request: "one request is too large",
  other_process: "another process holds the memory",
  leak: "a leak",
  cannot_tell: "cannot tell why",
};

/** @type {Record<string, string>} */
const OUTCOMES = {
  fatal: "Out of memory",
  caught: "Out of memory, but it went on",
  spilled: "Spilled to host memory",
};

/** @param {Pane} pane @param {string} name */
function briefOf({ device }, name) {
  const kind = device.data.kinds.find(({ site }) => site.name === name);
  return kind ? kind.site.brief : name.replace(/^.*[\\/](?=[^\\/]+$)/, "");
}

/**
 * A link to a line's largest block at a moment, or to its worst pin.
 * @param {Pane} pane
 */
function siteLink(pane, /** @type {string} */ name, /** @type {number} */ moment, how = "holds") {
  const { device, travel } = pane;
  return link(
    briefOf(pane, name),
    () => {
      const slot = device.slotOf(moment);
      const own = device.liveAt(slot).filter((block) => device.kindOf(block).site.name === name);
      const pin =
        how === "pins" &&
        pinsBySite(device, layoutAt(device, slot)).find(({ site }) => site.name === name);
      const sizes = device.blocks.size;
      pane.choose(
        pin
          ? pin.worst.pin
          : own.reduce((best, block) => (sizes[best] > sizes[block] ? best : block), -1),
      );
      update({ ...NO_FILTERS, site: how === "pins" ? "" : name });
      if (how === "leaks") {
        update({ by: "site" });
        travel.showAll();
      }
      if (how === "pins") travel.jump(device.moments[slot]);
      else travel.moveTo(device.moments[slot]);
    },
    name,
  );
}

/** @param {Pane} pane @param {any} failure @param {number} moment @returns {Finding} */
function failureFinding(pane, failure, moment) {
  const ooms = pane.device.data.ooms.length;
  const { free } = failure.breakdown;
  const which = ooms > 1 ? `The last of ${count(ooms)} OOMs` : "The OOM";
  const where = failure.step ? `${which} in step ${count(failure.step)}` : which;
  return [
    "Failed",
    link(where, () => pane.travel.jump(moment)),
    `: ${size(failure.request)} for ${briefOf(pane, failure.site)}` +
      (failure.scope ? ` in ${failure.scope}` : "") +
      `, with ${size(failure.live)} live` +
      (failure.reserved === null ? "" : ` of ${size(failure.reserved)} reserved`),
    failure.verdict === "fragmentation" &&
      free >= failure.request &&
      !pane.device.data.pageSize &&
      `. The ${size(free)} left is too little for a new segment.`,
  ];
}

/** @param {Pane} pane @param {any} scene @param {number} moment @returns {Finding[]} */
function sceneFindings(pane, scene, moment) {
  const { gaps, holders, modules } = scene;
  /** @param {any[]} rows @param {(row: any) => Node} name */
  const twoLargest = (rows, name) =>
    rows
      .slice(0, 2)
      .flatMap((row, i) => [
        i ? "; " : "",
        name(row),
        ` ${size(row.bytes)} of ${row.role} (${share(row.bytes, scene.live)})`,
      ]);
  /** @param {{module: string}} row */
  const moduleLink = ({ module }) =>
    link(module, () => {
      update({ ...NO_FILTERS, module });
      pane.travel.moveTo(moment);
    });
  const pin = gaps && gaps.bytes > scene.reserved / 50 && gaps.pins[0];
  return [
    Boolean(holders.length) && [
      "Held most",
      ...twoLargest(holders, ({ site }) => siteLink(pane, site, moment)),
    ],
    Boolean(modules.length) && ["Modules", ...twoLargest(modules, moduleLink)],
    Boolean(pin) && [
      "Gaps",
      `${size(gaps.bytes)} in ${counted(gaps.count, "gap")}, the largest ${size(gaps.largest)}; `,
      siteLink(pane, pin.site, moment, "pins"),
      ` pins ${size(pin.gap_bytes)} with ${size(pin.bytes)}`,
      scene.breakdown.cached > 0 && `; ${size(scene.breakdown.cached)} could be given back`,
    ],
  ];
}

/**
 * Fixes come by rising peak. Where the job fits as it is, the last change it least.
 * @param {any} failure
 */
const bestFixes = ({ verdict, fixes }) =>
  (verdict === "fragmentation" ? [...fixes].reverse() : fixes).slice(0, 2);

/** @param {any} fix @param {number} index @returns {Finding} */
const fixFinding = (fix, index) => [
  index ? "or" : "Fix",
  make("b", {}, fix.change),
  " ",
  faint(
    [
      fix.peak_live && `peak ${fix.exact ? "" : "about "}${size(fix.peak_live)}`,
      fix.cost !== "none" && fix.cost,
    ]
      .filter(Boolean)
      .join("; "),
  ),
  Boolean(fix.code) && fix.code !== fix.change && make("pre", {}, fix.code),
];

/**
 * One line on a run.
 * @param {import("device.js").Device} device
 */
export function outcome({ data: { report }, failure }) {
  if (failure)
    return {
      failure,
      title: `${OUTCOMES[failure.outcome]}: ${WORDS[failure.verdict]}`,
      text: `${failure.summary[0].toUpperCase()}${failure.summary.slice(1)} (${failure.basis})`,
    };
  const leaking = report.leaks.length ? ", but it leaks" : "";
  const reserved = report.peak_reserved === null ? "" : `, ${size(report.peak_reserved)} reserved`;
  return {
    failure,
    title: `No OOM${report.truncated ? " in this history" : ""}${leaking}`,
    text: `Peak ${size(report.peak_live)} live${reserved}`,
  };
}

/** @param {Pane} pane */
export function verdictPanel(pane) {
  const { ooms, peakAt, last, report, text: whole } = pane.device.data;
  const { failure, title, text } = outcome(pane.device);
  const isOom = failure && failure.outcome !== "spilled";
  const moment = isOom ? ooms[ooms.length - 1] : peakAt;
  const leaks = failure && failure.leaks.length ? failure.leaks : report.leaks;
  const findings = facts([
    Boolean(failure && failure.cause) && ["Cause", failure.cause.summary],
    Boolean(failure && failure.reason) && ["Why", failure.reason],
    isOom
      ? failureFinding(pane, failure, moment)
      : [
          "Peak",
          link(report.at.step ? `In step ${count(report.at.step)}` : "Go to it", () =>
            pane.travel.toPeak(),
          ),
          failure && `: ${size(failure.request)} for ${briefOf(pane, failure.site)}`,
        ],
    ...leaks
      .slice(0, 2)
      .map((/** @type {any} */ leak) => [
        "Leak",
        siteLink(pane, leak.site, failure ? moment : last, "leaks"),
        ` grows by ${size(leak.bytes_per_step)} a step, ${size(leak.bytes)} so far`,
      ]),
    ...sceneFindings(pane, report.at, moment),
    ...(failure ? bestFixes(failure).map(fixFinding) : []),
  ]);
  // With --steps, the report may speak of a moment that the page does not have.
  const live = pane.device.blocks.total[pane.device.slotOf(moment)];
  const isFirstPeak =
    live === report.at.live + (failure ? failure.request : 0) &&
    (pane.device.data.first === 0 || pane.device.stepAt(moment) === report.at.step);
  const here = isOom ? pane.device.ooms.includes(moment) : isFirstPeak;
  for (const button of findings.querySelectorAll("button")) button.disabled = !here;
  return [
    make("h2", {}, make("b", {}, `${title}.`), " ", make("span", {}, text)),
    findings,
    make("details", {}, make("summary", {}, "The whole report"), make("pre", {}, whole)),
  ];
}
