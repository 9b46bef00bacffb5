// One state drives the controls, the table and every picture, so that they cannot disagree.
// A choice is {edge}, {node}, {network}, {pair, set} or null.
const SHAPES = JSON.parse(document.getElementById("shapes").textContent);
const MOST_LINES = 500;

function explore(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const { nodes, edges, sets } = data;
  const [search, chooser, withLikely] = root.querySelector("form").elements;
  const [brain, solid, matrix, plot] = root.querySelector(".panels").children;
  const table = listing(root, nodes.map((node) => fieldOf([node.name, node.title])));
  const showSolid = SHAPES ? solidView(solid, choose) : () => (solid.hidden = true);
  // `scope` is the larger choice, if any, within which one edge was then chosen.
  let state = { set: -1, likely: !edges[0].finding, query: "", choice: null, scope: null };
  // A reload may bring another analysis under the same address, which an old state would not fit.
  const key = [root.id, nodes.length, edges.length, sets.length].join();

  nodes.forEach((node, index) => {
    Object.assign(node, { index, label: node.title ? `${node.name} (${node.title})` : node.name });
  });
  edges.forEach((edge, index) => {
    const ends = edge.ends.map((each) => nodes[each]);
    const name = ends.map((node) => node.name).join(" – ");
    Object.assign(edge, { index, ends, name, row: table.rows[index], colour: data.colours[edge.side] ?? INK });
    whenChosen(edge.row.element, () => choose({ edge: index }));
  });
  sets.forEach((set, index) => {
    set.index = index;
    set.pairs?.forEach((pair) => (pair.colour = data.colours[pair.side] ?? INK));
  });

  const networksOf = (edge) => edge.ends.map((node) => node.network);
  const isSamePair = ([a, b], [c, d]) => (a === c && b === d) || (a === d && b === c);

  function belongs(edge, choice) {
    if ("edge" in choice) return edge.index === choice.edge;
    if ("node" in choice) return edge.ends.includes(nodes[choice.node]);
    if ("network" in choice) return networksOf(edge).includes(choice.network);
    return edge.set === choice.set && isSamePair(networksOf(edge), choice.pair);
  }

  // The lit edges are drawn last and strongest, among the others that the controls let through.
  function sceneOf(offered, lit, named) {
    const isNarrowed = lit.length < offered.length;
    const litSet = new Set(lit);
    const drawn = [...new Set([...lit, ...offered])];
    const inBrain = Boolean(SHAPES) && (!drawn.length || drawn[0].ends.every((node) => node.point));
    const placed = drawn.filter((edge) => !inBrain || edge.ends.every((node) => node.point));
    const lines = placed.slice(0, MOST_LINES).reverse().map((edge) => {
      const isLit = litSet.has(edge);
      const widest = isLit && lit.length <= 30 ? 4 : 1.6;
      const opacity = !isLit ? 0.12 : edge.finding || lit.length <= 30 ? 0.9 : 0.5;
      return { edge, isLit: isLit && isNarrowed, opacity, width: Math.max(0.6, widest * edge.weight) };
    });
    const regions = nodes.filter((node) => node.region && (!inBrain || node.point));
    const used = [...new Set([...lines.flatMap((line) => line.edge.ends), ...regions])];
    used.sort((a, b) => a.network.localeCompare(b.network) || a.index - b.index);
    const litNodes = new Set(isNarrowed ? lit.flatMap((edge) => edge.ends) : []);
    return { inBrain, isNarrowed, lines, nodes: used, litNodes, named };
  }

  function link(text, choice) {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: text });
    button.addEventListener("click", () => choose(choice));
    return button;
  }

  function aboutEdge(edge) {
    const [first, second] = edge.ends.map((node) => link(node.label, { node: node.index }));
    const [effect, interval] = [...edge.row.element.cells[4].childNodes].map((each) => each.textContent);
    const header = root.querySelectorAll("th")[4].textContent;
    const way = data.directions[edge.side] ?? "no difference in the means";
    const size = `${header} = ${effect.trim()}${interval ? ` (${interval})` : ""}`;
    const pair = networksOf(edge);
    const within = pair.every(Boolean) ? [link(pair.join(" – "), { pair, set: edge.set }), "."] : [];
    const methods = edge.row.element.querySelector("small[title]")?.title;
    const tier = !edge.finding ? " Likely, but not a finding." : methods ? ` Found by ${methods}.` : "";
    return [first, " – ", second, ` in ${sets[edge.set].label}: ${way}, ${size}.${tier} `, ...within];
  }

  function aboutChoice(choice, lit, pair) {
    const count = `${lit.length.toLocaleString("en")} listed edge${lit.length === 1 ? "" : "s"}`;
    if ("node" in choice) {
      const { label, network, region } = nodes[choice.node];
      const tested = region ? `a significant region (corrected p = ${region}), with ` : "";
      return [`${label}: ${tested}${count}. `, ...(network ? [link(network, { network }), "."] : [])];
    }
    if ("network" in choice) return [`${choice.network}: ${count}.`];
    const way = pair?.shifted ? `${data.directions[pair.side]}, ` : "";
    return [`${choice.pair.join(" – ")} in ${sets[choice.set].label}: ${pair ? `${way}${pair.text}; ` : ""}${count}.`];
  }

  function render() {
    const { set, likely, query, choice } = state;
    [search.value, chooser.value, withLikely.checked] = [query, set, likely];
    const matching = new Set(table.matching(query));
    const isOffered = (edge) => (set < 0 || edge.set === set) && (likely || edge.finding);
    const chosen = edges[choice?.edge];
    // Choosing one edge marks its row. Anything larger narrows the table to its edges.
    const scope = chosen ? state.scope : choice;
    const wanted = edges.filter((edge) => matching.has(edge.row) && (!scope || belongs(edge, scope)));
    const listed = wanted.filter(isOffered);
    const lit = chosen ? [chosen] : listed;
    const hidden = query || scope ? wanted.length - listed.length : 0;
    const elsewhere = [set >= 0 && "in other connectomes", !likely && "among the likely edges"].filter(Boolean);
    const remark = thatMatch(query) + (hidden ? `; ${hidden} more ${elsewhere.join(" or ")}` : "");
    table.show(listed.map((edge) => edge.row), remark, chosen?.row);
    edges.forEach((edge) => edge.row.element.classList.toggle("lit", edge === chosen));

    const node = nodes[choice?.node];
    const scene = sceneOf(edges.filter(isOffered), lit, chosen?.ends ?? (node ? [node] : []));
    drawBrain(brain, scene, choose);
    showSolid(scene);

    const shownSet = sets[choice?.set ?? lit[0]?.set ?? Math.max(set, 0)];
    const ends = chosen ? networksOf(chosen) : choice?.pair;
    const network = choice?.network ?? node?.network;
    const isLit = (pair) => (ends ? isSamePair(pair.ends, ends) : pair.ends.includes(network));
    drawMatrix(matrix, shownSet, isLit, choose, sets.length > 1);

    const pair = choice?.pair && shownSet.pairs?.find(isLit);
    if (pair) drawValues(plot, `Mean, ${pair.ends.join(" – ")}`, pair.values, data);
    else if (lit.length) drawValues(plot, lit[0].name, lit[0].values, data);
    else plot.replaceChildren();

    const idle = lit.length ? ["The values are those of the strongest: ", ...aboutEdge(lit[0])] : ["No edge is listed."];
    const about = chosen ? aboutEdge(chosen) : choice ? aboutChoice(choice, lit, pair) : idle;
    root.querySelector(".chosen").replaceChildren(...about, " ", ...(choice ? [link("Clear", null)] : []));
  }

  function change(changes, isNewStep = false) {
    state = { ...state, ...changes };
    render();
    history[isNewStep ? "pushState" : "replaceState"]({ ...history.state, [key]: state }, "");
  }

  function choose(choice, more = {}) {
    const edge = edges[choice?.edge];
    const scope = state.choice && "edge" in state.choice ? state.scope : state.choice;
    // An edge that the table lists leaves the table as it is.
    const isListed = edge && table.matching(state.query).includes(edge.row) && (!scope || belongs(edge, scope));
    change(isListed ? { choice, scope } : { choice, scope: null, query: choice ? "" : state.query, ...more });
  }

  // A link within the page makes a step that holds no state, and then things stay as they are.
  const restore = () => change(history.state?.[key] ?? state);
  addEventListener("popstate", restore);
  addEventListener("pageshow", restore);
  root.querySelector("form").addEventListener("submit", (event) => event.preventDefault());
  search.addEventListener("input", () => change({ query: search.value, choice: null }));
  chooser.addEventListener("change", () => change({ set: Number(chooser.value), choice: null }, true));
  withLikely.addEventListener("change", () => change({ likely: withLikely.checked, choice: null }, true));
  root.addEventListener("keydown", (event) => event.key === "Escape" && choose(null));
  for (const row of root.id === "edge-table" ? document.querySelectorAll("tr[data-pair]") : []) {
    const set = sets.findIndex((each) => each.label === row.dataset.set);
    if (set < 0) continue;
    whenChosen(row, () => {
      choose({ pair: JSON.parse(row.dataset.pair), set }, { set: -1 });
      root.scrollIntoView();
    });
  }
  restore();
}

document.querySelectorAll(".explorer").forEach(explore);
