// One network's card: its settings, its rank, and the cut that limits that rank.

import { Channel } from "../common/channel.js";
import { alertBox, button, el, fill } from "../common/dom.js";
import { whole } from "../common/format.js";
import { CutFigures } from "./cut.js";
import { bounds, certainty, meaning } from "./rank.js";
import { optionsOf, settingsForm } from "./settings.js";

export class NetworkCard {
  /** The latest part of an answer; null before the first, and while the settings are refused. */
  answer = null;
  /** Whether the bounds could not be refined, and so are those of `effort=0`. */
  isUnrefined = false;
  isRefused = false;
  letter = "";
  #partition = null;
  #channel;
  #onAnswer;
  #title = el("h2");
  #remove;
  #summary = el("div.summary");
  #figures = new CutFigures();
  #result = el("div.result", { hidden: true }, this.#summary, this.#figures.element);
  #problem = alertBox();

  constructor(settings, described, { onSettings, onAnswer, onRemove }) {
    this.settings = settings;
    this.#onAnswer = onAnswer;
    this.#remove = button("Remove", onRemove, { class: "quiet" });
    const form = settingsForm(settings, described, () => {
      onSettings();
      if (this.#partition) this.setPartition(this.#partition, false);
    });
    const header = el("header", this.#title, this.#remove);
    this.element = el("section.panel.network", header, form, this.#problem, this.#result);
    this.#channel = new Channel("rank", this.element, {
      show: (part, request) => this.#show(part, request),
      fail: (message, { late }) => this.#fail(message, late),
    });
  }

  setPlace(letter, isRemovable) {
    this.letter = letter;
    fill(this.#title, `Network ${letter}`);
    this.#remove.hidden = !isRemovable;
    this.#remove.ariaLabel = `Remove network ${letter}`;
  }

  setPartition(partition, isStroke) {
    this.#partition = partition;
    const { geometry } = this.settings;
    const request = { ...partition, geometry, options: optionsOf(this.settings) };
    if (isStroke) this.#channel.follow(request);
    else this.#channel.ask(request);
  }

  close() {
    this.#channel.close();
    this.#figures.close();
    this.element.remove();
  }

  #show(answer, request) {
    this.answer = answer;
    this.#result.hidden = false;
    this.#figures.show(answer, request);
    this.#summarise();
  }

  #summarise() {
    const { rank, final, parameters } = this.answer;
    const isRefining = !final && !this.isUnrefined;
    const term = (name, ...value) => el("div", el("dt", name), el("dd", value));
    const badge = isRefining ? el("span.badge.working", "refining") : certainty(rank);
    const terms = [
      term(["Separation rank ", badge], bounds(rank)),
      term("Parameters", whole(parameters)),
    ];
    fill(this.#summary, el("dl", terms), meaning(rank));
    this.#onAnswer();
  }

  #fail(message, isLate) {
    fill(this.#problem, message);
    this.isUnrefined = Boolean(message && isLate);
    this.isRefused = Boolean(message && !isLate);
    if (this.isUnrefined) this.#summarise();
    if (!this.isRefused) return;
    this.answer = null;
    this.#result.hidden = true;
    this.#onAnswer();
  }
}
