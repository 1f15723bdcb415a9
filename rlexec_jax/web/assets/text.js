// Elements and numbers. Every name and message becomes a text node, and never markup.
"use strict";

const MODES = { train: "Training", infer: "Inference", eval: "Evaluation", sweep: "Sweep" };
const BOUNDS = { min: "≥", max: "≤", equals: "=", tolerance: "±" };
const NOTHING = "–";

const byId = (id) => document.getElementById(id);
const pageData = () => JSON.parse(byId("data").textContent);

/** `element("td.number", { title }, ...children)`. Children that are false or null are left out. */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const lastShown = new WeakMap();

/** Whether `data` is news to `owner`. What has not changed is not drawn again. */
function isNews(owner, data) {
  const text = JSON.stringify(data);
  if (lastShown.get(owner) === text) return false;
  lastShown.set(owner, text);
  return true;
}

function fill(node, data, build) {
  if (!isNews(node, data)) return;
  const children = [build(data)].flat().filter(Boolean);
  node.replaceChildren(...children);
  node.hidden = !children.length;
}

function table(header, rows) {
  const row = (cells, tag) =>
    element("tr", cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : element(tag, cell))));
  const head = element("thead", row(header, "th"));
  const body = element("tbody", rows.map((cells) => row(cells, "td")));
  return element("div.scrolls", element("table", head, body));
}

/** Every digit, and an exponent that is a multiple of 3 where one is needed: 12e6, 80e-6. */
function exact(value) {
  if (Array.isArray(value)) return `[${value.map(exact).join(", ")}]`;
  if (typeof value !== "number") return value?.constructor === Object ? JSON.stringify(value) : String(value ?? NOTHING);
  if (value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6)) return String(value);
  const [mantissa, exponent] = Math.abs(value).toExponential().split("e");
  const shift = ((exponent % 3) + 3) % 3;
  const digits = mantissa.replace(".", "").padEnd(shift + 1, "0");
  const fraction = digits.slice(shift + 1);
  return `${value < 0 ? "-" : ""}${digits.slice(0, shift + 1)}${fraction && "."}${fraction}e${exponent - shift}`;
}

function rounded(value, digits = 5) {
  if (!Array.isArray(value)) return exact(typeof value === "number" ? Number(value.toPrecision(digits)) : value);
  const first = value.slice(0, 8).map((item) => rounded(item, digits));
  return `[${first.join(", ")}${value.length > 8 ? `, … ${value.length - 8} more` : ""}]`;
}

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const count = (value) => (value < 1e6 ? WHOLE : BRIEF).format(value);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function moment(seconds) {
  const date = new Date(1000 * seconds);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", dateStyle: today ? undefined : "medium" });
}

const runKind = (run) => MODES[run.mode] + (run.run ? ` ${run.run}` : "");
const runName = (run) => `${run.model} · ${runKind(run)}${run.run ? "" : ` at ${moment(run.started)}`}`;

const settingName = (overrides) =>
  Object.entries(overrides).map(([key, value]) => `${key.replace(/^agent\./, "")} = ${rounded(value, 3)}`).join(", ") ||
  "as configured";
