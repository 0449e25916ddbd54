// The two trees that the flame graph draws. Only the branches that are looked at get built.

/** @import { Profile } from "./data.js" */
/** @import { Weights } from "./weights.js" */

/**
 * @typedef {object} Branch
 * @property {number} frame
 * @property {number} weight
 * @property {number} other See {@link Weights}.
 * @property {number} offset The weight of its siblings to the left.
 * @property {(least: number) => Branch[]} children Those that weigh more than `least`.
 */

/**
 * The tree of callees, from the outermost frames.
 * @param {Profile} profile
 * @param {Weights} weights
 */
export function calleeTree({ stacks: { frame, end } }, { shown: { total }, other }) {
  /** @type {(stack: number, offset: number) => Branch} */
  const branch = (stack, offset) => ({
    frame: frame[stack],
    weight: total[stack],
    other: other ? other.total[stack] : 0,
    offset,
    children(least) {
      const children = [];
      for (let child = stack + 1, left = 0; child < end[stack]; child = end[child]) {
        if (total[child] > least) children.push(branch(child, left));
        left += total[child];
      }
      return children;
    },
  });
  return branch(0, 0);
}

/**
 * The tree of callers, from the innermost frames, heaviest first.
 *
 * It is a radix sort done on demand. A branch owns a run of `leaves`, and `at` holds how far up
 * its stack each has been followed. Opening the branch groups the run by the next frame.
 * @param {Profile} profile
 * @param {Weights} weights
 */
export function callerTree({ frames, stacks: { frame, caller } }, { shown, other }) {
  let count = 0;
  const found = new Uint32Array(frame.length);
  for (let stack = 1; stack < frame.length; stack++) {
    if (shown.own[stack] > 0 || other?.own[stack]) found[count++] = stack;
  }
  const leaves = found.slice(0, count);
  const at = leaves.slice();
  const [oldLeaves, oldAt] = [new Uint32Array(count), new Uint32Array(count)];
  const sizes = new Uint32Array(frames.length);
  const places = new Uint32Array(frames.length);
  const sums = new Float64Array(frames.length);
  const otherSums = new Float64Array(frames.length);

  /** @type {(start: number, end: number) => Branch[]} */
  function open(start, end) {
    const groups = [];
    let kept = 0;
    for (let i = start; i < end; i++) {
      if (at[i] === 0) continue;
      const next = frame[at[i]];
      if (sizes[next]++ === 0) groups.push(next);
      sums[next] += shown.own[leaves[i]];
      if (other) otherSums[next] += other.own[leaves[i]];
      oldLeaves[kept] = leaves[i];
      oldAt[kept++] = at[i];
    }

    let [place, offset] = [start, 0];
    const children = groups.sort((a, b) => sums[b] - sums[a]).map((next) => {
      const facts = { frame: next, weight: sums[next], other: otherSums[next], offset };
      places[next] = place;
      place += sizes[next];
      offset += sums[next];
      sizes[next] = sums[next] = otherSums[next] = 0;
      return branch(facts, places[next], place);
    });
    for (let i = 0; i < kept; i++) {
      const to = places[frame[oldAt[i]]]++;
      leaves[to] = oldLeaves[i];
      at[to] = caller[oldAt[i]];
    }
    return children;
  }

  /** @type {(facts: Omit<Branch, "children">, start: number, end: number) => Branch} */
  function branch({ frame, weight, other, offset }, start, end) {
    /** @type {Branch[] | undefined} */
    let all;
    /** @param {number} least */
    const children = (least) => (all ??= open(start, end)).filter((child) => child.weight > least);
    return { frame, weight, other, offset, children };
  }

  return branch({ frame: 0, weight: shown.total[0], other: other?.total[0] ?? 0, offset: 0 }, 0, count);
}
