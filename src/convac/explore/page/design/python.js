// The Python that gives the figures on screen.

import { button, el, fill } from "../common/dom.js";
import { optionsOf } from "./settings.js";

const CONFIRMATION_MS = 2000;

/** The library has accepted these values, so they are only numbers, names, and lists of those. */
const literal = (value) =>
  Array.isArray(value) ? `(${value.map(literal).join(", ")})` : JSON.stringify(value);

function partLines({ name, mask, grid, shape }) {
  if (name) return [`part = ${literal(name)}`];
  const rows = mask.replaceAll("1", "#").replaceAll("0", ".").match(RegExp(`.{${grid[1]}}`, "g"));
  const cells =
    shape.length === 1
      ? '[patch == "#" for patch in painted.strip()]'
      : '[[patch == "#" for patch in row] for row in painted.split()]';
  return ['painted = """', ...rows, '"""', `part = ${cells}`];
}

function networkLines({ letter, settings, isUnrefined }) {
  const name = letter.toLowerCase();
  const geometry = settings.geometry.includes("+")
    ? `Geometry.named(${literal(settings.geometry)}, shape)`
    : `Geometry.${settings.geometry}(shape)`;
  const options = Object.entries(optionsOf(settings)).map(([key, value]) =>
    key === "skips" ? `skips=[${value.map(literal).join(", ")}]` : `${key}=${literal(value)}`,
  );
  return [
    "",
    `${name} = Architecture(${geometry}, ${options.join(", ")})`,
    `rank = separation_rank(${name}, part${isUnrefined ? ", effort=0" : ""})`,
    `print(f"${letter}: {rank}; {${name}.parameter_count:,} parameters; cut: {rank.cut}")`,
  ];
}

function program(partition, cards) {
  const { shape } = partition;
  return [
    "from convac import Architecture, Geometry, separation_rank",
    "",
    `shape = ${literal(shape.length === 1 ? shape[0] : shape)}`,
    ...partLines(partition),
    ...cards.filter((card) => card.answer).flatMap(networkLines),
    "",
  ].join("\n");
}

export function pythonPanel() {
  const code = el("code");
  const status = el("span.note", { role: "status" });

  async function copy() {
    try {
      await navigator.clipboard.writeText(code.textContent);
      fill(status, "Copied");
      setTimeout(() => fill(status), CONFIRMATION_MS);
    } catch {
      getSelection().selectAllChildren(code);
      fill(status, "The browser would not copy. The code is selected.");
    }
  }

  return {
    element: el(
      "section.panel.python",
      el("header", el("h2", "Python"), status, button("Copy", copy)),
      el("pre", { tabindex: 0 }, code),
    ),
    show: (partition, cards) => fill(code, program(partition, cards)),
  };
}
