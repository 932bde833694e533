// The Design view: one partition, and a few networks side by side.

import { Channel } from "../common/channel.js";
import { alertBox, button, el, fill, glanceBar, labelled, note, panel } from "../common/dom.js";
import { counted, whole } from "../common/format.js";
import { Painter } from "../common/painter.js";
import { stored } from "../common/store.js";
import { atAGlance, comparison } from "./comparison.js";
import { NetworkCard } from "./network.js";
import { pythonPanel } from "./python.js";
import { DEFAULT_SETTINGS } from "./settings.js";

/** Each holds a connection while it is refined, and browsers allow six. */
const LETTERS = ["A", "B", "C", "D"];
const FIRST_PARTITION = "left-right";
const SMALLEST_RULED_CELL = 6;

export function designView(described) {
  const [state, save] = stored("design", {
    grid: [16, 16],
    mask: null,
    name: FIRST_PARTITION,
    tool: "1",
    brush: 2,
    networks: ["square", "mirror"].map((geometry) => ({ ...DEFAULT_SETTINGS, geometry })),
  });
  const cards = [];
  const shelf = el("div.shelf");
  const compared = el("div", { "aria-live": "polite" });
  const glance = glanceBar();
  const sides = el("p.legend");
  const problem = alertBox();
  const python = pythonPanel();
  const add = button("Add a network", () => addNetwork(), { class: "add" });

  const painter = new Painter({
    label: "The partition",
    tools: [key("i", "Side I"), key("j", "Side J")],
    meanings: ["side I", "side J"],
    settings: state,
    onSettings: save,
    onChange: (mask) => setPartition({ mask, name: null }, true),
    draw(grid, mask, { colour, unit }) {
      grid.fill((cell) => colour(mask[cell] === "1" ? "side-i" : "side-j"));
      if (grid.cellSize >= SMALLEST_RULED_CELL * unit) grid.outline((cell) => cell, "#fff3", unit);
    },
  });
  const named = described.partitions.map((name) => button(name, () => pick(name, state.grid)));
  const lengths = state.grid.map((value) =>
    el("input", { type: "number", min: 1, max: described.limits.side, value, oninput: resize }),
  );
  const controls = panel(
    "Partition",
    note("Drag to move patches from side to side."),
    painter.element,
    sides,
    el("div.chips", named, button("clear", clear)),
    el("div.fields", labelled("Rows", lengths[0]), labelled("Columns", lengths[1])),
    problem,
  );

  const picker = new Channel("partition", controls, {
    show: ({ mask }, { name, grid }) => replaceMask({ mask, name, grid }),
    fail: (message) => fill(problem, message),
  });

  function pick(name, grid) {
    picker.ask({ name, grid, shape: shapeOf(grid) });
  }

  function resize() {
    const grid = lengths.map((input) => input.valueAsNumber);
    if (!grid.some(Number.isNaN)) pick(state.name ?? FIRST_PARTITION, grid);
  }

  function clear() {
    replaceMask({ mask: "0".repeat(state.mask.length), name: null });
  }

  function replaceMask(changes) {
    painter.load(changes.grid ?? state.grid, changes.mask);
    lengths.forEach((input, axis) => {
      if (input !== document.activeElement) input.value = (changes.grid ?? state.grid)[axis];
    });
    setPartition(changes, false);
  }

  function setPartition(changes, isStroke) {
    Object.assign(state, changes);
    save();
    for (const chip of named) chip.ariaPressed = String(chip.textContent === state.name);
    const count = state.mask.replaceAll("0", "").length;
    fill(
      sides,
      key("i", `${counted(count, "patch", "patches")} in I`),
      key("j", `${whole(state.mask.length - count)} in J`),
    );
    for (const card of cards) card.setPartition(partition(), isStroke);
  }

  function partition() {
    const { grid, mask, name } = state;
    return { grid, shape: shapeOf(grid), mask, name };
  }

  function summarise() {
    fill(compared, comparison(cards));
    fill(glance, atAGlance(cards));
    if (state.mask) python.show(partition(), cards);
  }

  function addCard(settings) {
    const card = new NetworkCard(settings, described, {
      onSettings: save,
      onAnswer: summarise,
      onRemove() {
        cards.splice(cards.indexOf(card), 1);
        card.close();
        arrange();
        add.focus();
      },
    });
    cards.push(card);
    shelf.append(card.element);
    return card;
  }

  function addNetwork() {
    const used = cards.map((card) => card.settings.geometry);
    const geometry = described.geometries.find((each) => !used.includes(each));
    const card = addCard({ ...cards.at(-1).settings, geometry });
    card.setPartition(partition(), false);
    arrange();
    card.element.querySelector("select").focus();
  }

  function arrange() {
    state.networks = cards.map((card) => card.settings);
    save();
    cards.forEach((card, at) => card.setPlace(LETTERS[at], cards.length > 1));
    add.hidden = cards.length === LETTERS.length;
    summarise();
  }

  state.networks.forEach(addCard);
  arrange();
  if (state.mask) replaceMask({ mask: state.mask });
  else pick(state.name, state.grid);

  const meaning = note(
    "The fewest terms g(I) g′(J) that add up to the network's output. At 1 it cannot relate the " +
      "two sides. Bars are logarithmic, and end at the most that any function has.",
  );
  return el(
    "div.design",
    el("div.side", controls, panel("Separation rank", compared, meaning)),
    el("div.stack", shelf, add, python.element),
    glance,
  );
}

/** To the library a single row is a sequence, which has one side. */
const shapeOf = ([rows, columns]) => (rows === 1 ? [columns] : [rows, columns]);

const key = (side, label) => el("span.key", { "--colour": `var(--side-${side})` }, label);
