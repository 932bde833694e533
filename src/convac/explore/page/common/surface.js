// A canvas that is as sharp as the screen, and is drawn again when its size or the theme changes.

import { el } from "./dom.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");

export class Surface {
  #draw;
  #requested = false;
  #size = [0, 0];
  #observer = new ResizeObserver(([{ contentRect }]) => {
    this.#size = [contentRect.width, contentRect.height];
    this.#render();
  });

  /** `draw({ context, width, height, colour })` works in device pixels, `unit` to a CSS pixel. */
  constructor(draw, attributes) {
    this.canvas = el("canvas", attributes);
    this.#draw = draw;
    this.#observer.observe(this.canvas);
    DARK.addEventListener("change", this.redraw);
  }

  redraw = () => {
    if (!this.#requested) requestAnimationFrame(() => this.#render());
    this.#requested = true;
  };

  close() {
    this.#observer.disconnect();
    DARK.removeEventListener("change", this.redraw);
  }

  /** Where a pointer is, as shares of the height and of the width. */
  place({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect();
    return [(clientY - box.top) / box.height, (clientX - box.left) / box.width];
  }

  #render() {
    this.#requested = false;
    const { canvas } = this;
    const unit = devicePixelRatio;
    const [width, height] = this.#size.map((side) => Math.round(side * unit));
    if (width !== canvas.width) canvas.width = width;
    if (height !== canvas.height) canvas.height = height;
    const style = getComputedStyle(canvas);
    const colours = {};
    const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
    const context = canvas.getContext("2d");
    context.reset();
    if (width && height) this.#draw({ context, width, height, unit, colour });
  }
}

/** Calls `visit(value, start, end)` for each run of equal values that are not false. */
function eachRun(length, valueAt, visit) {
  let [start, current] = [0, false];
  for (let at = 0; at <= length; at++) {
    const value = at < length && valueAt(at);
    if (value === current) continue;
    if (current) visit(current, start, at);
    [start, current] = [at, value];
  }
}

/** Draws on a grid of cells that fills a surface. Cells are numbered row by row. */
export function gridOn({ context, width, height }, [rows, columns]) {
  const x = (column) => Math.round((column * width) / columns);
  const y = (row) => Math.round((row * height) / rows);
  return {
    cellSize: Math.min(width / columns, height / rows),

    /** Gives each cell the colour `styleOf(cell)`, if that is any. */
    fill(styleOf) {
      for (let row = 0; row < rows; row++) {
        const styleAt = (column) => styleOf(row * columns + column);
        eachRun(columns, styleAt, (style, start, end) => {
          context.fillStyle = style;
          context.fillRect(x(start), y(row), x(end) - x(start), y(row + 1) - y(row));
        });
      }
    },

    /** Draws a line between neighbours whose `groupOf(cell)` differs. */
    outline(groupOf, style, thickness) {
      const size = Math.max(1, Math.round(thickness));
      const back = size >> 1;
      const differs = (cell, step) => groupOf(cell) !== groupOf(cell - step);
      context.fillStyle = style;
      for (let row = 1; row < rows; row++) {
        const isBorder = (column) => differs(row * columns + column, columns);
        eachRun(columns, isBorder, (_, start, end) =>
          context.fillRect(x(start) - back, y(row) - back, x(end) - x(start) + size, size),
        );
      }
      for (let column = 1; column < columns; column++) {
        const isBorder = (row) => differs(row * columns + column, 1);
        eachRun(rows, isBorder, (_, start, end) =>
          context.fillRect(x(column) - back, y(start) - back, size, y(end) - y(start) + size),
        );
      }
    },
  };
}
