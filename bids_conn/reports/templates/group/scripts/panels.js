// The explorer's flat pictures. Each draws what it is given, and reports what is clicked.
const [INK, MUTED, FAINT] = ["#1c2430", "#556070", "#c9ced6"];

function shape(parent, name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function clickable(element, name, act) {
  element.classList.add("clickable");
  shape(element, "title", {}, name);
  element.addEventListener("click", act);
}

function clear(svg, ...box) {
  svg.replaceChildren();
  svg.setAttribute("viewBox", box.join(" "));
}

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

// From above, in millimetres; around a circle where the regions have no coordinates.
function drawBrain(svg, scene, choose) {
  clear(svg, -92, -80, 184, 194);
  const places = new Map(
    scene.nodes.map((node, rank) => {
      const angle = (2 * Math.PI * rank) / scene.nodes.length;
      const around = [78 * Math.sin(angle), 17 - 78 * Math.cos(angle)];
      return [node, scene.inBrain ? [node.point[0], -node.point[1]] : around];
    }),
  );
  if (scene.inBrain) {
    shape(svg, "path", { d: SHAPES.outline, fill: "none", stroke: FAINT, "stroke-width": 0.6 });
    for (const [x, side] of [[-72, "L"], [66, "R"]]) shape(svg, "text", { x, y: -58, fill: MUTED }, side);
  }
  for (const { edge, width, opacity, isLit } of scene.lines) {
    const [[x1, y1], [x2, y2]] = edge.ends.map((node) => places.get(node));
    const group = shape(svg, "g", { class: isLit ? "edge lit" : "edge", "stroke-linecap": "round" });
    const dashes = edge.finding ? "none" : `${1.5 + width} ${1 + 1.5 * width}`;
    const look = { stroke: edge.colour, "stroke-width": 0.75 * width, "stroke-dasharray": dashes, opacity };
    shape(group, "line", { x1, y1, x2, y2, ...look });
    shape(group, "line", { x1, y1, x2, y2, stroke: "transparent", "stroke-width": 3 });
    clickable(group, edge.name, () => choose({ edge: edge.index }));
  }
  for (const [node, [cx, cy]] of places) {
    const isLit = scene.litNodes.has(node);
    const look = { r: isLit ? 3.2 : 2.2, fill: isLit || !scene.isNarrowed ? INK : FAINT, stroke: "#fff" };
    if (node.region) shape(svg, "circle", { cx, cy, r: 5.5, fill: "none", stroke: INK, class: "region" });
    const dot = shape(svg, "circle", { cx, cy, ...look, "stroke-width": 0.5, class: isLit ? "lit" : "" });
    clickable(dot, node.label, () => choose({ node: node.index }));
  }
  // Of two names, the upper goes above its node and the other below.
  const named = scene.named.filter((node) => places.has(node)).sort((a, b) => places.get(a)[1] - places.get(b)[1]);
  named.forEach((node, rank) => {
    const [x, y] = places.get(node);
    const text = shortened(node.name, 32);
    const room = Math.max(0, 90 - 2.7 * text.length);
    const at = { x: Math.max(-room, Math.min(room, x)), y: y + (rank ? 13 : -7) };
    shape(svg, "text", { ...at, class: "name", "text-anchor": "middle", fill: INK }, text);
  });
}

// The lower triangle of one connectome's pairs of networks.
function drawMatrix(svg, set, isLit, choose, isOneOfSeveral) {
  clear(svg, 0, 0, 240, 250);
  if (!set.pairs) return shape(svg, "text", { x: 8, y: 125, fill: MUTED }, "No networks were tested.");
  const cell = 140 / set.networks.length;
  // Under --edges-of only the first columns hold pairs, which leaves room for longer names.
  const columns = 1 + Math.max(...set.pairs.map((pair) => Math.min(...pair.ends.map((each) => set.networks.indexOf(each)))));
  const [left, top] = [Math.min(170, 238 - Math.round(columns * cell)), 16];
  if (isOneOfSeveral) shape(svg, "text", { x: 238, y: 12, "text-anchor": "end", fill: MUTED }, shortened(set.label, 36));
  set.networks.forEach((network, rank) => {
    const middle = (rank + 0.5) * cell;
    const look = { "text-anchor": "end", fill: INK, "font-size": Math.min(10.5, cell) };
    const under = `translate(${left + middle + 3} ${top + 146}) rotate(-60)`;
    const beside = `translate(${left - 3} ${top + middle + 3})`;
    for (const transform of rank < columns ? [beside, under] : [beside]) {
      const most = transform === beside ? 17 + Math.floor((left - 98) / 9) : 17;
      const label = shape(svg, "text", { ...look, transform }, shortened(network, most));
      clickable(label, network, () => choose({ network }));
    }
  });
  for (const pair of set.pairs) {
    const [column, row] = pair.ends.map((each) => set.networks.indexOf(each)).sort((a, b) => a - b);
    const [x, y] = [left + column * cell, top + row * cell];
    const group = shape(svg, "g", { class: isLit(pair) ? "pair lit" : "pair" });
    const square = (inset) => ({ x: x + inset, y: y + inset, width: cell - 2 * inset, height: cell - 2 * inset });
    shape(group, "rect", { ...square(0.3), fill: pair.colour, "fill-opacity": 0.04 + 0.85 * pair.weight });
    if (pair.any) shape(group, "rect", { ...square(cell / 6), fill: "none", stroke: INK, "stroke-width": 0.5 });
    if (pair.shifted) shape(group, "circle", { cx: x + cell / 2, cy: y + cell / 2, r: cell / 9, fill: INK });
    if (isLit(pair)) shape(group, "rect", { ...square(0.6), fill: "none", stroke: "#000", "stroke-width": 1.6 });
    clickable(group, pair.ends.join(" – "), () => choose({ pair: pair.ends, set: set.index }));
  }
}

function roundNumbers(low, high) {
  const rough = (high - low || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, k) => Number(((first + k) * step).toPrecision(6)));
}

// A box for each set of people. `values` is [axis, least, largest, their percentiles as bytes].
function drawValues(svg, title, values, { axes, boxes }) {
  clear(svg, 0, 0, 240, 250);
  shape(svg, "text", { x: 6, y: 12, fill: INK, "font-weight": 600 }, shortened(title, 40));
  if (!values) return shape(svg, "text", { x: 6, y: 125, fill: MUTED }, "Its values were not stored.");
  const [axis, low, high, packed] = values;
  const levels = [...atob(packed)].map((each) => each.charCodeAt(0));
  const across = (share) => 14 + 212 * share;
  const [top, bottom] = [20, 208];
  for (const tick of roundNumbers(low, high)) {
    const x = across((tick - low) / (high - low || 1));
    shape(svg, "line", { x1: x, x2: x, y1: top, y2: bottom + 3, stroke: tick ? "#e3e6eb" : "#8a93a0" });
    shape(svg, "text", { x, y: bottom + 15, "text-anchor": "middle", fill: INK }, String(tick).replace("-", "−"));
  }
  const size = Math.min(11, 430 / axes[axis].length);
  shape(svg, "text", { x: 120, y: 241, "text-anchor": "middle", "font-size": size, fill: INK }, axes[axis]);
  const [height, count] = [(bottom - top) / boxes[axis].length, levels.length / boxes[axis].length];
  boxes[axis].forEach(([name, colour], rank) => {
    const own = levels.slice(rank * count, (rank + 1) * count).map((level) => across(level / 255));
    const [first, median, third] = [1, 2, 3].map((quarter) => own[((count - 1) * quarter) / 4]);
    const [y, half] = [top + (rank + 0.62) * height, Math.min(14, 0.24 * height)];
    const label = { x: 6, y: y - half - 3, "font-size": Math.min(11, 0.32 * height), class: "name", fill: INK };
    shape(svg, "text", label, shortened(name, 40));
    const box = { x: first, y: y - half, width: third - first, height: 2 * half };
    shape(svg, "rect", { ...box, fill: colour, "fill-opacity": 0.15, stroke: INK, "stroke-width": 0.7 });
    for (const cx of own) shape(svg, "circle", { cx, cy: y, r: 2, fill: colour, opacity: 0.7 });
    shape(svg, "line", { class: "median", x1: median, x2: median, y1: y - half, y2: y + half, stroke: INK, "stroke-width": 2 });
  });
}
