// Builds elements. Strings only ever become text nodes or attribute values, never markup.

/**
 * `el("p.note", { title: "…", onclick }, "text", child)`. The attributes may be left out.
 * Children may come in arrays, and any that is null, undefined or false is skipped.
 */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (isGiven(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...rest);
}

/** Replaces an element's children, given as for `el`. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isGiven));
  return element;
}

const isGiven = (value) => value !== null && value !== undefined && value !== false;

export const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, label);

export const labelled = (label, control) => el("label.field", el("span", label), control);

export const panel = (title, ...children) => el("section.panel", el("h2", title), children);

export const note = (...children) => el("p.note", children);

/** A place for an error. It takes no room while it is empty. */
export const alertBox = (message) => el("p.alert", { role: "alert" }, message);

/** In a narrow window, repeats the main answer at the bottom, where it stays in sight. */
export const glanceBar = (...children) => el("div.glance", { "aria-hidden": "true" }, children);

/** A drop-down list of `choices`, which maps values to labels. */
export function select(choices, value, attributes = {}) {
  const options = Object.entries(choices).map(([key, label]) =>
    el("option", { value: key, selected: key === String(value) }, label),
  );
  return el("select", attributes, options);
}

/** A bar from `from` to `to`, which are shares of its track. */
export const bar = (from, to, kind = "plain") =>
  el(`span.bar.${kind}`, { "--from": Math.min(from, to), "--to": Math.max(from, to) });

export const track = (...bars) => el("span.track", { "aria-hidden": "true" }, bars);
