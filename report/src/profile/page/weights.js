// Sums over the samples that the filters let through. Each is one pass over flat arrays.

import { accumulate } from "./data.js";
/** @import { Profile } from "./data.js" */

/**
 * @typedef {[number, number]} SliceRange The first slice and the last.
 *
 * @typedef {object} Filter
 * @property {boolean[]} threads
 * @property {SliceRange | null} range
 * @property {boolean} baseline Measure a differential profile by its earlier side.
 *
 * @typedef {object} Sums By stack.
 * @property {Float64Array} own Of the samples that end there.
 * @property {Float64Array} total Of the samples that pass through.
 *
 * @typedef {object} Weights
 * @property {Sums} shown
 * @property {Sums | null} other What colours are worked out from: the other side of a
 *   differential profile, or the blocked part of one that also has running time.
 */

/**
 * Tells blocked samples from running ones, if the profile has both.
 * @param {Profile} profile
 * @returns {((sample: number) => boolean) | null}
 */
function blockedTest({ frames, stacks, samples, blockedLeaf }) {
  const leaf = frames.findIndex(([name]) => name === blockedLeaf);
  return leaf < 0 ? null : (sample) => stacks.frame[samples.stack[sample]] === leaf;
}

/**
 * @param {Profile} profile
 * @param {SliceRange} range
 */
function weightsInRange({ samples, timeline }, [from, to]) {
  const weights = new Float64Array(samples.weight.length);
  const { first, more, sample, weight } = timeline;
  for (let i = 0; i < first.length && first[i] <= to; i++) {
    const overlap = Math.min(to, first[i] + more[i]) - Math.max(from, first[i]) + 1;
    if (overlap > 0) weights[sample[i]] += (weight[i] * overlap) / (more[i] + 1);
  }
  return weights;
}

/**
 * @param {Profile} profile
 * @param {Float64Array} weights By sample.
 * @param {boolean[]} threads
 * @returns {Sums}
 */
function sumByStack({ samples, stacks: { caller } }, weights, threads) {
  const own = new Float64Array(caller.length);
  for (let i = 0; i < weights.length; i++) {
    if (threads[samples.thread[i]]) own[samples.stack[i]] += weights[i];
  }
  const total = own.slice();
  for (let stack = caller.length - 1; stack > 0; stack--) total[caller[stack]] += total[stack];
  return { own, total };
}

/**
 * @param {Profile} profile
 * @param {Filter} filter
 * @returns {Weights}
 */
export function weigh(profile, { threads, range, baseline }) {
  const { samples } = profile;
  const weights = range ? weightsInRange(profile, range) : samples.weight;
  const shown = sumByStack(profile, weights, threads);
  if (profile.differential) {
    const before = sumByStack(profile, samples.baseline, threads);
    return baseline ? { shown: before, other: shown } : { shown, other: before };
  }
  const isBlocked = blockedTest(profile);
  if (!isBlocked) return { shown, other: null };
  const blocked = weights.map((weight, sample) => (isBlocked(sample) ? weight : 0));
  return { shown, other: sumByStack(profile, blocked, threads) };
}

/**
 * Where there is running time, blocked time is left out: the two together only count threads.
 * @param {Profile} profile
 * @param {boolean[]} threads
 */
export function sumBySlice(profile, threads) {
  const { first, more, sample, weight, slices } = profile.timeline;
  const isBlocked = blockedTest(profile);
  const steps = new Float64Array(slices + 1);
  for (let i = 0; i < first.length; i++) {
    if (!threads[profile.samples.thread[sample[i]]] || isBlocked?.(sample[i])) continue;
    const share = weight[i] / (more[i] + 1);
    steps[first[i]] += share;
    steps[first[i] + more[i] + 1] -= share;
  }
  return accumulate(steps).subarray(0, slices);
}

/**
 * A recursive function counts once for each sample.
 * @param {Profile} profile
 * @param {Sums} sums By stack.
 * @returns {Sums} By frame.
 */
export function sumByFunction({ frames, stacks: { frame, recursive } }, sums) {
  const own = new Float64Array(frames.length);
  const total = new Float64Array(frames.length);
  for (let stack = 1; stack < frame.length; stack++) {
    own[frame[stack]] += sums.own[stack];
    if (!recursive[stack]) total[frame[stack]] += sums.total[stack];
  }
  return { own, total };
}

/**
 * By frame, the weight of the samples in which it calls the function, and is called by it.
 * @param {Profile} profile
 * @param {Sums} sums
 * @param {number} selected
 */
export function sumNeighbours({ frames, stacks: { frame, caller, end } }, { total }, selected) {
  const tally = () => {
    const sums = new Float64Array(frames.length);
    const countedUpTo = new Uint32Array(frames.length);
    /** @type {(neighbour: number, stack: number) => void} */
    const add = (neighbour, stack) => {
      if (stack < countedUpTo[neighbour]) return;
      sums[neighbour] += total[stack];
      countedUpTo[neighbour] = end[stack];
    };
    return { sums, add };
  };
  const [callers, callees] = [tally(), tally()];
  for (let stack = 1; stack < frame.length; stack++) {
    if (caller[stack] === 0) continue;
    const outer = frame[caller[stack]];
    if (frame[stack] === selected) callers.add(outer, stack);
    if (outer === selected) callees.add(frame[stack], stack);
  }
  return { callers: callers.sums, callees: callees.sums };
}

/**
 * The weight of the samples that hold any of these frames.
 * @param {Profile} profile
 * @param {Sums} sums
 * @param {boolean[]} matches
 */
export function sumMatches({ stacks: { frame, end } }, { total }, matches) {
  let sum = 0;
  for (let stack = 1; stack < frame.length; ) {
    const isMatch = matches[frame[stack]];
    if (isMatch) sum += total[stack];
    stack = isMatch ? end[stack] : stack + 1;
  }
  return sum;
}
