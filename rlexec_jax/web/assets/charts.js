// The charts, of one run or of several.
//
// A redraw by Plotly takes the run's cores for some 15 ms a chart. So a live chart is drawn with
// room to spare, and new points are a plain line on top of it, until they leave that room.

const MARGIN = { l: 50, r: 14, t: 6, b: 26 };
const REDRAW_MS = { lines: 30_000, bars: 5500 };
const COLORS = ["#2f6fed", "#e8833a", "#1fa37a", "#b457d6", "#d94a6a", "#1aa7c4", "#a08a1c", "#7d8597"];
const LINES = {
  satisfaction_quality: { range: [-0.02, 1.04] },
  step_quality: { zeroline: true },
  mean_return: {},
  steps_per_second: { rangemode: "tozero", tickformat: "~s" },
};
const color = (index) => COLORS[index % COLORS.length];
// Greys that serve on a light ground and on a dark one.
const GREY = { text: "#7d8597", grid: "rgba(125, 133, 151, 0.2)" };
const swatch = (index) => element("i.swatch", { style: `background: ${color(index)}` });

/** The curves to draw: a sweep's settings if it is alone, and else one for each run. */
function curvesOf(runs) {
  if (runs.length > 1) return runs.map((run) => ({ name: runName(run), ...run.charts.curves[0] }));
  return runs[0].charts.curves.map((curve) => ({ name: curve.overrides && settingName(curve.overrides), ...curve }));
}

let horizon = { of: null, steps: 0 };

/** The steps that all live charts have room for. It grows only once the run has passed it. */
function horizonFor(subject, [run, other], curves) {
  const last = Math.max(1, ...curves.flatMap(({ series }) => Object.values(series ?? {}).map(({ x }) => x.at(-1))));
  if (horizon.of !== subject || last > horizon.steps) {
    const { steps_per_second: rate = 0, limit = Infinity } = other || run.mode === "sweep" ? {} : run.figures;
    const ahead = Math.max(2 * last, last + 30 * rate);
    horizon = { of: subject, steps: Math.max(last, limit < 2 * ahead ? limit : ahead) };
  }
  return horizon.steps;
}

function roomFor(name, traces, steps) {
  const values = traces.flatMap((trace) => trace.y);
  const [low, high] = [Math.min(...values, name === "mean_return" ? Infinity : 0), Math.max(...values)];
  const span = high - low || Math.abs(high) || 1;
  return {
    x: [0, steps],
    y: LINES[name].range ?? [name === "steps_per_second" ? 0 : low - 0.15 * span, high + 0.3 * span],
  };
}

// Plotly reads names as markup, so it is given none: the legend is ours.
function lineChart(name, curves, ahead) {
  const traces = curves.flatMap(({ series }, index) => {
    const points = series?.[name];
    const line = { color: color(index), width: 1.8 };
    const mode = points?.x.length < 16 && !ahead ? "lines+markers" : "lines";
    const unknown = name === "steps_per_second" && !points?.y.some(Boolean);
    return points && !unknown ? [{ ...points, mode, line, hovertemplate: "%{y:.4~g} at step %{x:,}<extra></extra>" }] : [];
  });
  const room = ahead && roomFor(name, traces, ahead);
  const few = room ? room.x[1] < 8 : traces.every((trace) => trace.x.at(-1) < 8);
  const xaxis = { tickformat: "~s", ...(few && { dtick: 1 }), ...(room && { range: room.x }) };
  return { traces, room, xaxis, yaxis: { ...LINES[name], ...(room && { range: room.y }) } };
}

function histogram(runs) {
  const edges = runs.map((run) => run.charts.histogram?.edges).find(Boolean) ?? [];
  const ends = [-1, ...edges, 1];
  const traces = runs.flatMap((run, index) => {
    const counts = run.charts.histogram?.counts;
    const total = counts?.reduce((a, b) => a + b);
    if (!total) return [];
    const bySign = counts.map((_, bin) => (ends[bin + 1] < 0 ? COLORS[1] : ends[bin] > 0 ? COLORS[0] : COLORS[7]));
    return {
      type: "bar",
      x: counts.map((_, bin) => bin + 0.5),
      y: counts.map((n) => n / total),
      customdata: counts.map((_, bin) => `${ends[bin]} to ${ends[bin + 1]}`),
      marker: { color: runs.length > 1 ? color(index) : bySign },
      hovertemplate: "%{y:.1%} in %{customdata}<extra></extra>",
    };
  });
  const middle = (ends.length - 1) / 2;
  const marked = [...ends.keys()].filter((place) => Math.floor(Math.abs(place - middle)) % 2);
  const ticks = { tickvals: [middle, ...marked], ticktext: ["0", ...marked.map((place) => String(ends[place]))] };
  return { traces, xaxis: { ...ticks, range: [0, ends.length - 1], tickangle: 0 }, yaxis: { tickformat: ".0%" } };
}

const plotted = new WeakMap();

/** `subject` is what the chart is of while that is live, and else null. */
function plot(figure, chart, subject) {
  const node = figure.querySelector(".plot");
  if (figure.hidden || !isNews(node, [chart.traces, subject])) return;
  const before = plotted.get(node);
  const recent = subject && before?.subject === subject && performance.now() < before.until;
  if (recent && (!chart.room || extend(figure, before, chart.traces))) return;
  plotted.set(node, { ...chart, subject, until: performance.now() + REDRAW_MS[chart.room ? "lines" : "bars"] });
  figure.querySelector(".newest").replaceChildren();
  redraw(node, chart);
}

function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** Continue the lines that Plotly has drawn, if what is new fits. */
function extend(figure, { traces: drawn, room }, traces) {
  if (drawn.length !== traces.length) return false;
  const share = (value, [from, to]) => (value - from) / (to - from);
  const tails = traces.map(({ x, y }, index) => {
    const joint = [drawn[index].x.at(-1), drawn[index].y.at(-1)];
    const points = [joint, ...x.map((step, i) => [step, y[i]]).filter(([step]) => step > joint[0])];
    return points.map(([step, value]) => [share(step, room.x), 1 - share(value, room.y)]);
  });
  if (!tails.flat(2).every((place) => place >= 0 && place <= 1)) return false;
  const lines = tails.map((points, index) => svgElement("polyline", { points: points.join(" "), stroke: traces[index].line.color }));
  figure.querySelector(".newest").replaceChildren(...lines);
  return true;
}

function redraw(node, { traces, xaxis, yaxis }) {
  const axis = { gridcolor: GREY.grid, zerolinecolor: GREY.text, zeroline: false, ticklabelstandoff: 4 };
  const layout = {
    margin: MARGIN,
    font: { family: getComputedStyle(node).fontFamily, size: 11, color: GREY.text },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "x",
    dragmode: false,
    bargap: 0.12,
    xaxis: { ...axis, showgrid: false, fixedrange: true, nticks: 6, ...xaxis },
    yaxis: { ...axis, fixedrange: true, nticks: 7, ...yaxis },
  };
  Plotly.react(node, traces, layout, { displayModeBar: false });
}

// A chart has its cell's width, which changes as others come and go.
const resizing = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    if (target.clientWidth && target.layout && target.querySelector("svg")?.clientWidth !== target.clientWidth) {
      Plotly.relayout(target, { autosize: true });
    }
  }
});

const CHART_TITLES = {
  satisfaction_quality: "Satisfaction quality",
  mean_return: "Return",
  step_quality: "Step quality",
  histogram: "Step quality, as a histogram",
  steps_per_second: "Steps a second",
};

function chartFigures() {
  return Object.entries(CHART_TITLES).map(([name, title]) => {
    const node = element("div.plot");
    resizing.observe(node);
    const newest = svgElement("svg", { class: "newest", viewBox: "0 0 1 1", preserveAspectRatio: "none" });
    const area = element("div.area", { style: `inset: ${MARGIN.t}px ${MARGIN.r}px ${MARGIN.b}px ${MARGIN.l}px` }, newest);
    const parts = [element("figcaption", title), element("div.layers", node, area)];
    return element("figure.card", { id: `chart-${name}`, hidden: true }, parts);
  });
}

function drawCharts(runs) {
  const curves = curvesOf(runs);
  const legend = curves.map((curve) => curve.name).filter(Boolean);
  fill(byId("legend"), legend, () => legend.map((name, index) => element("span", swatch(index), name)));
  const subject = runs.some((run) => run.active) ? JSON.stringify([runs.map((run) => run.key), legend]) : null;
  const ahead = subject && horizonFor(subject, runs, curves);
  const charts = Object.keys(CHART_TITLES).map((name) => [
    byId(`chart-${name}`),
    name === "histogram" ? histogram(runs) : lineChart(name, curves, ahead),
  ]);
  for (const [figure, chart] of charts) figure.hidden = !chart.traces.length;
  for (const [figure, chart] of charts) plot(figure, chart, subject);
}
