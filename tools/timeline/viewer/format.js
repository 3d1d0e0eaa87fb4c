// Figures as text, in the same form as the reports. No locale changes them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @param {number} bytes */
export function size(bytes) {
  let unit = 0;
  for (; bytes >= 1023.5 && unit + 1 < UNITS.length; unit++) bytes /= 1024;
  const digits = unit === 0 ? 0 : unit >= 3 || bytes < 9.995 ? 2 : bytes < 99.95 ? 1 : 0;
  return `${bytes.toFixed(digits)} ${UNITS[unit]}`;
}

/**
 * For a scale: "32 GiB".
 * @param {number} bytes
 */
export const roundSize = (bytes) => (bytes ? size(bytes).replace(/\.0+ |(\.\d)0 /, "$1 ") : "0");

/** @param {number} number */
export const count = (number) => String(number).replace(/\B(?=(\d{3})+$)/g, ",");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export function share(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  if (percent > 0 && percent < 0.05) return "<0.1%";
  return `${percent.toFixed(percent > 0 && percent < 0.95 ? 1 : 0)}%`;
}

/** @param {number} microseconds */
export function duration(microseconds) {
  if (microseconds < 1e3) return `${microseconds} µs`;
  if (microseconds < 1e6) return `${(microseconds / 1e3).toFixed(1)} ms`;
  return `${(microseconds / 1e6).toFixed(2)} s`;
}

/** @param {number} address */
export const hex = (address) => `0x${address.toString(16)}`;

/** @param {string} path */
export const leaf = (path) => path.replace(/^.*[\\/]/, "");
