// The few ways in which the page touches the document. Text only ever goes in as text nodes.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} id
 * @param {...(Node | string)} children
 */
export function fill(id, ...children) {
  find(id, HTMLElement).replaceChildren(...children);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} colour */
export function swatch(colour) {
  const made = make("i", "swatch");
  made.style.background = colour;
  return made;
}

/**
 * Clears a canvas and fits it to the screen's pixels. The context draws in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} fontSize
 */
export function blankCanvas(canvas, fontSize) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const style = getComputedStyle(canvas);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `${fontSize}px ${style.fontFamily}`;
  context.fillStyle = style.color;
  context.textBaseline = "middle";
  return context;
}

/**
 * Shows these lines beside the pointer. With none, shows nothing.
 * @param {MouseEvent} event
 * @param {string[]} lines
 */
export function showTip(event, lines) {
  const tip = find("tip", HTMLElement);
  tip.hidden = lines.length === 0;
  tip.replaceChildren(...lines.map((line) => make("div", "", line)));
  tip.style.left = "0";
  const below = event.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 8}px`;
}
