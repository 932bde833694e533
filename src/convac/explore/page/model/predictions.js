// What a model says of a whole sample: classes, a forecast, or how odd it is.

import { bar, el, note, track } from "../common/dom.js";
import { figure, percent, signed, tenths, whole } from "../common/format.js";

/** In standard deviations: from here `convac check` lists a row. */
const ODD_SCORE = 4;

const headline = (value, remark) => el("p.headline", el("strong", value), " ", el("span", remark));

export const likeliest = (classes) =>
  classes.reduce((best, each) => (each.probability > best.probability ? each : best));

/** Rows of a name, a bar and a figure. */
export const barList = (rows) =>
  el(
    "ul.bars",
    rows.map(([name, bars, value]) =>
      el("li", el("span.name", name), track(bars), el("span.value", value)),
    ),
  );

export function classChart(classes, { class_count }) {
  const best = likeliest(classes);
  const rows = classes.map((each) => [
    [each.name, each.is_true && [" ", el("span.badge.good", "actual")]],
    bar(0, each.probability, each === best ? "plain" : "faint"),
    percent(each.probability),
  ]);
  const rest = class_count - classes.length;
  const more = rest > 0 && note(`And ${whole(rest)} more, each less likely.`);
  return [headline(best.name, percent(best.probability)), barList(rows), more];
}

/** `quantiles` are at 5, 25, 50, 75 and 95%. */
export function forecastChart({ mean, quantiles, blank, truth }) {
  const ends = [...quantiles, ...blank.quantiles, truth ?? mean];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const at = (value) => (value - low) / (high - low || 1);
  // Enough digits to tell the interval's ends apart, even around a large number.
  const lost = Math.ceil(Math.log10(Math.abs(mean) / (quantiles[4] - quantiles[0])));
  const spell = (value) => figure(value, 3 + Math.min(Math.max(lost || 0, 0), 9));
  const tick = (value) => bar(at(value), at(value), "tick");
  const row = (name, { quantiles: [least, lower, , upper, most], mean: middle }) => [
    name,
    [bar(at(least), at(most), "faint"), bar(at(lower), at(upper)), tick(middle)],
    spell(middle),
  ];
  const rows = [row("This row", { quantiles, mean }), row("A blank row", blank)];
  if (truth !== null) rows.push(["In the file", tick(truth), spell(truth)]);
  return [
    headline(spell(mean), `90% from ${spell(quantiles[0])} to ${spell(quantiles[4])}`),
    barList(rows),
    note("The bands hold 50% and 90% of the probability. The mark is the mean."),
  ];
}

export function oddness(score, noun) {
  if (score === null) return note(`This ${noun} has no anomaly score.`);
  const verdict = score >= ODD_SCORE ? "Odd" : "Ordinary";
  return [
    headline(verdict, `anomaly score ${signed(score, tenths)}`),
    note(`In standard deviations, among ${noun}s with the same gaps. From ${ODD_SCORE} it is odd.`),
  ];
}

/** A copy of the headline that a chart in `holder` starts with. */
export const headlineIn = (holder) => holder.querySelector(".headline")?.cloneNode(true);

/** Shown only if the first answer is slow. */
export const waiting = () =>
  el("p.note.waiting", "Working… The first answer after installing compiles code for a minute.");
