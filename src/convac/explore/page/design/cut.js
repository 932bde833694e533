// The cut that limits a rank, on the grid and on the tree. Pointing at a region picks it out.

import { el, fill, note } from "../common/dom.js";
import { counted } from "../common/format.js";
import { gridOn, Surface } from "../common/surface.js";
import { drawTree, layOut, patchesOf } from "./tree.js";

const LEVEL_COLOURS = 6;
/** A deeper tree, such as a chain, has too many levels to tell apart. */
const MOST_LEVELS = 12;
/** Outlines would hide smaller cells, unless the regions are few. */
const [SMALLEST_OUTLINED_CELL, FEW_REGIONS] = [4, 200];
/** In shares of the tree's side: how far from a region's dot a pointer still means that region. */
const REACH = 0.06;

export class CutFigures {
  #scene = null;
  #picked = null;
  #grid = this.#surface(
    (surface) => this.#drawGrid(surface),
    (place) => this.#regionOnGrid(place),
  );
  #tree = this.#surface(
    (surface) => drawTree(surface, this.#scene, this.#picked),
    (place) => this.#regionOnTree(place),
  );
  #captions = [el("figcaption"), el("figcaption")];
  #legend = el("ul.legend");
  #remark = note();
  element = el(
    "div.cut",
    el(
      "div.figures",
      el("figure", el("div.frame", this.#grid.canvas), this.#captions[0]),
      el("figure", el("div.frame", this.#tree.canvas), this.#captions[1]),
    ),
    this.#legend,
    this.#remark,
  );

  show({ rank, regions }, { grid, mask }) {
    const isDeep = regions.levels.at(-1) > MOST_LEVELS;
    const cut = new Map();
    const owners = new Int32Array(mask.length).fill(-1);
    // Regions come in the order of their levels, and a patch shows the smallest that holds it.
    rank.cut.regions.forEach((region, at) => {
      const [level, channels] = [rank.cut.levels[at], rank.cut.channels[at]];
      const group = isDeep ? Math.min(level, 1) : level;
      const tint = `cut-${group && 1 + ((group - 1) % LEVEL_COLOURS)}`;
      const patches = patchesOf(regions, region);
      cut.set(region, { level, channels, group, tint, patches });
      for (const patch of patches) if (owners[patch] < 0) owners[patch] = region;
    });
    const remark = remarkOn(rank);
    this.#scene = { grid, mask, regions, cut, owners, remark, places: layOut(regions) };

    const subject = cut.size ? "The limiting cut" : "The partition";
    const onTree = regions.is_tree ? "…and on the tree" : "…and on one of the blend's trees";
    fill(this.#captions[0], (this.#grid.canvas.ariaLabel = `${subject} on the grid`));
    fill(this.#captions[1], onTree);
    this.#tree.canvas.ariaLabel = `${subject} on the tree`;
    this.#grid.canvas.style.setProperty("--aspect", grid[1] / grid[0]);
    fill(this.#legend, [...Map.groupBy(cut.values(), ({ group }) => group).values()].map(keyOf));
    this.#pick(null);
  }

  close() {
    this.#grid.close();
    this.#tree.close();
  }

  #surface(draw, regionAt) {
    const point = (event) => this.#pick(regionAt(surface.place(event)));
    const surface = new Surface((given) => this.#scene && draw(given), {
      role: "img",
      onpointerdown: point,
      onpointermove: point,
      onpointerleave: ({ pointerType }) => pointerType !== "touch" && this.#pick(null),
    });
    return surface;
  }

  #pick(region) {
    const entry = this.#scene.cut.get(region);
    this.#picked = entry ? region : null;
    fill(this.#remark, entry ? describe(region, entry) : this.#scene.remark);
    this.#grid.redraw();
    this.#tree.redraw();
  }

  #regionOnGrid([down, across]) {
    const [rows, columns] = this.#scene.grid;
    return this.#scene.owners[Math.floor(down * rows) * columns + Math.floor(across * columns)];
  }

  #regionOnTree([down, across]) {
    let [nearest, least] = [null, REACH];
    for (const region of this.#scene.cut.keys()) {
      const place = this.#scene.places.get(region);
      const distance = place ? Math.hypot(place.x - across, place.y - down) : Infinity;
      if (distance < least) [nearest, least] = [region, distance];
    }
    return nearest;
  }

  #drawGrid(surface) {
    const { context, colour, unit } = surface;
    const { mask, cut, owners } = this.#scene;
    const grid = gridOn(surface, this.#scene.grid);
    const side = (cell) => (mask[cell] === "1" ? "side-i" : "side-j");
    if (!cut.size) return grid.fill((cell) => colour(side(cell)));
    // The larger a region, the paler, so that the smaller ones inside it stand out.
    grid.fill(() => colour("well"));
    for (const level of new Set(Array.from(cut.values(), ({ group }) => group))) {
      context.globalAlpha = Math.max(1 - 0.17 * level, 0.4);
      grid.fill((cell) => {
        const entry = cut.get(owners[cell]);
        return entry?.group === level && colour(entry.tint);
      });
    }
    context.globalAlpha = 1;
    if (grid.cellSize > SMALLEST_OUTLINED_CELL * unit || cut.size <= FEW_REGIONS) {
      grid.outline((cell) => owners[cell], colour("card"), unit);
    }
    grid.outline(side, colour("ink"), Math.min(2 * unit, grid.cellSize / 6));
    if (this.#picked === null) return;
    const inside = new Set(cut.get(this.#picked).patches);
    context.globalAlpha = 0.8;
    grid.fill((cell) => !inside.has(cell) && colour("card"));
  }
}

function remarkOn({ templates, cut }) {
  if (templates) return "No cut limits a rectifier network, or one whose kernels overlap.";
  if (!cut.regions.length) return "Nothing passes between the sides.";
  const remedy = cut.levels.some(Boolean) ? "Widen them" : "Add features";
  return `All that passes between I and J goes through these. ${remedy} to raise the bound.`;
}

function keyOf(entries) {
  const span = (values) => [...new Set([Math.min(...values), Math.max(...values)])].join(" to ");
  const levels = span(entries.map(({ level }) => level));
  const channels = span(entries.map((entry) => entry.channels));
  const what = entries[0].level
    ? `${counted(entries.length, "region")} of level ${levels}`
    : counted(entries.length, "patch", "patches");
  const each = entries.length > 1 ? " each" : "";
  const text = `${what}: ${channels} ${channels === "1" ? "channel" : "channels"}${each}`;
  return el("li.key", { "--colour": `var(--${entries[0].tint})` }, text);
}

function describe(region, { level, channels, patches }) {
  if (!level) return `Patch ${region} passes on ${counted(channels, "channel")}.`;
  const size = counted(patches.length, "patch", "patches");
  return `This region of level ${level} sums up ${size} in ${counted(channels, "channel")}.`;
}
