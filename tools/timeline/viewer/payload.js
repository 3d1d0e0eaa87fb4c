// Reads what tools/timeline/html_data.c wrote. Columns are taken in the order that it put them.

/**
 * @typedef {{function: string, file: string, line: number, traits: number}} Frame
 * @typedef {{frames: Frame[], siteDepth: number}} Stack innermost first
 * @typedef {{name: string, brief: string, function: string}} Site
 * @typedef {{stack: Stack, site: Site, module: string, role: string, scope: string,
 *   stream: string}} Kind `module` is "" outside all modules
 * @typedef {ReturnType<typeof readDevice>} DeviceData
 * @typedef {{caveat: ?string, command: ?string, cutShort: boolean, devices: DeviceData[]}} Run
 * @typedef {{name: string, partial: boolean, runs: Run[]}} Payload
 */

/** uf_frame_trait. */
export const TRAIT = { python: 1, library: 2, pytorch: 4, wrapper: 8, gradientNode: 1 << 14 };

/** @param {Uint8Array} bytes @param {number} at */
function columnReader(bytes, at) {
  function varint() {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte >= 128)) return value;
    }
  }
  return () => {
    const column = new Float64Array(varint());
    for (let i = 0, value = 0; i < column.length; i++) {
      const odd = bytes[at] & 1;
      const zigzag = varint();
      column[i] = value += odd ? -(zigzag + 1) / 2 : zigzag / 2;
    }
    return column;
  };
}

/** @param {() => Float64Array} column */
function readRectangles(column) {
  const born = column();
  const freed = column();
  for (let i = 0; i < born.length; i++) freed[i] = freed[i] ? born[i] + freed[i] : Infinity;
  return { count: born.length, born, freed, address: column(), size: column() };
}

/** @param {Float64Array} numbers @param {Frame[]} frames */
function readStacks(numbers, frames) {
  /** @type {Stack[]} */
  const stacks = [];
  for (let at = 0; at < numbers.length; at += 2 + numbers[at]) {
    const ids = numbers.subarray(at + 2, at + 2 + numbers[at]);
    stacks.push({ siteDepth: numbers[at + 1], frames: Array.from(ids, (id) => frames[id]) });
  }
  return stacks;
}

/**
 * @param {any} words @param {() => Float64Array} column
 * @param {{names: string[], stacks: Stack[], sites: Site[], report: any}} run
 */
function readDevice(words, column, { names, stacks, sites, report }) {
  /**
   * @type {{index: number, name: string, title: string, text: string, capacity: ?number,
   *   pageSize: number, first: number, last: number, peakAt: number, omitted: string,
   *   placed: boolean,
   *   bucketWidth: number}}
   */
  const facts = words;
  /** @type {Kind[]} */
  const kinds = words.kinds.map(
    (/** @type {any[]} */ [stack, site, module, role, scope, stream]) => ({
      stack: stacks[stack],
      site: sites[site],
      module: module ? sites[module].name : "",
      role: names[role],
      scope: names[scope],
      stream,
    }),
  );
  return {
    ...facts,
    kinds,
    stacks,
    report: report.devices[facts.index], // as docs/reference/reports.md has it
    stepEnds: column(),
    stepNumbers: column(), // of the step that begins at the start, and after each end
    omissions: column(), // for each, the moment before it and its last
    ooms: column(),
    stitches: column(),
    stretches: { last: column(), kept: column().map((moment) => moment - 1) }, // -1: all are
    buckets: { most: column(), least: column(), reserved: column() },
    blocks: {
      ...readRectangles(column),
      id: column(),
      bornUs: column(),
      lifeUs: column(),
      padding: column(),
      kind: Int32Array.from(column()),
      freeStack: column(),
      spilled: column(),
      pieces: column(),
    },
    pieces: { address: column(), size: column() },
    ranges: { ...readRectangles(column), paged: column() },
  };
}

/** @param {Element} script */
async function unpack(script) {
  const text = atob(script.textContent || "");
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const inflate = new /** @type {any} */ (window).DecompressionStream("deflate");
  const source = /** @type {any} */ (new Blob([packed]).stream());
  return new Uint8Array(await new Response(source.pipeThrough(inflate)).arrayBuffer());
}

/** @param {Element} script @returns {Promise<import("ranks.js").Job>} */
export const readJob = async (script) => JSON.parse(new TextDecoder().decode(await unpack(script)));

/** @param {Element} script @returns {Promise<Payload>} */
export async function readPayload(script) {
  const bytes = await unpack(script);
  const split = bytes.indexOf(0);
  const words = JSON.parse(new TextDecoder().decode(bytes.subarray(0, split)));
  const column = columnReader(bytes, split + 1);
  const names = words.names.map((/** @type {?string} */ name) => name || "");
  const runs = words.runs.map((/** @type {any} */ run) => {
    const frames = run.frames.map((/** @type {number[]} */ [name, file, line, traits]) => ({
      function: names[name],
      file: names[file],
      line,
      traits,
    }));
    const tables = { ...run, names, stacks: readStacks(column(), frames) };
    const devices = run.devices.map((/** @type {any} */ each) => readDevice(each, column, tables));
    return {
      caveat: run.caveat,
      command: run.report.command,
      cutShort: run.report.cut_short,
      devices,
    };
  });
  return { name: words.name, partial: words.partial, runs };
}
