// The flame graph. Work follows what is on the screen, not the size of the profile.

import { blankCanvas, fill, find, showTip } from "./dom.js";
/** @import { Looks } from "./looks.js" */
/** @import { Branch } from "./trees.js" */

const ROW_HEIGHT = 18;
const NARROWEST_PIXELS = 0.4;

/**
 * @typedef {object} Box
 * @property {Branch} branch
 * @property {Box | null} parent
 * @property {number} left
 * @property {number} width
 */

export class FlameGraph {
  canvas = find("flame", HTMLCanvasElement);
  scroller = find("flame-scroller", HTMLElement);
  /** @type {Box[][]} Laid out as far down as has been scrolled, and a little more. */
  rows = [];
  /** @type {number[]} The frames from the root to the one that is zoomed in on. */
  zoom = [];
  /** @type {boolean[] | null} By frame, whether the search finds it. */
  matches = null;
  selected = -1;
  fadedInk = "";

  /**
   * @param {Looks} looks
   * @param {Branch} root
   * @param {(frame: number) => void} onSelect
   */
  constructor(looks, root, onSelect) {
    this.looks = looks;
    this.root = root;
    this.canvas.addEventListener("mousemove", (event) => {
      const box = this.boxAt(event);
      this.canvas.style.cursor = box ? "pointer" : "";
      showTip(event, box ? looks.describe(box.branch, this.root.weight) : []);
    });
    this.canvas.addEventListener("mouseleave", (event) => showTip(event, []));
    this.canvas.addEventListener("click", (event) => {
      const box = this.boxAt(event);
      if (!box) return;
      const frames = [];
      for (let step = box; step.parent; step = step.parent) frames.push(step.branch.frame);
      this.zoomTo(frames.reverse());
      if (box.parent) onSelect(box.branch.frame);
    });
    find("reset-zoom", HTMLElement).addEventListener("click", () => this.zoomTo([]));
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.show(this.root)).observe(this.scroller);
  }

  /** @param {MouseEvent} event */
  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ left, width }) => left <= offsetX && offsetX < left + width);
  }

  /** @param {number[]} frames */
  zoomTo(frames) {
    this.zoom = frames;
    this.show(this.root);
  }

  /**
   * Draws a tree, zoomed in as before as far as it has those frames.
   * @param {Branch} root
   */
  show(root) {
    this.root = root;
    const width = this.scroller.clientWidth;
    /** @type {Box} */
    let box = { branch: root, parent: null, left: 0, width };
    this.rows = root.weight > 0 ? [[box]] : [];
    for (const frame of this.zoom) {
      const branch = box.branch.children(0).find((child) => child.frame === frame);
      if (!branch) break;
      box = { branch, parent: box, left: 0, width };
      this.rows.push([box]);
    }
    this.zoom = this.zoom.slice(0, Math.max(0, this.rows.length - 1));
    const [name, amount] = this.looks.describe(box.branch, root.weight);
    fill("zoomed", box.parent ? `${name} · ${amount}` : "Click a frame to zoom in");
    find("reset-zoom", HTMLElement).hidden = !box.parent;
    this.draw();
  }

  /** @param {number} wanted */
  layOutRows(wanted) {
    while (this.rows.length > 0 && this.rows.length < wanted) {
      const row = this.rows[this.rows.length - 1].flatMap((parent) => {
        const scale = parent.width / parent.branch.weight;
        return parent.branch.children(NARROWEST_PIXELS / scale).map((branch) => {
          return { branch, parent, left: parent.left + branch.offset * scale, width: branch.weight * scale };
        });
      });
      if (row.length === 0) return;
      this.rows.push(row);
    }
  }

  draw() {
    const { clientHeight } = this.scroller;
    const visibleRows = Math.ceil(clientHeight / ROW_HEIGHT) + 1;
    this.layOutRows(this.scroller.scrollTop / ROW_HEIGHT + 2 * visibleRows);
    find("flame-height", HTMLElement).style.height = `${Math.max(clientHeight, this.rows.length * ROW_HEIGHT)}px`;
    this.canvas.style.height = `${clientHeight}px`;

    const context = blankCanvas(this.canvas, 11.5);
    this.fadedInk = getComputedStyle(document.body).color;
    if (this.rows.length === 0) context.fillText("No stacks to show", 0, ROW_HEIGHT);
    const letterWidth = context.measureText("m").width;
    const { scrollTop } = this.scroller;
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    this.rows.slice(first, first + visibleRows).forEach((row, index) => {
      const depth = first + index;
      for (const box of row) {
        const isFaded = this.matches ? !this.matches[box.branch.frame] : depth < this.zoom.length;
        this.drawBox(context, box, depth * ROW_HEIGHT - scrollTop, isFaded, letterWidth);
      }
    });
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Box} box
   * @param {number} top
   * @param {boolean} isFaded
   * @param {number} letterWidth
   */
  drawBox(context, { branch, left, width }, top, isFaded, letterWidth) {
    const drawnWidth = width > 3 ? width - 1 : width;
    const isFound = this.matches && !isFaded;
    const blockedWidth = isFound ? 0 : drawnWidth * this.looks.blockedShare(branch);
    context.globalAlpha = isFaded ? 0.3 : 1;
    context.fillStyle = isFound ? "#e879f9" : this.looks.branchColour(branch);
    context.fillRect(left, top, drawnWidth - blockedWidth, ROW_HEIGHT - 1);
    if (blockedWidth > 0) {
      context.fillStyle = this.looks.frameColour(branch.frame, true);
      context.fillRect(left + drawnWidth - blockedWidth, top, blockedWidth, ROW_HEIGHT - 1);
    }
    context.globalAlpha = 1;
    if (branch.frame === this.selected) context.strokeRect(left + 0.5, top + 0.5, drawnWidth - 1, ROW_HEIGHT - 2);

    const letters = Math.floor((width - 8) / letterWidth);
    if (letters < 3) return;
    const [name] = this.looks.profile.frames[branch.frame];
    const text = name.length > letters ? `${name.slice(0, letters - 1)}…` : name;
    context.fillStyle = isFaded ? this.fadedInk : "#16191e";
    context.fillText(text, left + 4, top + ROW_HEIGHT / 2, width - 6);
  }
}
