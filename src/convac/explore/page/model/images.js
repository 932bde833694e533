// The view of an image model: rub out pixels, and watch the answers follow.

import { Channel } from "../common/channel.js";
import { alertBox, button, el, fill, glanceBar, note, panel } from "../common/dom.js";
import { percent } from "../common/format.js";
import { Painter } from "../common/painter.js";
import { stored } from "../common/store.js";
import { SampleBrowser } from "./browser.js";
import { classChart, headlineIn, oddness, waiting } from "./predictions.js";

const PER_PAGE = 24;
/** Each says whether to rub out a pixel, from its place as shares of the height and the width. */
const PATTERNS = {
  "lower half": (down) => down >= 0.5,
  "right half": (_, across) => across >= 0.5,
  "50% at random": () => Math.random() < 0.5,
  "90% at random": () => Math.random() < 0.9,
  "restore all": () => false,
};

export function imagesView(described) {
  const { shape, kind, has_density, count } = described;
  if (!count) {
    const command = el("code", "convac explore MODEL DATA");
    return panel("No images", el("p", "Name a file of images after the model: ", command));
  }
  const [rows, columns] = shape;
  const [state, save] = stored("images", {
    sample: 0,
    mask: "0".repeat(rows * columns),
    tool: "1",
    brush: Math.max(1, Math.round(Math.max(rows, columns) / 6)),
  });

  const original = picture("The image");
  const painter = new Painter({
    label: "Pixels to rub out",
    tools: ["Rub out", "Restore"],
    meanings: ["rubbed out", "present"],
    settings: state,
    backdrop: original,
    onSettings: save,
    onChange: (mask) => channel.follow(changed({ mask })),
    draw: (grid, mask, { colour }) => grid.fill((cell) => mask[cell] === "1" && colour("rubbed")),
  });
  const rubbed = el("p.legend");
  const patterns = Object.entries(PATTERNS).map(([name, pattern]) =>
    button(name, () => rubOut(pattern)),
  );
  const browser = new SampleBrowser(described, {
    noun: "Image",
    perPage: PER_PAGE,
    render: (samples) => el("div.thumbnails", samples.map(thumbnail)),
    onChoose: choose,
  });

  const problem = alertBox();
  const classes = el("div.classes", waiting());
  const score = el("div.anomaly-score", kind === "density" && waiting());
  const completion = picture("The completion");
  const shares = picture("Shares of the prediction");
  const underShares = picture("");
  const uncertainty = picture("The uncertainty of each rubbed-out pixel");
  const draws = el("div.draws");
  const figure = (part, caption, ...content) =>
    el(`figure.${part}`, el("div.layers", content), el("figcaption", caption));

  const [glimpse, headline] = [picture(""), el("div")];
  const reasons = figure("shares", SHARES, underShares, shares);
  const completions = el(
    "div.maps",
    figure("completion", has_density ? "The mean of each gap" : BLEND, completion),
    has_density && figure("uncertainty", "Where it is unsure", uncertainty),
    has_density && el("figure", draws, el("figcaption", "Four draws")),
  );
  const element = el(
    "div.images",
    { "--aspect": columns / rows },
    panel("Image", painter.element, rubbed, el("div.chips", patterns), problem),
    el(
      "div.answers",
      kind === "classifier" && panel("Class", classes, reasons),
      panel("Completion", completions, has_density ? score : note(BETTER)),
    ),
    browser.element,
    glanceBar(glimpse, headline),
  );

  const showers = {
    picture: (source) => (original.src = underShares.src = source),
    classes: (found) => fill(classes, classChart(found, described)),
    completion: (source) => (completion.src = glimpse.src = source),
    shares: (source) => (shares.src = source),
    uncertainty: (source) => (uncertainty.src = source),
    draws: (sources) => fill(draws, sources.map((source) => picture("A draw", source))),
    anomaly_score: (found) => fill(score, oddness(found, "image")),
  };
  const channel = new Channel("image", element, {
    show(part) {
      for (const [key, value] of Object.entries(part)) showers[key](value);
      fill(headline, headlineIn(kind === "classifier" ? classes : score));
    },
    fail: (message) => fill(problem, message),
  });

  /** Changes the state, and returns the request for it. */
  function changed(changes) {
    const { sample, mask } = Object.assign(state, changes);
    save();
    const share = mask.replaceAll("0", "").length / mask.length;
    const amount = share === 1 ? "All" : percent(share);
    const label = share ? `${amount} rubbed out` : "Drag over the image to rub out pixels";
    fill(rubbed, el("span.key", { "--colour": "var(--rubbed)" }, label));
    return { sample, mask };
  }

  function rubOut(pattern) {
    const mask = Array.from(state.mask, (_, cell) =>
      Number(pattern(Math.floor(cell / columns) / rows, (cell % columns) / columns)),
    ).join("");
    painter.load(shape, mask);
    channel.ask(changed({ mask }));
  }

  function choose(sample) {
    browser.show(sample);
    channel.ask(changed({ sample }));
  }

  painter.load(shape, state.mask);
  choose(state.sample);
  return element;
}

const SHARES = "Each region's share of the prediction. Blue speaks for it, orange against.";
const BLEND = "Gaps filled from each class's mean image, by its probability";
const BETTER = [
  "A classifier does not model pixels, so this is rough. For a real completion, give a density: ",
  el("code", "--density MODEL"),
];

const picture = (alt, src) => el("img.pixels", { alt, src, draggable: "false" });

const thumbnail = ({ pick, picture: source, label }) =>
  pick(picture("", source), label !== null && el("span", label));
