// The table of functions, and the callers and callees of the selected one.

import { fill, make, swatch } from "./dom.js";
import { shareText } from "./looks.js";
import { sumByFunction, sumNeighbours } from "./weights.js";
/** @import { Looks } from "./looks.js" */
/** @import { Sums, Weights } from "./weights.js" */

const MOST_ROWS = 200;

/**
 * @param {number} share From 0 to 1: how much of the cell its bar fills.
 * @param {...(Node | string)} children
 */
function meter(share, ...children) {
  const cell = make("td", "figure", ...children);
  cell.style.setProperty("--share", `${100 * share}%`);
  return cell;
}

export class FunctionTables {
  /** @type {Map<string, Float64Array>} By heading, the figure of each frame. */
  columns = new Map();
  /** @type {boolean[] | null} By frame, whether the search finds it. */
  matches = null;
  /** @type {Sums | null} By stack. */
  sums = null;
  selected = -1;

  /**
   * @param {Looks} looks
   * @param {(frame: number) => void} onSelect
   */
  constructor(looks, onSelect) {
    this.looks = looks;
    this.onSelect = onSelect;
    // Blocked stacks all end in the scheduler, so their own weights say little.
    this.sortedBy = looks.profile.differential ? "Self change" : looks.profile.offCpu ? "Total" : "Self";
  }

  /** @param {Weights} weights */
  show({ shown, other }) {
    const { profile } = this.looks;
    const { own, total } = sumByFunction(profile, shown);
    this.sums = shown;
    this.columns.set("Self", own).set("Total", total);
    if (profile.differential && other) {
      const otherOwn = sumByFunction(profile, other).own;
      this.columns.set("Self change", own.map((weight, frame) => this.looks.change(weight, otherOwn[frame])));
    }
    this.draw();
  }

  /**
   * @param {number} frame
   * @param {HTMLElement[]} figures
   */
  row(frame, figures) {
    const [name, , module] = this.looks.profile.frames[frame];
    const file = make("small", "", module.slice(module.lastIndexOf("/") + 1));
    const cell = make("td", "", swatch(this.looks.frameColour(frame)), make("span", "", name), file);
    const row = make("tr", frame === this.selected ? "selected" : "", ...figures, cell);
    row.title = name;
    row.tabIndex = 0;
    row.addEventListener("click", () => this.onSelect(frame));
    row.addEventListener("keydown", ({ key }) => key === "Enter" && this.onSelect(frame));
    return row;
  }

  /** @param {string} name */
  heading(name) {
    const button = make("button", "link", name);
    button.addEventListener("click", () => {
      this.sortedBy = name;
      this.draw();
    });
    const heading = make("th", name === "Self change" ? "figure" : "figure wide", button);
    if (name === this.sortedBy) heading.ariaSort = "descending";
    return heading;
  }

  draw() {
    const { looks, columns, matches } = this;
    const [order, total] = [columns.get(this.sortedBy), columns.get("Total")];
    if (!this.sums || !order || !total) return;
    const whole = this.sums.total[0];
    const frames = [...total.keys()].filter((frame) => (total[frame] > 0 || order[frame]) && (matches?.[frame] ?? true));
    frames.sort((a, b) => Math.abs(order[b]) - Math.abs(order[a]) || total[b] - total[a]);

    /** @type {(name: string, weight: number) => HTMLElement} */
    const cell = (name, weight) =>
      name === "Self change"
        ? meter(0, looks.signedFigure(weight))
        : meter(weight / whole, looks.figure(weight), make("small", "", shareText(weight, whole)));
    const rows = frames.slice(0, MOST_ROWS).map((frame) => {
      return this.row(frame, [...columns].map(([name, figures]) => cell(name, figures[frame])));
    });
    const count = frames.length.toLocaleString("en");
    fill("function-headings", ...[...columns.keys()].map((name) => this.heading(name)), make("th", "", "Function"));
    fill("function-count", rows.length < frames.length ? `the first ${MOST_ROWS} of ${count}; search for others` : count);
    fill("functions", ...rows);
    this.drawNeighbours(this.sums, this.selected < 0 ? (frames[0] ?? -1) : this.selected, total);
  }

  /**
   * @param {Sums} sums
   * @param {number} frame
   * @param {Float64Array} totals By frame.
   */
  drawNeighbours(sums, frame, totals) {
    fill("selected", this.looks.profile.frames[frame]?.[0] ?? "");
    for (const [id, weights] of Object.entries(sumNeighbours(this.looks.profile, sums, frame))) {
      const neighbours = [...weights.keys()].filter((neighbour) => weights[neighbour] > 0);
      const rows = neighbours.sort((a, b) => weights[b] - weights[a]).slice(0, MOST_ROWS).map((neighbour) => {
        return this.row(neighbour, [meter(weights[neighbour] / totals[frame], this.looks.figure(weights[neighbour]))]);
      });
      fill(id, ...rows);
    }
  }
}
