// A network's form, and the arguments of `Architecture` that it stands for.

import { el, labelled, select } from "../common/dom.js";

export const DEFAULT_SETTINGS = {
  geometry: "square",
  features: "2",
  widths: "8",
  growth: "0",
  sharing: "none",
  kernel: "1",
  kind: "product",
  skips: "",
};
const KINDS = {
  product: { label: "product", options: {} },
  full: { label: "full cores", options: { cores: "full" } },
  max: { label: "ReLU, max", options: { activation: "relu", pool: "max" } },
  average: { label: "ReLU, average", options: { activation: "relu", pool: "average" } },
};
const USUAL = { growth: 0, sharing: "none", kernel: 1 };

/** The form writes what is typed into `settings`, and then calls `onChange`. */
export function settingsForm(settings, { geometries, limits }, onChange) {
  const choice = (name, choices) => select(choices, settings[name], { name });
  const text = (name, extra) =>
    el("input", { name, value: settings[name], autocomplete: "off", ...extra });
  const count = (name, min) => text(name, { type: "number", min, max: limits[name] });
  const asIs = (names) => Object.fromEntries(names.map((name) => [name, name]));
  const kinds = Object.fromEntries(Object.entries(KINDS).map(([key, kind]) => [key, kind.label]));
  const fields = [
    ["Geometry", choice("geometry", asIs(geometries)), "Which patches are pooled together"],
    ["Widths", text("widths"), "Channels: one number, or one for each level, such as 4, 8, 8, 16"],
    ["Features", count("features", 1), "M, the representation functions of each patch"],
    ["Sharing", choice("sharing", asIs(["none", "full", "window"])), "Weights shared in a level"],
    ["Pooling", choice("kind", kinds), "What a window makes of its regions"],
    ["Kernel", count("kernel", 1), "3 makes each convolution read 3 × 3 regions"],
    ["Growth", count("growth", 0), "Each convolution also reads so many earlier outputs"],
    [
      "Skips",
      text("skips", { placeholder: "e.g. 0,2" }),
      "Pairs of convolutions, from and to; −1 is the features",
    ],
  ];
  const oninput = ({ target }) => {
    settings[target.name] = target.value;
    onChange();
  };
  return el(
    "div.settings",
    { oninput },
    fields.map(([label, control, title]) => Object.assign(labelled(label, control), { title })),
  );
}

/** Options that are as usual go unsaid. What is no number stays text, for the library to refuse. */
export function optionsOf(settings) {
  const number = (text) => (/^-?\d+$/.test(text) ? Number(text) : text);
  const numbers = (text) => (text.match(/[^\s,;()[\]]+/g) ?? []).map(number);
  const [widths, ends] = [numbers(settings.widths), numbers(settings.skips)];
  const skips = ends.flatMap((_, at) => (at % 2 ? [] : [ends.slice(at, at + 2)]));
  const options = {
    features: number(settings.features),
    widths: widths.length === 1 ? widths[0] : widths,
    sharing: settings.sharing,
    growth: number(settings.growth),
    ...(skips.length && { skips }),
    kernel: number(settings.kernel),
    ...KINDS[settings.kind].options,
  };
  return Object.fromEntries(Object.entries(options).filter(([key, each]) => USUAL[key] !== each));
}
