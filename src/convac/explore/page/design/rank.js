// A rank in words and figures.

import { el, note } from "../common/dom.js";
import { counted } from "../common/format.js";

/** The library's "1.34e154" as a power of ten. */
function power(text) {
  const [mantissa, exponent] = text.split("e");
  const spoken = el("span.unseen", "^");
  return el("span.number", mantissa, exponent && ["×10", spoken, el("sup", exponent)]);
}

export const bounds = ({ lower, upper, probable }) =>
  el("span.bounds", power(lower), !probable && [" to ", power(upper)]);

export function certainty({ exact, probable, lower_method, upper_method }) {
  const title = `The lower bound is by ${lower_method}, and the upper by ${upper_method}`;
  const label = exact ? "exact" : probable ? "almost surely" : "certified bounds";
  return el(probable ? "span.badge.good" : "span.badge", { title }, label);
}

/** What sets this rank apart from the usual one, if anything does. */
export function meaning({ exact, probable, upper, templates, holds_for }) {
  const sentences = [
    templates && `For ${holds_for}, on ${counted(templates, "template")} per patch. `,
    probable && !exact && ["Found by a random test. It is certainly at most ", power(upper), "."],
  ].filter(Boolean);
  return sentences.length > 0 && note(sentences);
}
