// Decodes the profile in the page. The layout is described in formats/html.rs.

/**
 * @typedef {[number[], number[]]} Shades The darkest and the lightest colour of a family.
 *
 * @typedef {object} Header
 * @property {string} title
 * @property {string} unit
 * @property {boolean} offCpu
 * @property {boolean} differential
 * @property {number} start Nanoseconds since 1970, or 0.
 * @property {number} duration Nanoseconds, or 0.
 * @property {number} slice Nanoseconds.
 * @property {[string, Shades][]} kinds
 * @property {Shades} blockedShades
 * @property {string} blockedLeaf
 * @property {[string, number, string][]} frames Name, kind and module.
 * @property {[number, number, string][]} threads Pid, tid and name.
 *
 * @typedef {object} Stacks A tree, callers first. Stack 0 is its root.
 * @property {Uint32Array} frame
 * @property {Uint32Array} caller
 * @property {Uint32Array} end The first stack after this one that does not pass through it.
 * @property {Uint8Array} recursive 1 if the stack's frame is also among its callers.
 *
 * @typedef {object} Samples
 * @property {Float64Array} stack
 * @property {Float64Array} thread
 * @property {Float64Array} weight
 * @property {Float64Array} baseline
 *
 * @typedef {object} Timeline Each entry's weight is spread over slices `first` to `first + more`.
 * @property {Float64Array} first
 * @property {Float64Array} more
 * @property {Float64Array} sample
 * @property {Float64Array} weight
 * @property {number} slices
 *
 * @typedef {Header & {stacks: Stacks, samples: Samples, timeline: Timeline}} Profile
 */

class Cursor {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  varint() {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  }

  text() {
    const length = this.varint();
    return new TextDecoder().decode(this.bytes.subarray(this.at, (this.at += length)));
  }

  /** @param {number} columns */
  table(columns) {
    const rows = this.varint();
    return Array.from({ length: columns }, () => {
      const column = new Float64Array(rows);
      for (let row = 0; row < rows; row++) column[row] = this.varint();
      return column;
    });
  }
}

/**
 * Turns steps into positions, in place.
 * @param {Float64Array} steps
 */
export function accumulate(steps) {
  for (let i = 1; i < steps.length; i++) steps[i] += steps[i - 1];
  return steps;
}

/**
 * @param {Float64Array[]} columns
 * @param {number} frameCount
 * @returns {Stacks}
 */
function linkStacks([levelsBack, frames], frameCount) {
  const count = frames.length + 1;
  const frame = new Uint32Array(count);
  const caller = new Uint32Array(count);
  const end = new Uint32Array(count).fill(count);
  const recursive = new Uint8Array(count);
  const timesOpen = new Uint32Array(frameCount);
  frame.set(frames, 1);
  for (let stack = 1; stack < count; stack++) {
    let open = stack - 1;
    for (let level = levelsBack[stack - 1]; level > 0; level--) {
      end[open] = stack;
      timesOpen[frame[open]]--;
      open = caller[open];
    }
    caller[stack] = open;
    recursive[stack] = timesOpen[frame[stack]]++ > 0 ? 1 : 0;
  }
  return { frame, caller, end, recursive };
}

/**
 * @param {string} base64
 * @returns {Promise<Profile>}
 */
export async function decodeProfile(base64) {
  const characters = atob(base64);
  const deflated = new Uint8Array(characters.length);
  for (let i = 0; i < deflated.length; i++) deflated[i] = characters.charCodeAt(i);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const cursor = new Cursor(new Uint8Array(await new Response(stream).arrayBuffer()));

  /** @type {Header} */
  const header = JSON.parse(cursor.text());
  const stacks = linkStacks(cursor.table(2), header.frames.length);
  const [stack, thread, weight, baseline] = cursor.table(4);
  const [first, more, sample, entryWeight] = cursor.table(4);
  const slices = accumulate(first).reduce((end, slice, i) => Math.max(end, slice + more[i] + 1), 0);
  return {
    ...header,
    stacks,
    samples: { stack: accumulate(stack), thread, weight, baseline },
    timeline: { first, more, sample, weight: entryWeight, slices },
  };
}
