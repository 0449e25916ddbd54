// How frames are coloured and figures are worded.

/** @import { Profile, Shades } from "./data.js" */
/** @import { Branch } from "./trees.js" */

const UNCHANGED = [222, 224, 228];
const GREW = [240, 88, 76];
const SHRANK = [84, 140, 236];

/**
 * @param {number[]} from
 * @param {number[]} to
 * @param {number} amount From 0 to 1.
 */
export function blend(from, to, amount) {
  return `rgb(${from.map((part, i) => Math.round(part + (to[i] - part) * amount)).join()})`;
}

/** @param {number} nanoseconds */
export function timeText(nanoseconds) {
  /** @type {[number, string][]} */
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [size, name] = units.find(([size]) => nanoseconds >= size) ?? [1, "ns"];
  const value = nanoseconds / size;
  return `${value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 })} ${name}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function shareText(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

export class Looks {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    /** Whether weights are the earlier side of a differential profile. */
    this.baseline = false;
  }

  /**
   * @param {number} frame
   * @param {boolean} blocked
   */
  frameColour(frame, blocked = this.profile.offCpu || this.profile.frames[frame][0] === this.profile.blockedLeaf) {
    const [name, kind] = this.profile.frames[frame];
    const [kindName, shades] = this.profile.kinds[kind];
    const keepsColour = kindName === "waker" || (kindName === "label" && name !== this.profile.blockedLeaf);
    let hash = 0x811c9dc5;
    for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 0x01000193);
    const [dark, light] = blocked && !keepsColour ? this.profile.blockedShades : shades;
    return blend(dark, light, ((hash >> 8) & 255) / 255);
  }

  /** @param {Branch} branch */
  branchColour({ frame, weight, other }) {
    if (!this.profile.differential) return this.frameColour(frame);
    const change = this.change(weight, other) / Math.max(weight, other);
    return blend(UNCHANGED, change > 0 ? GREW : SHRANK, Math.abs(change));
  }

  /**
   * The share of a branch that is drawn blue, in a profile of running and blocked time.
   * @param {Branch} branch
   */
  blockedShare({ weight, other }) {
    return this.profile.differential ? 0 : other / weight;
  }

  /** @returns {[string, string][]} Each colour in use, and what it means. */
  legend() {
    const { differential, offCpu, frames, kinds, blockedLeaf, blockedShades } = this.profile;
    /** @type {(name: string, shades: Shades) => [string, string]} */
    const entry = (name, [dark, light]) => [blend(dark, light, 0.4), name];
    if (differential) return [entry("grew", [GREW, GREW]), entry("shrank", [SHRANK, SHRANK])];
    const used = new Set(frames.map(([, kind]) => kind));
    const shown = kinds.filter(([name], kind) => used.has(kind) && (offCpu ? name === "waker" : name !== "label"));
    if (offCpu || frames.some(([name]) => name === blockedLeaf)) shown.push(["off-CPU", blockedShades]);
    return shown.map(([name, shades]) => entry(name, shades));
  }

  /**
   * @param {number} weight
   * @param {number} other
   */
  change(weight, other) {
    return this.baseline ? other - weight : weight - other;
  }

  /**
   * A weight, with its unit if it is a time or a size.
   * @param {number} weight
   */
  figure(weight) {
    const { unit } = this.profile;
    if (weight === 0) return "0";
    if (unit === "nanoseconds") return timeText(weight);
    if (unit === "microseconds") return timeText(weight * 1e3);
    const notation = weight < 1e7 ? "standard" : "compact";
    const digits = weight < 1e7 ? 0 : 1;
    return weight.toLocaleString("en", { notation, maximumFractionDigits: digits }) + (unit === "bytes" ? " B" : "");
  }

  /** @param {number} change */
  signedFigure(change) {
    return change === 0 ? "0" : (change > 0 ? "+" : "−") + this.figure(Math.abs(change));
  }

  /** @param {number} weight */
  amount(weight) {
    const figure = this.figure(weight);
    return this.profile.unit === "samples" ? `${figure} sample${figure === "1" ? "" : "s"}` : figure;
  }

  /**
   * @param {Branch} branch
   * @param {number} whole
   */
  describe({ frame, weight, other }, whole) {
    const [name, , module] = this.profile.frames[frame];
    const lines = [name, `${this.amount(weight)} · ${shareText(weight, whole)} of all`];
    if (this.profile.differential) {
      const [before, after] = this.baseline ? [weight, other] : [other, weight];
      lines.push(`${this.figure(before)} before, ${this.figure(after)} after: ${this.signedFigure(after - before)}`);
    } else if (other > 0) {
      lines.push(`${shareText(other, weight)} of that off-CPU`);
    }
    return module ? [...lines, module] : lines;
  }
}
