// The rotatable connectome: an orthographic view, drawn from back to front on a 2-D canvas.
(() => {
  const root = document.getElementById("viewer");
  const { hull, sets, colours } = JSON.parse(root.querySelector("script").textContent);
  const canvas = root.querySelector("canvas");
  const chooser = root.querySelector("select");
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(root);
  const MILLIMETRES_SHOWN = 225;
  const SIDES = { L: [-88, 0, 0], R: [88, 0, 0], front: [0, 106, 0] };
  // Degrees. At 0 and 0 the brain is seen from behind, with its left on the left.
  let turn = 72;
  let tilt = 20;
  let pointed = -1;
  let onScreen = [];

  // Returns a function from millimetres to [x, y] in pixels and the distance from the viewer.
  function projection(width, height) {
    const [a, b] = [turn, tilt].map((degrees) => (degrees * Math.PI) / 180);
    const scale = Math.min(width, height) / MILLIMETRES_SHOWN;
    return ([x, y, z]) => {
      const across = x * Math.cos(a) - y * Math.sin(a);
      const away = x * Math.sin(a) + y * Math.cos(a);
      const up = z * Math.cos(b) + away * Math.sin(b);
      const depth = away * Math.cos(b) - z * Math.sin(b);
      return [width / 2 + across * scale, height / 2 - up * scale, depth * scale];
    };
  }

  function trace(points) {
    pen.beginPath();
    points.forEach(([x, y]) => pen.lineTo(x, y));
  }

  // Only the far wall is drawn, darker where it is seen edge on, so that it looks like glass.
  function drawHull(project) {
    const grid = hull.map((ring) => ring.map(project));
    const faces = grid.slice(1).flatMap((ring, i) =>
      ring.map((point, j) => {
        const next = (j + 1) % ring.length;
        return [grid[i][j], grid[i][next], ring[next], point];
      }),
    );
    pen.lineWidth = 1;
    for (const face of faces.sort((f, g) => g[0][2] - f[0][2])) {
      const [u, v] = [0, 1].map((i) => face[i + 2].map((value, k) => value - face[i][k]));
      const normal = [0, 1, 2].map((k) => u[(k + 1) % 3] * v[(k + 2) % 3] - u[(k + 2) % 3] * v[(k + 1) % 3]);
      const facing = -normal[2] / Math.hypot(...normal);
      if (!(facing > 0)) continue;
      pen.fillStyle = pen.strokeStyle = `hsl(216 14% ${80 + 17 * Math.sqrt(facing)}%)`;
      trace(face);
      pen.fill();
      pen.stroke();
    }
  }

  function drawEdges(set) {
    const depth = (i) => set.pairs[i].reduce((sum, node) => sum + onScreen[node][2], 0);
    const widest = set.pairs.length > 30 ? 2.5 : 5;
    pen.lineCap = "round";
    for (const i of [...set.pairs.keys()].sort((i, j) => depth(j) - depth(i))) {
      pen.globalAlpha = pointed < 0 || set.pairs[i].includes(pointed) ? 0.85 : 0.1;
      pen.strokeStyle = colours[set.sides[i]];
      pen.lineWidth = Math.max(0.7, widest * set.weights[i]);
      trace(set.pairs[i].map((node) => onScreen[node]));
      pen.stroke();
    }
    pen.globalAlpha = 1;
  }

  function drawNodes(set) {
    const busiest = Math.max(8, ...set.degrees);
    pen.fillStyle = style.color;
    pen.strokeStyle = "#fff";
    pen.lineWidth = 1;
    onScreen.forEach(([x, y], node) => {
      pen.beginPath();
      pen.arc(x, y, 3 + 5 * Math.sqrt(set.degrees[node] / busiest), 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    });
  }

  function draw() {
    const { clientWidth: width, clientHeight: height } = canvas;
    const set = sets[chooser.selectedIndex];
    const project = projection(width, height);
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    onScreen = set.points.map(project);
    drawHull(project);
    drawEdges(set);
    drawNodes(set);
    pen.font = `14px ${style.fontFamily}`;
    if (pointed >= 0) pen.fillText(`${set.names[pointed]} (${set.degrees[pointed]})`, 12, 24, width - 24);
    pen.fillStyle = "#556070";
    pen.textAlign = "center";
    for (const [side, point] of Object.entries(SIDES)) {
      const [x, y, depth] = project(point);
      // A side that points at the viewer, or away, would be written across the brain.
      if (Math.hypot(x - width / 2, y - height / 2) > 2 * Math.abs(depth)) pen.fillText(side, x, y + 5);
    }
  }

  function lookFrom(newTurn, newTilt) {
    turn = newTurn;
    tilt = Math.max(-90, Math.min(90, newTilt));
    draw();
  }

  function point(event) {
    const distances = onScreen.map(([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY));
    const least = Math.min(...distances);
    const nearest = least < 14 ? distances.indexOf(least) : -1;
    if (nearest === pointed) return;
    pointed = nearest;
    canvas.title = sets[chooser.selectedIndex].names[pointed] ?? "";
    draw();
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    point(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) point(event);
    else lookFrom(turn + event.movementX / 2, tilt + event.movementY / 2);
  });
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-10, 0], ArrowRight: [10, 0], ArrowUp: [0, -10], ArrowDown: [0, 10] }[event.key];
    if (!step) return;
    event.preventDefault();
    lookFrom(turn + step[0], tilt + step[1]);
  });
  chooser.addEventListener("change", () => {
    pointed = -1;
    draw();
  });
  for (const button of root.querySelectorAll("[data-view]")) {
    button.addEventListener("click", () => lookFrom(...button.dataset.view.split(",").map(Number)));
  }
  new ResizeObserver(draw).observe(canvas);
})();
