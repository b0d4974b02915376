// What the page shows. All of that is in its URL, so it can be linked to, reloaded, and gone back to.
// native/views/src/page/data.rs writes the data. Traced text gets into the page only through textContent.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const names = byId("names").textContent.split("\n");
const isDiff = "diffScale" in data;

// `at` is a section and `row` some text in it. `from` and `to` are slices, and `zoom` has the places of some names.
const USUAL = {
  at: "",
  row: "",
  graph: data.work.weights.length > 0 ? "work" : "waiting",
  from: 0,
  to: data.slices ?? 0,
  up: 0,
  search: "",
  zoom: "",
};
let view = USUAL;
// Each part of the page adds a function that brings it in line with the view.
const painters = [];

function viewInUrl() {
  const text = location.hash.slice(1);
  const given = new URLSearchParams(text.includes("=") ? text : `at=${text}`);
  const value = (key, usual) =>
    typeof usual === "number" ? parseInt(given.get(key)) || usual : (given.get(key) ?? usual);
  const read = Object.fromEntries(Object.entries(USUAL).map(([key, usual]) => [key, value(key, usual)]));
  const isStretch = read.from >= 0 && read.from < read.to && read.to <= USUAL.to;
  const graph = data[read.graph]?.weights ? read.graph : USUAL.graph;
  return { ...read, graph, ...(isStretch ? {} : { from: USUAL.from, to: USUAL.to }) };
}

function urlOf(changes) {
  const entries = Object.entries({ ...view, ...changes });
  return `#${new URLSearchParams(entries.filter(([key, value]) => value !== USUAL[key]))}`;
}

// With the URL left as it is, for what is still being dragged.
function preview(next) {
  view = next;
  painters.forEach((paint) => paint());
}

// One of many small steps, as in typing, takes the place of the one before it in the history.
function go(changes, run = null) {
  const isSameRun = run !== null && history.state === run;
  history[isSameRun ? "replaceState" : "pushState"](run, "", urlOf(changes));
  preview(viewInUrl());
}

function make(tag, parent, text = "", className = "") {
  const isSvg = ["svg", "polyline", "rect", "line"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  made.textContent = text;
  if (className) made.classList.add(className);
  return parent.appendChild(made);
}

function inUnits(value, step, units, digits = 3) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step))));
  return Number((value / step ** power).toPrecision(digits)) + units[power];
}

const duration = (nanoseconds) => (nanoseconds ? inUnits(nanoseconds, 1000, ["ns", "µs", "ms", "s"]) : "0");
const bytes = (count) => inUnits(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"], 4);
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const isWhole = () => view.from === USUAL.from && view.to === USUAL.to;
const stretch = () => `${duration(view.from * data.sliceTime)} to ${duration(view.to * data.sliceTime)}`;
