// Draws a geometry's tree. `regions` gives each region's level and children; the root is last.

/** With more leaves, they stand around a circle, which has three times the room of a line. */
const MOST_IN_LINE = 64;
const MARGIN = 0.04;

/** Returns a region and all below it, parents first. A chain is too deep for recursion. */
function descendants({ children }, region) {
  const [found, pending] = [[], [region]];
  while (pending.length) {
    found.push(pending.pop());
    pending.push(...children[found.at(-1)].toReversed());
  }
  return found;
}

export const patchesOf = (regions, region) =>
  descendants(regions, region).filter((each) => !regions.levels[each]);

/** Maps each region of the tree to its `x` and `y` in the unit square, children before parents. */
export function layOut(regions) {
  const { levels, children } = regions;
  const order = descendants(regions, levels.length - 1).reverse();
  const leaves = levels.indexOf(1);
  const places = new Map();
  let unplaced = leaves;
  for (const region of order) {
    const below = children[region].map((child) => places.get(child).along);
    const along = below.length ? (below[0] + below.at(-1)) / 2 : (unplaced-- - 0.5) / leaves;
    const out = 1 - levels[region] / levels.at(-1);
    const [angle, radius] = [2 * Math.PI * along, out / 2];
    const [x, y] =
      leaves <= MOST_IN_LINE
        ? [along, 0.1 + 0.8 * out]
        : [0.5 - radius * Math.sin(angle), 0.5 + radius * Math.cos(angle)];
    const inset = (share) => MARGIN + (1 - 2 * MARGIN) * share;
    places.set(region, { along, x: inset(x), y: inset(y) });
  }
  return places;
}

/** A branch takes the colour of its side, or grey if it holds both. The cut's regions get dots. */
export function drawTree({ context, width, unit, colour }, scene, picked) {
  const { regions, mask, cut, places } = scene;
  const point = (region) => [places.get(region).x * width, places.get(region).y * width];
  const sides = new Map();
  const branches = { "side-j-line": new Path2D(), "side-i": new Path2D(), faint: new Path2D() };
  for (const region of places.keys()) {
    const below = regions.children[region];
    const own = below.length
      ? below.map((child) => sides.get(child)).reduce((a, b) => (a === b ? a : "faint"))
      : ["side-j-line", "side-i"][mask[region]];
    sides.set(region, own);
    for (const child of below) {
      branches[sides.get(child)].moveTo(...point(child));
      branches[sides.get(child)].lineTo(...point(region));
    }
  }
  context.lineWidth = unit * Math.min(1.6, 14 / Math.sqrt(mask.length));
  for (const [name, path] of Object.entries(branches)) {
    context.strokeStyle = colour(name);
    context.stroke(path);
  }

  const leafRoom = (width * (mask.length > MOST_IN_LINE ? Math.PI : 1)) / mask.length;
  context.lineWidth = 2 * unit;
  context.strokeStyle = colour("ink");
  for (const [region, { tint, patches }] of cut) {
    if (!places.has(region)) continue;
    const radius = Math.min(Math.max(0.4 * leafRoom * patches.length, 1.6 * unit), 5 * unit);
    context.beginPath();
    context.arc(...point(region), region === picked ? 6 * unit : radius, 0, 2 * Math.PI);
    context.fillStyle = colour(tint);
    context.fill();
    if (region === picked) context.stroke();
  }
}
