// The view of a table model: edit or blank a row's cells, and watch the answers follow.

import { Channel } from "../common/channel.js";
import { alertBox, button, el, fill, glanceBar, note, panel } from "../common/dom.js";
import { whole } from "../common/format.js";
import { stored } from "../common/store.js";
import { SampleBrowser } from "./browser.js";
import { CellEditor } from "./cells.js";
import { nextMeasurements, oddCells, sharesMeaning } from "./findings.js";
import { classChart, forecastChart, headlineIn, oddness, waiting } from "./predictions.js";

const PER_PAGE = 6;
/** Half-typed text, such as "-" or "2020-", should not flash an error. */
const TYPING_PAUSE_MS = 200;

export function tableView(described) {
  const { columns, kind, target, count, has_density } = described;
  const predicts = kind !== "density";
  // `edits` maps a column's number to what was typed there. A `sample` of null is a blank row.
  const [state, save] = stored("table", { sample: count ? 0 : null, edits: {} });
  const blanks = columns.map(() => null);
  let [original, answer] = [blanks, {}];

  const editor = new CellEditor(described, (column, text, isTyped) => {
    state.edits[column] = text;
    if (text === (original[column] ?? "")) delete state.edits[column];
    ask(isTyped ? TYPING_PAUSE_MS : 0);
  });
  const browsing = {
    noun: "Row",
    perPage: PER_PAGE,
    render: (samples) => preview(samples, described),
    onChoose: (sample) => open(sample, {}),
  };
  const browser = count ? new SampleBrowser(described, browsing) : null;

  const title = el("h2");
  const problem = alertBox();
  const prediction = el("div.prediction", { "aria-live": "polite" }, predicts && waiting());
  const score = el("div.anomaly-score", !predicts && waiting());
  const [meaning, next, odd] = [note(), el("div.information"), el("div.surprise")];
  const nextPanel = Object.assign(panel("What to measure next", next), { hidden: true });
  const reset = button("Undo edits", () => open(state.sample, {}));
  const blankAll = button("Blank all", () => {
    const filled = [...original.keys()].filter((column) => original[column] !== null);
    open(state.sample, Object.fromEntries(filled.map((column) => [column, ""])));
  });
  const steppers = [
    button("‹", () => open(state.sample - 1, {}), { "aria-label": "Previous row" }),
    button("›", () => open(state.sample + 1, {}), { "aria-label": "Next row" }),
  ];
  const row = el(
    "section.panel.row",
    el("header", title, el("div.toolbar", count > 0 && [steppers, reset], blankAll)),
    problem,
    editor.element,
    meaning,
  );
  const verdict = predicts
    ? panel(target ? ["Prediction of ", el("bdi", target)] : "Prediction", prediction)
    : panel("How odd is the row?", score);
  const oddPanel = panel("Odd cells", odd, predicts && has_density && score);
  const glance = glanceBar();
  const findings = el("div.findings", verdict, nextPanel, oddPanel);
  const element = el("div.table", el("div.beside", row, findings), browser?.element, glance);

  const answers = new Channel("row", element, {
    show(part) {
      answer = { ...answer, ...part };
      if (part.classes) fill(prediction, classChart(part.classes, described));
      if (part.forecast) fill(prediction, forecastChart(part.forecast));
      if ("anomaly_score" in part) fill(score, oddness(part.anomaly_score, "row"));
      if (part.shares) fill(meaning, sharesMeaning(answer));
      if (part.information) {
        nextPanel.hidden = false;
        fill(next, nextMeasurements(answer, editor));
      }
      if (has_density ? part.surprise : part.unseen) fill(odd, oddCells(answer, editor, described));
      editor.annotate(answer);
      fill(glance, headlineIn(verdict));
    },
    fail(message, { column }) {
      editor.refuse(column, message);
      fill(problem, column === undefined && message);
    },
  });
  const loader = new Channel("cells", row, {
    show: ({ cells }, { sample, edits }) => load(sample, cells, edits),
    fail: (message) => fill(problem, message),
  });

  function ask(delay) {
    save();
    reset.disabled = !Object.keys(state.edits).length;
    answers.askAfter(delay, state);
  }

  function open(sample, edits) {
    if (sample === null) load(sample, blanks, edits);
    else loader.ask({ sample, edits });
  }

  function load(sample, cells, edits) {
    Object.assign(state, { sample, edits });
    original = cells;
    fill(title, sample === null ? "A new row" : `Row ${whole(sample + 1)}`);
    steppers[0].disabled = sample === 0;
    steppers[1].disabled = sample === count - 1;
    browser?.show(sample);
    editor.load(cells, edits);
    ask(0);
  }

  open(state.sample, state.edits);
  return element;
}

/** The first columns of some rows, after their labels. */
function preview(samples, { columns, target }) {
  const hasLabels = samples.some(({ label }) => label !== null);
  const names = columns.slice(0, samples[0].cells.length).map(({ name }) => name);
  const heads = ["Row", ...(hasLabels ? [target || "label"] : []), ...names];
  const rows = samples.map(({ pick, position, label, cells }) => {
    const chooser = pick(String(position + 1));
    const texts = hasLabels ? [label, ...cells] : cells;
    const onclick = (event) => event.target !== chooser && chooser.click();
    return el("tr", { onclick }, el("th", chooser), texts.map((text) => el("td", text)));
  });
  return el("table", el("thead", el("tr", heads.map((text) => el("th", text)))), el("tbody", rows));
}
