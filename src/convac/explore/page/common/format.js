// Numbers as text, spelled as the library spells them.

export const whole = (number) => number.toLocaleString("en");

export const counted = (count, noun, plural = `${noun}s`) =>
  `${whole(count)} ${count === 1 ? noun : plural}`;

/** At least so many significant digits, and all those before the point. */
export function figure(number, digits = 3) {
  const size = Math.abs(number);
  if (size >= 1e12 || (size > 0 && size < 1e-5)) return number.toExponential(digits - 1);
  const precision = { maximumSignificantDigits: digits, maximumFractionDigits: 0 };
  return number.toLocaleString("en", { ...precision, roundingPriority: "morePrecision" });
}

export const tenths = (number) => (number < 100 ? number.toFixed(1) : figure(number));

export const signed = (number, spell = figure) =>
  (number < 0 ? "−" : "+") + spell(Math.abs(number));

/** Never rounds to certainty. */
export function percent(share) {
  if (share < 0.0005) return "<0.1%";
  return share >= 0.9995 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}
