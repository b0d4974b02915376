// The flame graph.

const ROW_PIXELS = 20;
const LEAST_PIXELS = 2;
const CHARACTER_PIXELS = 7.3;
const LEAST_CHARACTERS = 4;

// The tree of the chosen stacks, what it was built for, and the frame of it that fills the width.
const flame = { root: null, builtFor: "", zoomed: null };

// In a diff, `change` is the part of the difference that is beyond the noise.
const newFrame = (name, parent) => ({ name, parent, time: 0, before: 0, change: 0, children: new Map(), button: null });

// The names of a node's stack, the innermost first.
function stackOf(node, nodes) {
  const stack = [];
  for (let at = node; at !== 0; at = nodes[at][0]) stack.push(nodes[at][1]);
  return stack;
}

function buildTree() {
  const { nodes, weights } = data[view.graph];
  const own = nodes.map(() => ({ time: 0, before: 0, change: 0 }));
  for (const [node, slice, time] of weights) {
    if (isDiff) {
      const isAfter = slice % 2 === 1;
      own[node][isAfter ? "time" : "before"] += time / data.diffScale;
      if (slice >= 2) own[node].change += (isAfter ? time : -time) / data.diffScale;
    } else if (slice >= view.from && slice < view.to) own[node].time += time;
  }
  const root = newFrame(0, null);
  own.forEach(({ time, before, change }, node) => {
    if (time + before === 0) return;
    let frame = root;
    for (const name of view.up ? stackOf(node, nodes) : stackOf(node, nodes).reverse()) {
      if (!frame.children.has(name)) frame.children.set(name, newFrame(name, frame));
      frame = frame.children.get(name);
    }
    for (; frame; frame = frame.parent) {
      frame.time += time;
      frame.before += before;
      frame.change += change;
    }
  });
  return root;
}

const widestFirst = (frame) => [...frame.children.values()].sort((a, b) => b.time - a.time);
const framesDownTo = (frame) => (frame.parent ? [...framesDownTo(frame.parent), frame] : [frame]);
const pathOf = (frame) =>
  framesDownTo(frame)
    .slice(1)
    .map(({ name }) => name)
    .join(".");

function frameAt(path) {
  let frame = flame.root;
  for (const name of path.split(".").filter(Boolean).map(Number)) {
    if (!(frame.children.get(name)?.time > 0)) break;
    frame = frame.children.get(name);
  }
  return frame;
}

function describe(frame) {
  const change = frame.before ? percent(frame.time - frame.before, frame.before) : "new";
  const figures = isDiff
    ? `${duration(frame.before)} before, ${duration(frame.time)} after (${change}${frame.change ? "" : ", noise"})`
    : `${duration(frame.time)}, ${percent(frame.time, flame.root.time)}`;
  return `${names[frame.name]}: ${figures}`;
}

// A name loses its module first, and then its end.
function label(name, pixels) {
  const room = Math.floor(pixels / CHARACTER_PIXELS) - 1;
  const short = name.length <= room ? name : name.replace(/^[^[(].*[.:](?=[^.:]+\/\d+$)/, "");
  if (short.length <= room) return short;
  return room < LEAST_CHARACTERS ? "" : `${short.slice(0, room - 1)}…`;
}

function changeColour(frame) {
  if (frame.change === 0) return "#d4d4d4";
  const part = Math.min(1, Math.abs(frame.change) / Math.max(frame.time, frame.before));
  return `hsl(${frame.change > 0 ? 5 : 215} 85% ${90 - 25 * part}%)`;
}

function isMatch(frame) {
  const wanted = view.search.trim().toLowerCase();
  return wanted !== "" && frame.parent !== null && names[frame.name].toLowerCase().includes(wanted);
}

// The outermost frames that match, from this one down.
const matches = (frame) =>
  (isMatch(frame) ? [frame] : widestFirst(frame).flatMap(matches)).filter(({ time }) => time > 0);

function drawFrame(frame, depth, left, width, pixels) {
  const button = make("button", byId("flame"), label(names[frame.name], width * pixels));
  Object.assign(button, { type: "button", tabIndex: frame === flame.zoomed ? 0 : -1, title: describe(frame) });
  button.setAttribute("aria-label", button.title);
  button.className = `colour-${data.colours[frame.name]}${isMatch(frame) ? " match" : ""}`;
  Object.assign(button.style, { top: `${depth * ROW_PIXELS}px`, left: `${100 * left}%`, width: `${100 * width}%` });
  if (isDiff) button.style.background = changeColour(frame);
  button.onclick = () => zoom(frame);
  button.onfocus = button.onpointerenter = () => (byId("detail").textContent = button.title);
  button.onkeydown = (event) => move(frame, event);
  frame.button = button;
}

// Draws a frame and all below it that can be seen, and gives the number of rows down to the last.
function drawTree(frame, depth, left, pixels) {
  drawFrame(frame, depth, left, frame.time / flame.zoomed.time || 0, pixels);
  let rows = depth + 1;
  let next = left;
  for (const child of widestFirst(frame)) {
    const width = child.time / flame.zoomed.time;
    if (width * pixels >= LEAST_PIXELS) rows = Math.max(rows, drawTree(child, depth + 1, next, pixels));
    else if (view.search && matches(child).length > 0) frame.button.classList.add("hides-match");
    next += width;
  }
  return rows;
}

function paintFlame() {
  const wanted = [view.graph, view.from, view.to, view.up].join();
  if (flame.builtFor !== wanted) Object.assign(flame, { root: buildTree(), builtFor: wanted });
  flame.zoomed = frameAt(view.zoom);
  const pixels = byId("flame").clientWidth;
  const above = framesDownTo(flame.zoomed).slice(0, -1);
  byId("flame").replaceChildren();
  above.forEach((frame, depth) => {
    drawFrame(frame, depth, 0, 1, pixels);
    frame.button.classList.add("above");
  });
  byId("flame").style.height = `${drawTree(flame.zoomed, above.length, 0, pixels) * ROW_PIXELS}px`;
  byId("detail").textContent = flame.root.time > 0 ? describe(flame.zoomed) : "This stretch has no stacks.";
  paintControls();
}

function paintControls() {
  const found = matches(flame.root);
  const share = percent(
    found.reduce((sum, { time }) => sum + time, 0),
    flame.root.time,
  );
  byId("matched").textContent = view.search.trim() ? `${share} matches` : "";
  byId("next-match").hidden = found.length === 0;
  byId("zoom-out").disabled = flame.zoomed === flame.root;
  if (byId("search").value !== view.search) byId("search").value = view.search;
  byId("bottom-up").checked = view.up;
  byId("graph").value = view.graph;
  byId("narrowed").hidden = isWhole();
  byId("narrowed").firstChild.textContent = `Only ${stretch()} of the trace. `;
}

function zoom(frame) {
  go({ zoom: pathOf(frame) });
  frame.button.focus({ preventScroll: true });
}

function zoomToNextMatch() {
  const found = matches(flame.root);
  if (found.length > 0) go({ zoom: pathOf(found[(found.indexOf(flame.zoomed) + 1) % found.length]) });
}

function move(frame, event) {
  const drawnChildren = (of) => widestFirst(of).filter((child) => child.button?.isConnected);
  const siblings = frame.parent ? drawnChildren(frame.parent) : [frame];
  const targets = {
    ArrowUp: frame.parent,
    ArrowDown: drawnChildren(frame)[0],
    ArrowLeft: siblings[siblings.indexOf(frame) - 1],
    ArrowRight: siblings[siblings.indexOf(frame) + 1],
  };
  if (event.key === "Escape") zoom(flame.root);
  if (event.key in targets) {
    event.preventDefault();
    targets[event.key]?.button.focus();
  }
}

function startFlame() {
  byId("graph").hidden = !["work", "waiting"].every((graph) => data[graph]?.weights.length > 0);
  byId("graph").onchange = ({ target }) => go({ graph: target.value, zoom: "" });
  byId("search").oninput = ({ target }) => go({ search: target.value }, "search");
  byId("search").onkeydown = ({ key }) => key !== "Enter" || zoomToNextMatch();
  byId("next-match").onclick = zoomToNextMatch;
  byId("bottom-up").onchange = ({ target }) => go({ up: Number(target.checked), zoom: "" });
  byId("zoom-out").onclick = () => zoom(flame.root);
  byId("widen").onclick = () => go({ from: USUAL.from, to: USUAL.to });
  window.onresize = paintFlame;
  painters.push(paintFlame);
}
