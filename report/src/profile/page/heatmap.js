// The heat map. Time runs up each column, then on to the next.

import { blankCanvas, fill, find, showTip } from "./dom.js";
import { blend, timeText } from "./looks.js";
/** @import { Looks } from "./looks.js" */
/** @import { SliceRange } from "./weights.js" */

const CELLS_PER_COLUMN = 50;
const CELL_HEIGHT = 2;
const MARGIN = { left: 58, right: 12, top: 4 };
const RUNNING_HEAT = [[253, 214, 170], [196, 34, 30]];
const BLOCKED_HEAT = [[196, 218, 250], [28, 78, 190]];

export class HeatMap {
  canvas = find("heat", HTMLCanvasElement);
  /** @type {Float64Array} By slice. */
  weights = new Float64Array();
  /** @type {SliceRange | null} */
  range = null;
  /** The slice at which the selection began. */
  anchor = 0;

  /**
   * @param {Looks} looks
   * @param {() => void} onSelect
   */
  constructor(looks, onSelect) {
    this.looks = looks;
    this.onSelect = onSelect;
    this.columns = Math.ceil(looks.profile.timeline.slices / CELLS_PER_COLUMN);
    find("heat-panel", HTMLElement).hidden = this.columns === 0;
    /** @param {number} slice */
    const extendTo = (slice) => this.select([Math.min(this.anchor, slice), Math.max(this.anchor, slice)]);
    this.canvas.addEventListener("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      if (!event.shiftKey) this.anchor = this.sliceAt(event);
      extendTo(this.sliceAt(event));
    });
    this.canvas.addEventListener("pointermove", (event) => {
      const slice = this.sliceAt(event);
      if (this.canvas.hasPointerCapture(event.pointerId)) extendTo(slice);
      showTip(event, [this.secondsText(slice), looks.amount(Math.abs(this.weights[slice]))]);
    });
    this.canvas.addEventListener("pointerleave", (event) => showTip(event, []));
    find("clear-range", HTMLElement).addEventListener("click", () => this.select(null));
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  get columnWidth() {
    return (this.canvas.clientWidth - MARGIN.left - MARGIN.right) / this.columns;
  }

  /** @param {number} slice */
  secondsText(slice) {
    return `${((slice * this.looks.profile.slice) / 1e9).toFixed(2)} s`;
  }

  /** @param {PointerEvent} event */
  sliceAt({ offsetX, offsetY }) {
    /** @type {(value: number, count: number) => number} */
    const within = (value, count) => Math.max(0, Math.min(Math.floor(value), count - 1));
    const column = within((offsetX - MARGIN.left) / this.columnWidth, this.columns);
    const cell = CELLS_PER_COLUMN - 1 - within((offsetY - MARGIN.top) / CELL_HEIGHT, CELLS_PER_COLUMN);
    return within(column * CELLS_PER_COLUMN + cell, this.weights.length);
  }

  /** @param {SliceRange | null} range */
  select(range) {
    if (String(range) === String(this.range)) return;
    this.range = range;
    this.draw();
    this.onSelect();
  }

  /** @param {Float64Array} weights */
  show(weights) {
    this.weights = weights;
    this.draw();
  }

  draw() {
    const { range, weights, columnWidth } = this;
    if (weights.length === 0) return;
    const selection = range && `${this.secondsText(range[0])} to ${this.secondsText(range[1] + 1)}`;
    fill("range", selection ?? "Drag from one moment to another to see only that time");
    find("clear-range", HTMLElement).hidden = !range;

    const context = blankCanvas(this.canvas, 10);
    this.drawAxes(context);
    const [cold, hot] = this.looks.profile.offCpu ? BLOCKED_HEAT : RUNNING_HEAT;
    const most = weights.reduce((a, b) => Math.max(a, b), 0);
    const gap = columnWidth > 6 ? 1 : 0;
    weights.forEach((weight, slice) => {
      const column = Math.floor(slice / CELLS_PER_COLUMN);
      const left = Math.round(MARGIN.left + column * columnWidth);
      const width = Math.round(MARGIN.left + (column + 1) * columnWidth) - left - gap;
      const top = MARGIN.top + (CELLS_PER_COLUMN - 1 - (slice % CELLS_PER_COLUMN)) * CELL_HEIGHT;
      const isSelected = range && range[0] <= slice && slice <= range[1];
      const empty = isSelected ? "#2563d655" : "#8884881a";
      context.globalAlpha = !range || isSelected ? 1 : 0.25;
      context.fillStyle = weight > most * 1e-9 ? blend(cold, hot, weight / most) : empty;
      context.fillRect(left, top, width, CELL_HEIGHT);
    });
  }

  /** @param {CanvasRenderingContext2D} context */
  drawAxes(context) {
    const columnTime = CELLS_PER_COLUMN * this.looks.profile.slice;
    const bottom = MARGIN.top + CELLS_PER_COLUMN * CELL_HEIGHT;
    const step = [1, 2, 5, 10, 30, 60].find((columns) => columns * this.columnWidth >= 64) ?? 300;
    for (let column = 0; column < this.columns; column += step) {
      context.fillText(`${(column * columnTime) / 1e9} s`, MARGIN.left + column * this.columnWidth, bottom + 10);
    }
    context.textAlign = "right";
    context.fillText(`+${timeText(columnTime)}`, MARGIN.left - 6, MARGIN.top + 4);
    context.fillText(`+${timeText(columnTime / 2)}`, MARGIN.left - 6, (MARGIN.top + bottom) / 2);
    context.fillText("+0", MARGIN.left - 6, bottom - 4);
  }
}
