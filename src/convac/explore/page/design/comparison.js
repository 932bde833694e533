// All the networks' ranks as bars on one scale.

import { bar, el, track } from "../common/dom.js";
import { bounds } from "./rank.js";

export function comparison(cards) {
  const ends = cards.flatMap(({ answer }) =>
    answer ? [answer.log10_ceiling, answer.rank.log10_upper] : [],
  );
  const end = Math.max(...ends, Number.MIN_VALUE);
  const rows = cards.map(({ letter, settings, answer, isRefused }) => {
    const rank = answer?.rank;
    const lower = rank?.log10_lower / end;
    const gap = rank && !rank.probable && bar(lower, rank.log10_upper / end, "faint");
    return el(
      "li",
      el("span", el("b", letter), ` ${settings.geometry}`),
      rank ? bounds(rank) : el("span.note", isRefused ? "no answer" : "…"),
      track(rank && bar(0, lower), gap),
    );
  });
  return el("ul.comparison", rows);
}

export const atAGlance = (cards) =>
  cards
    .filter(({ answer }) => answer)
    .map(({ letter, answer }) => el("span", el("b", letter), " ", bounds(answer.rank)));
