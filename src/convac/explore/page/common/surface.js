// A canvas that is as sharp as the screen, and is drawn again when its size or the theme changes.

import { el } from "./dom.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");

export class Surface {
  #draw;
  #requested = false;
  #observer = new ResizeObserver(() => this.#render());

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
    const width = (canvas.width = Math.round(canvas.clientWidth * unit));
    const height = (canvas.height = Math.round(canvas.clientHeight * unit));
    const style = getComputedStyle(canvas);
    const colours = {};
    const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
    const context = canvas.getContext("2d");
    if (width && height) this.#draw({ context, width, height, unit, colour });
  }
}

/** Draws on a grid of cells that fills a surface. Cells are numbered row by row. */
export function gridOn({ context, width, height }, [rows, columns]) {
  const x = (column) => Math.round((column * width) / columns);
  const y = (row) => Math.round((row * height) / rows);
  const eachCell = (visit) => {
    for (let cell = 0; cell < rows * columns; cell++) {
      visit(cell, Math.floor(cell / columns), cell % columns);
    }
  };
  return {
    cellSize: Math.min(width / columns, height / rows),

    /** Gives each cell the colour `styleOf(cell)`, if that is any. */
    fill(styleOf) {
      let current;
      eachCell((cell, row, column) => {
        const style = styleOf(cell);
        if (!style) return;
        if (style !== current) context.fillStyle = current = style;
        context.fillRect(x(column), y(row), x(column + 1) - x(column), y(row + 1) - y(row));
      });
    },

    /** Draws a line between neighbours whose `groupOf(cell)` differs. */
    outline(groupOf, style, thickness) {
      const size = Math.max(1, Math.round(thickness));
      const back = size >> 1;
      context.beginPath();
      eachCell((cell, row, column) => {
        const [left, top, group] = [x(column) - back, y(row) - back, groupOf(cell)];
        if (column && group !== groupOf(cell - 1)) {
          context.rect(left, top, size, y(row + 1) - y(row) + size);
        }
        if (row && group !== groupOf(cell - columns)) {
          context.rect(left, top, x(column + 1) - x(column) + size, size);
        }
      });
      context.fillStyle = style;
      context.fill();
    },
  };
}
