// What stands out among a row's cells: the gaps worth measuring, and the odd values.

import { bar, button, el, note } from "../common/dom.js";
import { figure } from "../common/format.js";
import { barList, likeliest } from "./predictions.js";

const MOST_LISTED = 6;
/** In nats. Less than this is rounding. */
const LEAST_INFORMATION = 1e-6;

/** The columns that `isListed` accepts, the largest figure first. */
const ranked = (figures, isListed) =>
  [...figures.keys()].filter(isListed).sort((a, b) => figures[b] - figures[a]);

const linkTo = (editor, column) =>
  button(editor.names[column], () => editor.focus(column), { class: "link" });

export function nextMeasurements({ information }, editor) {
  const gaps = ranked(information, (column) => information[column] > LEAST_INFORMATION);
  if (!gaps.length) {
    const hasGap = editor.texts.some((text) => !text.trim());
    const reason = hasGap ? "No gap would tell anything." : "This row has no gaps.";
    return note(`${reason} Blank a cell to see what measuring it is worth.`);
  }
  const rows = gaps
    .slice(0, MOST_LISTED)
    .map((column) => [
      linkTo(editor, column),
      bar(0, information[column] / information[gaps[0]]),
      figure(information[column], 2),
    ]);
  return [barList(rows), note("What each gap is expected to tell of the target, in nats.")];
}

export function oddCells({ surprise, expected, unseen }, editor, { odd }) {
  const item = (column) => {
    const usual = expected?.[column] ?? null;
    const why =
      usual === null ? "unlike any in training" : ["against ", el("bdi", usual), " expected"];
    return el("li", linkTo(editor, column), " is ", el("bdi", editor.texts[column]), ", ", why);
  };
  const columns = ranked(surprise ?? unseen, (at) => unseen[at] || surprise?.[at] >= odd);
  const rest = columns.length - MOST_LISTED;
  const listing = columns.length > 0 && [
    el("ul.listing", columns.slice(0, MOST_LISTED).map(item)),
    rest > 0 && note(`And ${rest} more.`),
  ];
  if (!surprise) {
    const advice = note("To judge each by its row, add ", el("code", "--density MODEL"));
    return [listing || el("p", "Each value is like some in training."), advice];
  }
  if (listing) return listing;
  const [nearest] = ranked(surprise, (at) => surprise[at] >= odd / 2);
  if (nearest === undefined) return el("p", "No cell is odd, given the rest.");
  return [el("p", "No cell is odd by itself. The nearest:"), el("ul.listing", item(nearest))];
}

export function sharesMeaning({ classes }) {
  const name = classes && el("bdi", likeliest(classes).name);
  const what = name ? ["the log-odds of ", name] : "the prediction";
  return ["The shares add up to ", what, ", less what the model says when it knows nothing."];
}
