// A row's cells as a form: which of them are shown, and in what order.

import { button, el, fill, labelled, note, select } from "../common/dom.js";
import { whole } from "../common/format.js";
import { CellLine } from "./line.js";

/** A wider row is shown in pages, and gets ways to search and sort its columns. */
const PER_PAGE = 30;

export class CellEditor {
  /** The text of each cell. */
  texts = [];
  #described;
  #onEdit;
  #original = [];
  #answer = {};
  /** The lines on screen, by column. */
  #lines = new Map();
  #list = el("div.lines");
  #limit = PER_PAGE;
  #search = el("input", { type: "search", oninput: () => this.#layOut() });
  #order;
  #more = button("", () => {
    this.#limit += PER_PAGE;
    this.#layOut();
  });

  /** `onEdit(column, text, isTyped)` follows each change. */
  constructor(described, onEdit) {
    [this.#described, this.#onEdit] = [described, onEdit];
    const measure = described.kind === "density" ? "Surprise" : "Share";
    const orders = { file: "as in the file", size: `by ${measure.toLowerCase()}` };
    this.#order = select(orders, "file", { onchange: () => this.#layOut() });
    const finder = [labelled("Find a column", this.#search), labelled("Order", this.#order)];
    this.element = el(
      "div.cells",
      described.columns.length > PER_PAGE && el("div.fields", finder),
      el("div.heads", ["Column", "Cell", measure].map((text) => el("span", text))),
      this.#list,
      this.#more,
    );
  }

  get names() {
    return this.#described.columns.map(({ name }) => name);
  }

  load(original, edits) {
    this.#original = original;
    this.texts = original.map((text, column) => edits[column] ?? text ?? "");
    this.#layOut();
  }

  /** Puts the cursor in a cell, which a wide row may first have to find. */
  focus(column) {
    if (!this.#lines.has(column)) {
      this.#search.value = this.names[column];
      this.#layOut(column);
    }
    this.#lines.get(column).field.focus();
  }

  /** Shows an error at one cell, and takes away any other. */
  refuse(refused, message) {
    if (refused !== undefined && !this.#lines.has(refused)) this.focus(refused);
    for (const [column, line] of this.#lines) line.refuse(column === refused && message);
  }

  annotate(answer) {
    this.#answer = answer;
    const isTyping = this.#list.contains(document.activeElement);
    if (this.#order.value === "size" && !isTyping) this.#layOut();
    else this.#mark();
  }

  get #figures() {
    return (this.#described.kind === "density" ? this.#answer.surprise : this.#answer.shares) ?? [];
  }

  #layOut(first) {
    const [wanted, names, figures] = [this.#search.value.toLowerCase(), this.names, this.#figures];
    const found = [...names.keys()].filter((at) => names[at].toLowerCase().includes(wanted));
    const size = (at) => (this.#order.value === "size" ? Math.abs(figures[at] ?? 0) : 0);
    found.sort((a, b) => (b === first) - (a === first) || size(b) - size(a));
    const shown = found.slice(0, this.#limit);
    this.#lines = new Map(shown.map((column) => [column, this.#line(column)]));
    const elements = [...this.#lines.values()].map(({ element }) => element);
    fill(this.#list, shown.length ? elements : note("No column has such a name."));
    fill(this.#more, `Show more columns (${whole(found.length - shown.length)} left)`);
    this.#more.hidden = found.length === shown.length;
    this.#mark();
  }

  #line(column) {
    const onEdit = (text, isTyped) => {
      this.texts[column] = text;
      this.#onEdit(column, text, isTyped);
    };
    const described = this.#described.columns[column];
    const texts = [this.#original[column], this.texts[column]];
    return new CellLine(`cell-${column}`, described, ...texts, onEdit);
  }

  #mark() {
    const { unseen, surprise, expected, fills, uncertainty } = this.#answer;
    const { odd, kind } = this.#described;
    const figures = this.#figures;
    const largest = figures.reduce((most, each) => Math.max(most, Math.abs(each)), 0);
    for (const [column, line] of this.#lines) {
      line.showFindings({
        value: fills?.[column],
        uncertainty: uncertainty?.[column],
        isUnseen: unseen?.[column],
        isOdd: surprise?.[column] >= odd,
        expected: expected?.[column],
      });
      if (kind === "density") line.showSurprise(figures[column], odd);
      else line.showShare(figures[column], largest);
    }
  }
}
