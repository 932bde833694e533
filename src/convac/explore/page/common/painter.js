// Paints a mask on a grid by mouse, touch or keyboard. A mask is a string of "0" and "1".

import { button, el, labelled, note } from "./dom.js";
import { gridOn, Surface } from "./surface.js";

const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const MOST_UNDONE = 100;
const KEYS = "Arrows move, Space or Shift with an arrow paints, X changes the tool, Z undoes.";

export class Painter {
  #options;
  #shape = [1, 1];
  #cells = ["0"];
  #history = [];
  #cursor = null;
  /** While a pointer is down: which one, what it paints, and the cell where it last was. */
  #stroke = null;
  #surface;
  #tools;
  #brush;
  #undo = button("Undo", () => this.#stepBack(), { disabled: true });
  #spoken = el("span.unseen", { role: "status" });

  /**
   * `tools` names the tools that paint "1" and "0", and `meanings` what such cells are.
   * `settings` holds the `tool` and the `brush`, and is kept up to date.
   * `draw(grid, mask, surface)` draws the cells, over any `backdrop`.
   * `onChange(mask)` follows each step of a stroke, and `onSettings()` each change of settings.
   */
  constructor(options) {
    const { label, tools, settings, onSettings, backdrop } = (this.#options = options);
    this.#surface = new Surface((surface) => this.#draw(surface), {
      role: "application",
      tabindex: 0,
      "aria-label": `${label}. ${KEYS}`,
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#move(event),
      onlostpointercapture: () => (this.#stroke = null),
      onpointerleave: () => this.#point(null),
      onkeydown: (event) => this.#key(event),
      onfocus: ({ target }) => target.matches(":focus-visible") && this.#point(this.#keyed),
      onblur: () => this.#point(null),
      oncontextmenu: (event) => event.preventDefault(),
    });
    // Chromium would take a quick stroke for a fling, and swallow the next tap to end it.
    const prevent = (event) => event.preventDefault();
    this.#surface.canvas.addEventListener("touchstart", prevent, { passive: false });
    this.#tools = ["1", "0"].map((value) =>
      el("input", {
        type: "radio",
        name: label,
        value,
        checked: value === settings.tool,
        onchange: () => {
          settings.tool = value;
          onSettings();
        },
      }),
    );
    this.#brush = el("input", {
      type: "range",
      min: 1,
      oninput: ({ target }) => {
        settings.brush = target.valueAsNumber;
        onSettings();
      },
    });
    const choices = this.#tools.map((input, at) => el("label", input, tools[at]));
    this.element = el(
      "div.painter",
      el(
        "div.toolbar",
        el("div.segments", { role: "radiogroup", "aria-label": "Tool" }, choices),
        labelled("Brush", this.#brush),
        this.#undo,
      ),
      el("div.board", backdrop, this.#surface.canvas),
      el("div.keys", note(KEYS)),
      this.#spoken,
    );
  }

  get mask() {
    return this.#cells.join("");
  }

  /** Shows a mask. The one before can be had back by undoing, if its grid is the same. */
  load(shape, mask) {
    if (String(shape) === String(this.#shape)) this.#remember();
    else [this.#history, this.#cursor] = [[], null];
    [this.#shape, this.#cells] = [shape, [...mask]];
    this.#brush.max = Math.max(2, Math.ceil(Math.max(...shape) / 3));
    this.#brush.value = this.#options.settings.brush;
    this.#undo.disabled = !this.#history.length;
    this.element.style.setProperty("--aspect", shape[1] / shape[0]);
    this.#surface.redraw();
  }

  #draw(surface) {
    const grid = gridOn(surface, this.#shape);
    this.#options.draw(grid, this.#cells, surface);
    if (!this.#cursor) return;
    const under = new Set(this.#under(this.#cursor));
    grid.outline((cell) => under.has(cell), "white", 4 * surface.unit);
    grid.outline((cell) => under.has(cell), "black", 2 * surface.unit);
  }

  /** The cells that a round brush covers. */
  #under([row, column]) {
    const [rows, columns] = this.#shape;
    const size = this.#brush.valueAsNumber;
    const [middle, back] = [(size - 1) / 2, (size - 1) >> 1];
    const cells = [];
    for (let down = 0; down < size; down++) {
      for (let across = 0; across < size; across++) {
        const [y, x] = [row + down - back, column + across - back];
        const isInside = y >= 0 && y < rows && x >= 0 && x < columns;
        if (isInside && Math.hypot(down - middle, across - middle) <= size / 2) {
          cells.push(y * columns + x);
        }
      }
    }
    return cells;
  }

  /** Paints a straight line, so that a fast stroke leaves no holes. */
  #paint(from, to, stroke) {
    const length = Math.max(Math.abs(to[0] - from[0]), Math.abs(to[1] - from[1]), 1);
    let isChanged = false;
    for (let step = 0; step <= length; step++) {
      const place = from.map((start, axis) => start + ((to[axis] - start) * step) / length);
      for (const cell of this.#under(place.map(Math.round))) {
        if (this.#cells[cell] === stroke.value) continue;
        if (!stroke.isRemembered) this.#remember();
        isChanged = stroke.isRemembered = true;
        this.#cells[cell] = stroke.value;
      }
    }
    if (isChanged) this.#options.onChange(this.mask);
  }

  #remember() {
    this.#history = [...this.#history.slice(1 - MOST_UNDONE), this.mask];
    this.#undo.disabled = false;
  }

  #stepBack() {
    if (!this.#history.length) return;
    this.#cells = [...this.#history.pop()];
    this.#undo.disabled = !this.#history.length;
    this.#surface.redraw();
    this.#options.onChange(this.mask);
  }

  #point(place) {
    this.#cursor = place;
    this.#surface.redraw();
  }

  #cellAt(event) {
    return this.#surface.place(event).map((share, axis) => Math.floor(share * this.#shape[axis]));
  }

  /** Any button but the first paints with the other tool. */
  #press(event) {
    if (this.#stroke) return;
    const isFirstTool = this.#tools[0].checked === (event.button === 0);
    const last = this.#cellAt(event);
    this.#stroke = { pointer: event.pointerId, value: isFirstTool ? "1" : "0", last };
    event.target.setPointerCapture(event.pointerId);
    this.#move(event);
  }

  #move(event) {
    const [place, stroke] = [this.#cellAt(event), this.#stroke];
    if (stroke?.pointer === event.pointerId) {
      this.#paint(stroke.last, place, stroke);
      stroke.last = place;
    }
    this.#point(place);
  }

  /** Where the keyboard starts from: the cursor, or else the middle. */
  get #keyed() {
    return this.#within(this.#cursor ?? this.#shape.map((side) => side >> 1));
  }

  #within(place) {
    return place.map((at, axis) => Math.min(Math.max(at, 0), this.#shape[axis] - 1));
  }

  #key(event) {
    const [from, step] = [this.#keyed, STEPS[event.key]];
    const to = step ? this.#within(from.map((at, axis) => at + step[axis])) : from;
    const key = event.key.toLowerCase();
    if (key === "z") this.#stepBack();
    else if (event.ctrlKey || event.metaKey || event.altKey) return;
    else if (key === "x") this.#tools.find((input) => !input.checked).click();
    else if (key === " " || key === "enter" || (step && event.shiftKey)) {
      this.#paint(from, to, { value: this.#options.settings.tool });
    } else if (!step) return;
    event.preventDefault();
    this.#point(to);
    const value = this.#cells[to[0] * this.#shape[1] + to[1]];
    const meaning = this.#options.meanings[value === "1" ? 0 : 1];
    this.#spoken.textContent = `Row ${to[0] + 1}, column ${to[1] + 1}: ${meaning}`;
  }
}
