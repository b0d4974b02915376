// The timeline.

// A pointer that has moved less than this is not dragging.
const DRAG_PIXELS = 8;
const TICKS = 4;

// Each chart adds a function that shows its value in a slice, or with null its range.
const readouts = [];
const readOut = (slice) => readouts.forEach((show) => show(slice));

function listenToPointer(chart) {
  const sliceAt = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    return Math.max(0, Math.min(data.slices - 1, Math.floor(((event.clientX - left) / width) * data.slices)));
  };
  let down = null;
  let isDragging = false;
  chart.onpointerdown = (event) => {
    down = { x: event.clientX, y: event.clientY, slice: sliceAt(event) };
    chart.setPointerCapture(event.pointerId);
    readOut(down.slice);
  };
  chart.onpointermove = (event) => {
    const slice = sliceAt(event);
    readOut(slice);
    if (!down || !byId("flame")) return;
    isDragging ||= Math.abs(event.clientX - down.x) > Math.max(DRAG_PIXELS, Math.abs(event.clientY - down.y));
    if (isDragging) preview({ ...view, from: Math.min(down.slice, slice), to: Math.max(down.slice, slice) + 1 });
  };
  // The browser cancels a touch that turns out to scroll.
  chart.onpointerup = chart.onpointercancel = ({ type }) => {
    if (isDragging && type === "pointerup") go({});
    else if (isDragging) preview(viewInUrl());
    [down, isDragging] = [null, false];
  };
  chart.onpointerleave = ({ pointerType }) => pointerType === "touch" || readOut(null);
}

function listenToKeys(chart) {
  let slice = 0;
  chart.tabIndex = 0;
  chart.onkeydown = ({ key }) => {
    slice = Math.max(0, Math.min(data.slices - 1, slice + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0)));
    readOut(slice);
  };
  chart.onblur = () => readOut(null);
}

const setAll = (element, attributes) => Object.entries(attributes).forEach((pair) => element.setAttribute(...pair));

// The chart goes from zero up to at least `top`. With no `top`, it spans just its own values.
function drawChart(title, points, inWords, top) {
  if (points.length === 0) return;
  const values = points.map(([, value]) => value);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const low = top === undefined ? Math.min(least, most * 0.98) : 0;
  const high = Math.max(top ?? 0, most, 1);
  const figure = make("div", byId("charts"), "", "chart");
  const caption = make("p", figure);
  make("span", caption, title);
  const readout = make("output", caption);
  const scale = make("div", figure, "", "scale");
  for (const value of [high, low]) make("span", scale, inWords(Math.round(value)));
  const chart = make("svg", figure);
  const range = `${inWords(least)} to ${inWords(most)}`;
  setAll(chart, {
    viewBox: `0 0 ${data.slices} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title}: ${range}`,
  });
  const shade = make("rect", chart);
  const line = [points[0], ...points].map(
    ([slice, value]) => `${slice + 0.5},${94 - (88 * (value - low)) / (high - low)}`,
  );
  make("polyline", chart).setAttribute("points", line.join(" "));
  const cursor = make("line", chart);
  readouts.push((slice) => {
    const [at, value] = points.reduce((best, one) =>
      Math.abs(one[0] - slice) < Math.abs(best[0] - slice) ? one : best,
    );
    readout.textContent = slice === null ? range : `${inWords(value)} at ${duration(at * data.sliceTime)}`;
    setAll(cursor, { x1: at + 0.5, x2: at + 0.5, y1: 0, y2: slice === null ? 0 : 100 });
  });
  painters.push(() => setAll(shade, { x: view.from, width: isWhole() ? 0 : view.to - view.from, height: 100 }));
  listenToPointer(chart);
  listenToKeys(chart);
}

function startCharts() {
  const totals = Array.from({ length: data.slices }, (_, slice) => [slice, 0]);
  for (const [, slice, time] of data.work.weights) totals[slice][1] += time;
  if (data.work.weights.length > 0) {
    drawChart(`${byId("graph").options[0].text} in each ${duration(data.sliceTime)}`, totals, duration, 1);
  }
  const counted = (value) => value.toLocaleString("en");
  drawChart("Schedulers busy", data.busy, (value) => `${value}%`, 100);
  drawChart("Run queue", data.runQueue, counted, 10);
  drawChart("Longest mailbox", data.mailbox, counted, 10);
  drawChart("Memory", data.memory, bytes);
  const axis = make("div", byId("charts"), "", "axis");
  for (let tick = 0; tick <= TICKS; tick++) make("span", axis, duration((tick / TICKS) * data.slices * data.sliceTime));
  readOut(null);
}

function startSliders() {
  const [from, to] = [byId("from"), byId("to")];
  [from.max, to.max] = [data.slices - 1, data.slices];
  from.oninput = () => go({ from: from.valueAsNumber, to: Math.max(view.to, from.valueAsNumber + 1) }, "stretch");
  to.oninput = () => go({ from: Math.min(view.from, to.valueAsNumber - 1), to: to.valueAsNumber }, "stretch");
  byId("whole").onclick = () => go({ from: USUAL.from, to: USUAL.to });
  painters.push(() => {
    [from.value, to.value] = [view.from, view.to];
    byId("whole").disabled = isWhole();
    byId("stretch").textContent = stretch();
  });
}
