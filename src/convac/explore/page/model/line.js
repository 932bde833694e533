// One cell of a row: its field, and what the model says of it.

import { alertBox, bar, button, el, fill, track } from "../common/dom.js";
import { figure, percent, signed, tenths } from "../common/format.js";

export class CellLine {
  #column;
  #original;
  /** For a category, the choice that leaves it blank. */
  #blank = el("option", { value: "" });
  #toggle;
  #measure = el("span.measure");
  #remark;
  #problem = alertBox();

  /** `original` is the file's text, or null. `onEdit(text, isTyped)` follows each change. */
  constructor(id, column, original, text, onEdit) {
    [this.#column, this.#original] = [column, original];
    const { name, categories, range } = column;
    const edit = (isTyped) => {
      this.#refresh();
      onEdit(this.field.value, isTyped);
    };
    const shared = { id, "aria-describedby": `${id}-remark`, oninput: () => edit(!categories) };
    if (categories) {
      const values = [...new Set([...categories, original, text])].filter(Boolean);
      const options = values.map((value) => el("option", { value }, value));
      this.field = el("select", shared, this.#blank, options);
    } else {
      const title = range && `In training, about ${range.join(" to ")}`;
      this.field = el("input", { ...shared, title, autocomplete: "off", spellcheck: "false" });
    }
    this.field.value = text;
    this.#toggle = button("", () => {
      this.field.value = this.field.value ? "" : original;
      edit(false);
    });
    this.#remark = el("span.remark", { id: `${id}-remark` });
    this.element = el(
      "div.line",
      el("label", { for: id, title: name }, name),
      el("span.entry", this.field, this.#toggle),
      this.#measure,
      this.#remark,
      this.#problem,
    );
    this.#refresh();
  }

  get #isBlank() {
    return !this.field.value.trim();
  }

  refuse(message) {
    this.field.ariaInvalid = String(Boolean(message));
    fill(this.#problem, message);
  }

  /** Shows what the gap probably holds, or why the value is odd. */
  showFindings({ value, uncertainty, isUnseen, isOdd, expected }) {
    const guess = guessOf(this.#column.kind, value, uncertainty);
    if (this.#column.categories) fill(this.#blank, this.#isBlank ? guess : "blank");
    else this.field.placeholder = guess;
    const remarks = [
      isUnseen && "Unlike any value in training. ",
      isOdd && ["Odd here: the model expected ", el("bdi", expected), "."],
    ];
    fill(this.#remark, !this.#isBlank && remarks);
    this.element.classList.toggle("odd", this.#remark.hasChildNodes());
  }

  /** All shares get as many decimals as give the largest three digits. A gap may have one too. */
  showShare(share, largest) {
    if (!Number.isFinite(share) || (!share && this.#isBlank)) return fill(this.#measure);
    const decimals = Math.max(0, 2 - Math.floor(Math.log10(largest || 1)));
    const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
    const spell = (size) => (decimals > 6 ? figure(size) : size.toLocaleString("en", digits));
    const end = 0.5 + share / (largest || 1) / 2;
    this.#gauge(bar(0.5, end, share < 0 ? "against" : "plain"), signed(share, spell));
  }

  /** The mark, half way along, is where a cell becomes odd. */
  showSurprise(nats, odd) {
    if (!Number.isFinite(nats) || this.#isBlank) return fill(this.#measure);
    const end = Math.min(nats / odd / 2, 1);
    this.#gauge(bar(0, end, nats >= odd ? "against" : "plain"), tenths(nats));
  }

  #gauge(sized, text) {
    fill(this.#measure, track(sized, bar(0.5, 0.5, "tick")), el("span.value", text));
  }

  #refresh() {
    const { value } = this.field;
    fill(this.#toggle, value ? "×" : "↺");
    const action = `${value ? "Blank" : "Restore"} ${this.#column.name}`;
    this.#toggle.title = this.#toggle.ariaLabel = action;
    this.#toggle.disabled = !value && !this.#original;
    this.element.classList.toggle("blank", !value);
    this.element.classList.toggle("edited", value !== (this.#original ?? ""));
  }
}

function guessOf(kind, value, uncertainty) {
  if (kind === "identifier") return "only its presence counts";
  if (value === null || value === undefined) return "blank";
  if (kind === "category") return `${value}? ${percent(1 - uncertainty)}`;
  if (kind !== "number" || !uncertainty) return `${value}?`;
  const spread = figure(uncertainty, 2);
  const decimals = (text) => /\.(\d+)$/.exec(text)?.[1].length ?? 0;
  const isTooFine = uncertainty > 1e-5 && decimals(value) > decimals(spread) && isFinite(value);
  const rounded = isTooFine ? Number(value).toFixed(decimals(spread)) : value;
  return `${rounded.replace(/^-(?=[0.]+$)/, "")} ± ${spread}`;
}
