// Draws the timeline and the flame graph. native/views/src/page/data.rs writes what they are drawn from.
// Traced text gets into the page only through textContent.
"use strict";

const ROW_PIXELS = 20;
const LEAST_PIXELS = 2;
const CHARACTER_PIXELS = 7.3;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const names = byId("names").textContent.split("\n");
// A diff has the times before in slice 0, and those after in slice 1.
const isDiff = "diffScale" in data;

// The chosen slices, the tree of their stacks, and the frame of it that fills the width.
const view = { from: 0, to: isDiff ? 2 : data.slices, root: null, zoomed: null };

function make(tag, parent, text = "") {
  const isSvg = ["svg", "polyline", "rect"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  made.textContent = text;
  return parent.appendChild(made);
}

function inUnits(value, step, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step))));
  return Number((value / step ** power).toPrecision(3)) + units[power];
}

const duration = (nanoseconds) => (nanoseconds ? inUnits(nanoseconds, 1000, ["ns", "µs", "ms", "s"]) : "0");
const bytes = (count) => inUnits(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

// The flame graph

const newFrame = (name, parent) => ({ name, parent, time: 0, before: 0, children: new Map(), button: null });

// The names of a node's stack, the innermost first.
function stackOf(node) {
  const stack = [];
  for (let at = node; at !== 0; at = data.nodes[at][0]) stack.push(data.nodes[at][1]);
  return stack;
}

function buildTree() {
  const own = data.nodes.map(() => ({ time: 0, before: 0 }));
  for (const [node, slice, time] of data.weights) {
    if (isDiff) own[node][slice === 0 ? "before" : "time"] += time / data.diffScale;
    else if (slice >= view.from && slice < view.to) own[node].time += time;
  }
  const root = newFrame(0, null);
  own.forEach(({ time, before }, node) => {
    if (time + before === 0) return;
    const stack = byId("bottom-up").checked ? stackOf(node) : stackOf(node).reverse();
    let frame = root;
    for (const name of stack) {
      if (!frame.children.has(name)) frame.children.set(name, newFrame(name, frame));
      frame = frame.children.get(name);
    }
    for (; frame; frame = frame.parent) {
      frame.time += time;
      frame.before += before;
    }
  });
  view.root = view.zoomed = root;
}

const widestFirst = (frame) => [...frame.children.values()].sort((a, b) => b.time - a.time);

function describe(frame) {
  const change = frame.before ? percent(frame.time - frame.before, frame.before) : "new";
  const figures = isDiff
    ? `${duration(frame.before)} before, ${duration(frame.time)} after (${change})`
    : `${duration(frame.time)}, ${percent(frame.time, view.root.time)}`;
  return `${names[frame.name]}: ${figures}`;
}

// The function's name is at the end, so a label loses its start first.
function label(name, pixels) {
  const room = Math.floor(pixels / CHARACTER_PIXELS) - 1;
  if (name.length <= room) return name;
  return room < 3 ? "" : "…" + name.slice(1 - room);
}

function changeColour(frame) {
  const change = (frame.time - frame.before) / Math.max(frame.time, frame.before);
  return `hsl(${change > 0 ? 5 : 215} 85% ${92 - 30 * Math.min(1, 3 * Math.abs(change))}%)`;
}

function isMatch(frame) {
  const wanted = byId("search").value.trim().toLowerCase();
  return wanted !== "" && frame.parent !== null && names[frame.name].toLowerCase().includes(wanted);
}

function drawFrame(frame, depth, left, width, pixels) {
  const button = make("button", byId("flame"), label(names[frame.name], width * pixels));
  Object.assign(button, { type: "button", tabIndex: frame === view.zoomed ? 0 : -1, title: describe(frame) });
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
  drawFrame(frame, depth, left, frame.time / view.zoomed.time || 0, pixels);
  let rows = depth + 1;
  let next = left;
  for (const child of widestFirst(frame)) {
    const width = child.time / view.zoomed.time;
    if (width * pixels >= LEAST_PIXELS) rows = Math.max(rows, drawTree(child, depth + 1, next, pixels));
    next += width;
  }
  return rows;
}

const matchedTime = (frame) =>
  isMatch(frame) ? frame.time : widestFirst(frame).reduce((sum, child) => sum + matchedTime(child), 0);

function drawFlame() {
  const pixels = byId("flame").clientWidth;
  const above = [];
  for (let frame = view.zoomed.parent; frame; frame = frame.parent) above.unshift(frame);
  byId("flame").replaceChildren();
  above.forEach((frame, depth) => {
    drawFrame(frame, depth, 0, 1, pixels);
    frame.button.classList.add("above");
  });
  byId("flame").style.height = `${drawTree(view.zoomed, above.length, 0, pixels) * ROW_PIXELS}px`;
  byId("detail").textContent = view.root.time > 0 ? describe(view.zoomed) : "This stretch has no stacks.";
  byId("zoom-out").disabled = view.zoomed === view.root;
  const isSearching = byId("search").value.trim() !== "";
  byId("matched").textContent = isSearching ? `${percent(matchedTime(view.root), view.root.time)} matches` : "";
}

function zoom(frame) {
  view.zoomed = frame;
  drawFlame();
  frame.button.focus({ preventScroll: true });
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
  if (event.key === "Escape") zoom(view.root);
  if (event.key in targets) {
    event.preventDefault();
    targets[event.key]?.button.focus();
  }
}

function redrawFlame() {
  buildTree();
  drawFlame();
}

// The timeline

function chooseStretch(from, to) {
  Object.assign(view, { from, to });
  const isWhole = from === 0 && to === data.slices;
  byId("from").value = from;
  byId("to").value = to;
  byId("whole").disabled = isWhole;
  byId("stretch").textContent = `${duration(from * data.sliceTime)} to ${duration(to * data.sliceTime)}`;
  for (const shade of document.querySelectorAll(".chart rect")) {
    shade.setAttribute("x", from);
    shade.setAttribute("width", isWhole ? 0 : to - from);
  }
  redrawFlame();
}

function listenForDrags(chart) {
  const sliceAt = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    return Math.max(0, Math.min(data.slices - 1, Math.floor(((event.clientX - left) / width) * data.slices)));
  };
  chart.onpointerdown = (down) => {
    chart.setPointerCapture(down.pointerId);
    const first = sliceAt(down);
    chart.onpointermove = (moved) => {
      const last = sliceAt(moved);
      chooseStretch(Math.min(first, last), Math.max(first, last) + 1);
    };
  };
  chart.onlostpointercapture = () => (chart.onpointermove = null);
}

// The chart begins at zero, and ends at `top` or else at the highest point.
function drawChart(title, points, inWords, top = 0) {
  if (points.length === 0) return;
  const values = points.map(([, value]) => value);
  const range = `${inWords(Math.min(...values))} to ${inWords(Math.max(...values))}`;
  const highest = Math.max(top, ...values, 1);
  const figure = Object.assign(make("div", byId("charts")), { className: "chart" });
  const caption = make("p", figure);
  make("span", caption, title);
  make("span", caption, range);
  const chart = make("svg", figure);
  chart.setAttribute("viewBox", `0 0 ${data.slices} 100`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.setAttribute("role", "img");
  chart.setAttribute("aria-label", `${title}: ${range}`);
  make("rect", chart).setAttribute("height", 100);
  const line = [points[0], ...points].map(([slice, value]) => `${slice + 0.5},${94 - (88 * value) / highest}`);
  make("polyline", chart).setAttribute("points", line.join(" "));
  if (byId("flame")) listenForDrags(chart);
}

function drawTimeline() {
  const totals = Array.from({ length: data.slices }, (_, slice) => [slice, 0]);
  for (const [, slice, time] of data.weights) totals[slice][1] += time;
  if (byId("flame")) {
    const title = `${document.querySelector("#stacks h2").textContent} in each ${duration(data.sliceTime)}`;
    drawChart(title, totals, duration);
  }
  drawChart("Schedulers busy", data.busy, (value) => `${value}%`, 100);
  drawChart("Longest mailbox", data.mailbox, (value) => value.toLocaleString("en"), 10);
  drawChart("Memory", data.memory, bytes);
  const axis = Object.assign(make("div", byId("charts")), { className: "axis" });
  for (const part of [0, 0.5, 1]) make("span", axis, duration(part * data.slices * data.sliceTime));
}

// The start

if (data.began > 0) document.querySelector("header p").append(`. Began ${new Date(data.began).toUTCString()}`);
if (byId("charts")) drawTimeline();
if (byId("flame")) {
  byId("search").oninput = drawFlame;
  byId("bottom-up").onchange = redrawFlame;
  byId("zoom-out").onclick = () => zoom(view.root);
  window.onresize = drawFlame;
  redrawFlame();
}
if (byId("from")) {
  const [from, to] = [byId("from"), byId("to")];
  from.max = data.slices - 1;
  to.max = data.slices;
  from.oninput = () => chooseStretch(from.valueAsNumber, Math.max(view.to, from.valueAsNumber + 1));
  to.oninput = () => chooseStretch(Math.min(view.from, to.valueAsNumber - 1), to.valueAsNumber);
  byId("whole").onclick = () => chooseStretch(0, data.slices);
  chooseStretch(0, data.slices);
}
