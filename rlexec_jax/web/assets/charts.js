// The charts, of one run or of several.

const COLORS = ["#2f6fed", "#e8833a", "#1fa37a", "#b457d6", "#d94a6a", "#1aa7c4", "#a08a1c", "#7d8597"];
const LINES = {
  satisfaction_quality: { range: [-0.02, 1.04] },
  step_quality: { zeroline: true },
  mean_return: {},
  steps_per_second: { rangemode: "tozero", tickformat: "~s" },
};
const color = (index) => COLORS[index % COLORS.length];
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const swatch = (index) => element("i.swatch", { style: `background: ${color(index)}` });

/** The curves to draw: a sweep's settings if it is alone, and else one for each run. */
function curvesOf(runs) {
  if (runs.length > 1) return runs.map((run) => ({ name: runName(run), ...run.charts.curves[0] }));
  return runs[0].charts.curves.map((curve) => ({ name: curve.overrides && settingName(curve.overrides), ...curve }));
}

// Plotly reads names as markup, so it is given none: the legend is ours.
function lineChart(name, curves) {
  const traces = curves.flatMap(({ series }, index) => {
    const points = series?.[name];
    const line = { color: color(index), width: 1.8 };
    const mode = points?.x.length < 30 ? "lines+markers" : "lines";
    return points ? [{ ...points, mode, line, hovertemplate: "%{y:.4~g} at step %{x:,}<extra></extra>" }] : [];
  });
  const few = traces.every((trace) => trace.x.at(-1) < 8);
  return { traces, xaxis: { tickformat: "~s", ...(few && { dtick: 1 }) }, yaxis: LINES[name] };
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

function plot(figure, { traces, xaxis, yaxis }) {
  figure.hidden = !traces.length;
  const node = figure.querySelector(".plot");
  if (figure.hidden || !isNews(node, [traces, themed("--ink")])) return;
  const axis = { gridcolor: themed("--line"), zerolinecolor: themed("--faint"), zeroline: false, automargin: false };
  const layout = {
    margin: { l: 48, r: 12, t: 6, b: 24 },
    font: { family: themed("--font"), size: 11, color: themed("--faint") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "x",
    dragmode: false,
    bargap: 0.12,
    xaxis: { ...axis, showgrid: false, fixedrange: true, nticks: 6, ...xaxis },
    yaxis: { ...axis, fixedrange: true, nticks: 6, ...yaxis },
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
    return element("figure.card", { id: `chart-${name}`, hidden: true }, element("figcaption", title), node);
  });
}

function drawCharts(runs) {
  const curves = curvesOf(runs);
  const legend = curves.map((curve) => curve.name).filter(Boolean);
  fill(byId("legend"), legend, () => legend.map((name, index) => element("span", swatch(index), name)));
  const charts = Object.keys(CHART_TITLES).map((name) => [
    byId(`chart-${name}`),
    name === "histogram" ? histogram(runs) : lineChart(name, curves),
  ]);
  for (const [figure, chart] of charts) figure.hidden = !chart.traces.length;
  for (const [figure, chart] of charts) plot(figure, chart);
}
