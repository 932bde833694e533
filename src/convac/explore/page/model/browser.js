// Pages through the data's samples, one of which is chosen. Only a page is ever fetched.

import { Channel } from "../common/channel.js";
import { alertBox, button, el, fill, note } from "../common/dom.js";
import { whole } from "../common/format.js";

export class SampleBrowser {
  #options;
  #count;
  #start = null;
  #chosen = null;
  #list = el("div.samples");
  #problem = alertBox();
  #number;
  #turners = [
    button("‹", () => this.#turn(-1), { "aria-label": "Previous page" }),
    button("›", () => this.#turn(1), { "aria-label": "Next page" }),
  ];
  #channel;

  /**
   * `render(samples)` lays out a page of `perPage`. Each sample gets its `position` and a function
   * `pick(...children)`, which makes the button that chooses it. `onChoose(position)` follows.
   */
  constructor({ count, is_shortened, title }, options) {
    const { noun, render, onChoose } = (this.#options = options);
    this.#count = count;
    this.#number = el("input", {
      type: "number",
      min: 1,
      max: count,
      oninput: ({ target }) => {
        if (target.value === "") return;
        if (target.validity.valid) onChoose(target.valueAsNumber - 1);
        else fill(this.#problem, `Choose a number from 1 to ${whole(count)}.`);
      },
    });
    const total = ` of ${is_shortened ? "the first " : ""}${whole(count)}`;
    const controls = el(
      "div.toolbar",
      el("label", `${noun} `, this.#number, total),
      button("Random", () => onChoose(Math.floor(Math.random() * count))),
      el("div.toolbar", this.#turners),
    );
    const header = el("header", el("div", el("h2", "Data"), note(title)), controls);
    this.element = el("section.panel.browser", header, this.#problem, this.#list);
    this.#channel = new Channel("samples", this.element, {
      show: ({ samples }, { start }) => {
        const listed = samples.map((sample, at) => {
          const position = start + at;
          const attributes = { value: position, "aria-label": `${noun} ${position + 1}` };
          const pick = (...children) => button(children, () => onChoose(position), attributes);
          return { ...sample, position, pick };
        });
        fill(this.#list, render(listed));
        this.#mark();
      },
      fail: (message) => fill(this.#problem, message),
    });
  }

  /** Marks a sample, or none if `position` is null, and turns to its page. */
  show(position) {
    const { perPage } = this.#options;
    this.#chosen = position;
    if (this.#number.valueAsNumber !== position + 1 || position === null) {
      this.#number.value = position === null ? "" : position + 1;
    }
    fill(this.#problem);
    this.#open(position === null ? (this.#start ?? 0) : position - (position % perPage));
    this.#mark();
  }

  #turn(pages) {
    this.#open(this.#start + pages * this.#options.perPage);
  }

  #open(start) {
    const { perPage } = this.#options;
    if (start === this.#start) return;
    this.#start = start;
    this.#turners[0].disabled = start === 0;
    this.#turners[1].disabled = start + perPage >= this.#count;
    this.#channel.ask({ start, count: perPage });
  }

  #mark() {
    for (const each of this.#list.querySelectorAll("button")) {
      each.ariaPressed = String(Number(each.value) === this.#chosen);
    }
  }
}
