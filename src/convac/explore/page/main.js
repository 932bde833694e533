// Lays out a tab for each view that the server has. The address's fragment names the open one.

import { fetchViews } from "./common/channel.js";
import { alertBox, el } from "./common/dom.js";
import { designView } from "./design/view.js";
import { imagesView } from "./model/images.js";
import { tableView } from "./model/table.js";

const VIEWS = {
  design: { title: "Design", build: designView },
  images: { title: "Images", build: imagesView },
  table: { title: "Table", build: tableView },
};
const main = document.querySelector("main");
const nav = document.querySelector("nav");
const built = new Map();

function open(views) {
  const wanted = location.hash.slice(1);
  const name = Object.hasOwn(views, wanted) ? wanted : Object.keys(views)[0];
  if (!built.has(name)) built.set(name, VIEWS[name].build(views[name]));
  main.replaceChildren(built.get(name));
  for (const link of nav.children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.title = `${VIEWS[name].title} · convac explore`;
}

try {
  const views = await fetchViews();
  nav.append(...Object.keys(views).map((name) => el("a", { href: `#${name}` }, VIEWS[name].title)));
  addEventListener("hashchange", () => open(views));
  open(views);
} catch (error) {
  main.replaceChildren(alertBox(error.message));
}
