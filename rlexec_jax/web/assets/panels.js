// What the page and the report both show: the list of runs, and the runs that are chosen.

const MOST_COMPARED = 8;
const MOST_ROWS = 200;
const FIGURES = [
  ["satisfaction_quality", "Satisfaction", (value) => (Math.floor(value * 1000) / 1000).toFixed(3)],
  ["step_quality", "Step quality", (value) => (value > 0 ? "+" : "") + value.toFixed(3)],
  ["mean_return", "Return", (value) => rounded(value, 4)],
  ["success_rate", "Success rate", percent],
  ["share_holding", "Holds in draws", percent],
  ["trials", "Trials", count],
  ["sets", "Sets of targets", count],
  ["solved", "Done", count],
  ["steps", "Steps", count],
  ["episodes", "Episodes", count, "unless zero"],
  ["evaluations", "Evaluations", count, "unless zero"],
  ["failed_evaluations", "Failed", count, "unless zero"],
  ["steps_per_second", "Steps a second", count, "unless zero"],
];

const figuresOf = (run) =>
  FIGURES.filter(([name, , , unlessZero]) => (unlessZero ? run.figures[name] : run.figures[name] != null));

function badge(run) {
  const tones = { satisfied: "good", stopped: "warn", error: "bad", killed: "bad" };
  const tone = run.active && run.status !== "queued" ? "live" : tones[run.status];
  const missed = run.status === "limit" && run.exit_status === 3;
  const words = missed ? "unmet" : run.status === "limit" ? "finished" : run.status;
  return element(`span.badge.${missed ? "warn" : (tone ?? "plain")}`, words);
}

/** `choose` is called with the keys of the runs to show. */
function showList(runs, chosen, choose) {
  fill(byId("runs"), [runs.map(({ key, status }) => [key, status]), chosen], () =>
    runs.map((run) => {
      const isChosen = chosen.includes(run.key);
      const others = chosen.filter((key) => key !== run.key);
      const box = element("input", {
        type: "checkbox",
        checked: isChosen,
        disabled: !isChosen && chosen.length >= MOST_COMPARED,
        title: "Show side by side",
        ariaLabel: `Compare ${runName(run)}`,
        onclick: () => (isChosen && !others.length ? false : choose(isChosen ? others : [...chosen, run.key])),
      });
      const about = [runKind(run), moment(run.started), run.origin === "command line" && run.origin];
      const name = element("span", element("b", run.model), element("small", about.filter(Boolean).join(" · ")));
      const button = element("button", { type: "button", onclick: () => choose([run.key]) }, name, badge(run));
      return element(isChosen ? "li.chosen" : "li", box, button);
    }),
  );
}

function setUpPanels() {
  const part = (selector, id) => element(selector, { id, hidden: true });
  byId("panels").append(
    part("div", "message"),
    part("div.meter", "meter"),
    part("dl.card", "figures"),
    element("div.pair", part("section.card", "targets"), part("section.card", "design")),
    part("section.card", "leaders"),
    part("section.card", "comparison"),
    part("div", "legend"),
    element("div", { id: "charts" }, chartFigures()),
    part("details.card", "measurements"),
    part("details.card", "metrics"),
    part("details.card", "trials"),
    part("details.card", "settings"),
  );
}

/** `downloads` makes the links for a run's design. Charts are drawn if the runs have them. */
function showRuns(runs, downloads = () => []) {
  const run = runs.length === 1 ? runs[0] : null;
  const about = run && [run.model, runKind(run), run.status, run.active];
  fill(byId("heading"), about ?? runs.length, () =>
    run ? [element("h1", run.model), element("span.kind", runKind(run)), badge(run)] : element("h1", `${runs.length} runs, side by side`),
  );
  fill(byId("message"), run && [run.message, run.status, run.notices], () => run && messages(run));
  fill(byId("meter"), run?.active && run.figures, () => run?.active && meter(run));
  fill(byId("figures"), run?.figures, () => run && tiles(run));
  fill(byId("targets"), run && [run.targets, run.mode], () => run?.targets.length && targetsPanel(run));
  // Without measurements the targets say less than the charts do.
  byId("targets").parentElement.style.order = run?.mode === "infer" ? 0 : 1;
  byId("comparison").style.order = runs.some((each) => each.design) ? 0 : 1;
  fill(byId("design"), run && [run.key, run.design], () => run?.design && designPanel(run, downloads(run)));
  fill(byId("leaders"), run?.sweep, (sweep) => sweep?.settings?.length && leadersPanel(sweep));
  fill(byId("trials"), run?.sweep, (sweep) => sweep && trialsPanel(sweep));
  fill(byId("measurements"), run?.measurements, (values) => valuesPanel("All measurements", values));
  fill(byId("metrics"), run?.metrics, (values) => valuesPanel("The learner's own figures", values));
  fill(byId("settings"), run?.settings, (settings) => valuesPanel("Settings", dotted(settings)));
  fill(byId("comparison"), run ? null : comparisonRows(runs), (rows) => rows && comparisonPanel(runs, rows));
  if (runs.every((each) => each.charts)) drawCharts(runs);
}

function messages(run) {
  const waiting = { queued: "Waiting for the runs ahead of it.", compiling: "Compiling. A second run starts sooner." };
  const text = run.message ?? { ...waiting, killed: "Its process ended without a result." }[run.status];
  const tone = { satisfied: ".good", error: ".bad", killed: ".bad" }[run.status] ?? "";
  return [text && element(`p.finish${tone}`, { role: "status" }, text), ...run.notices.map((line) => element("p.notice", line))];
}

function meter({ figures: { steps, limit, seconds_left: left } }) {
  if (!(steps && limit)) return null;
  const words = `${Math.floor((100 * steps) / limit)}% of ${count(limit)} steps${left == null ? "" : ` · ${duration(left)} left`}`;
  return [element("div", element("i", { style: `width: ${Math.min(100, (100 * steps) / limit)}%` })), element("small", words)];
}

function tiles(run) {
  if (!run.figures.steps && !run.design) return null;
  return figuresOf(run).map(([name, label, format]) =>
    element("div", element("dt", label), element("dd", { id: `figure-${name}`, title: run.figures[name] }, format(run.figures[name]))),
  );
}

const wantedText = ({ wanted }) =>
  "min" in wanted && "max" in wanted
    ? `${rounded(wanted.min, 7)} to ${rounded(wanted.max, 7)}`
    : Object.entries(wanted).map(([key, value]) => `${BOUNDS[key]}\u00a0${rounded(value, 7)}`).join(" ");

/** With enough digits to show on which side of its bounds the measurement lies. */
function measured(value, { min, max }) {
  const sides = (x) => String([x >= min, x <= max]);
  const digits = [5, 7, 9].find((n) => typeof value !== "number" || sides(+value.toPrecision(n)) === sides(value));
  return rounded(value, digits ?? 17);
}

function verdict(holds) {
  if (holds == null) return "";
  const [tone, mark, word] = [holds].flat(Infinity).every(Boolean) ? ["good", "✓", "met"] : ["bad", "✗", "unmet"];
  return element(`span.${tone}`, mark, element("span.wide", ` ${word}`));
}

function targetsPanel({ targets, mode }) {
  const columns = [
    ["Target", (target) => element("td.name", target.name), true],
    ["Wanted", wantedText, true],
    ["Trained over", ({ vary }) => (vary ? vary.map((end) => rounded(end)).join(" to ") : NOTHING), mode === "train" && "vary"],
    ["Current", (target) => measured(target.current, target.wanted), "current"],
    ["Best", (target) => element("b", measured(target.best, target.wanted)), "best"],
    ["", (target) => verdict(target.holds), "holds"],
  ].filter(([, , needs]) => needs === true || targets.some((target) => target[needs] != null));
  const rows = targets.slice(0, MOST_ROWS).map((target) => columns.map(([, cell]) => cell(target)));
  return [element("h2", "Targets"), table(columns.map(([title]) => title), rows), more(rows, targets.length)];
}

const more = (shown, all) => all > shown.length && element("small", `and ${count(all - shown.length)} more`);
const valueRows = (values, format) => Object.entries(values).map(([name, value]) => [element("td.name", name), format(value)]);

function designPanel(run, links) {
  const title = element("h2", run.status === "satisfied" ? "Design" : "Best design found", element("span.links", links));
  return [title, table(["Parameter", "Value"], valueRows(run.design, exact))];
}

function valuesPanel(title, values) {
  const rows = valueRows(values ?? {}, (value) => rounded(value, 7));
  return rows.length && [element("summary", title), table(["Name", "Value"], rows)];
}

function leadersPanel({ metric, settings, counts }) {
  const format = (value) => (value == null ? NOTHING : metric === "success_rate" ? percent(Math.min(Math.max(value, 0), 1)) : rounded(value, 4));
  const ends = settings.flatMap((row) => [row.low, row.high, row.score]).filter((value) => value != null);
  const [least, most] = [ends.reduce((a, b) => Math.min(a, b), Infinity), ends.reduce((a, b) => Math.max(a, b), -Infinity)];
  const place = (value) => `${most > least ? (100 * (value - least)) / (most - least) : 50}%`;
  const whisker = ({ score, low, high }) =>
    score != null &&
    element("div.whisker",
      element("i", { style: `left: ${place(low ?? score)}; right: calc(100% - ${place(high ?? score)})` }),
      element("b", { style: `left: ${place(score)}` }));
  const rows = settings.map((row) => [
    element("td.name", settingName(row.overrides)),
    element("b", format(row.score)),
    row.low == null ? NOTHING : `${format(row.low)} to ${format(row.high)}`,
    whisker(row),
    rounded(row.mean_return, 4),
    count(row.steps ?? 0),
  ]);
  const header = ["Setting", metric === "success_rate" ? "Success rate" : "Score", "Interval", "", "Training return", "Steps"];
  return [element("h2", "Settings, best first"), table(header, rows), more(rows, counts.settings)];
}

function trialsPanel({ trials, counts }) {
  const rows = trials.map((trial) => [
    String(trial.trial),
    element("td.name", settingName(trial.overrides)),
    String(trial.seed),
    rounded(trial.score, 4),
    element("td.name", trial.finish === "error" ? element("span.bad", `error: ${trial.message}`) : trial.dropped ? "dropped" : trial.finish),
  ]);
  return [element("summary", "Every trial"), table(["Trial", "Setting", "Seed", "Score", "Finish"], rows), more(rows, counts.trials)];
}

function dotted(settings, prefix = "") {
  const entries = Object.entries(settings ?? {}).flatMap(([key, value]) =>
    value?.constructor === Object ? Object.entries(dotted(value, `${prefix}${key}.`)) : [[prefix + key, value]],
  );
  return Object.fromEntries(entries);
}

/** Groups of rows, with a column for each run. Of the settings, only those that differ. */
function comparisonRows(runs) {
  const group = (entriesOf) => {
    const columns = runs.map((run) => new Map(entriesOf(run)));
    const names = new Set(columns.flatMap((column) => [...column.keys()]));
    return [...names].map((name) => [name, ...columns.map((column) => column.get(name) ?? NOTHING)]);
  };
  const texts = (values, format) => Object.entries(values ?? {}).map(([name, value]) => [name, format(value)]);
  const differs = ([name, ...cells]) => name !== "model" && new Set(cells.filter((cell) => cell !== NOTHING)).size > 1;
  const standing = (target) => (target.best == null ? wantedText(target) : `${measured(target.best, target.wanted)} (${wantedText(target)})`);
  return {
    Result: group((run) => [
      ["Finish", run.message ?? run.status],
      ...figuresOf(run).map(([name, label, format]) => [label, format(run.figures[name])]),
    ]),
    Targets: group((run) => run.targets.map((target) => [target.name, standing(target)])),
    Design: group((run) => texts(run.design, exact)),
    "Settings that differ": group((run) => texts(dotted(run.settings), (value) => rounded(value, 7))).filter(differs),
  };
}

function comparisonPanel(runs, groups) {
  const header = ["", ...runs.map((run, index) => element("th.name", swatch(index), runName(run)))];
  const rows = Object.entries(groups).flatMap(([title, members]) =>
    members.length ? [[element("th.group", { colSpan: header.length }, title)], ...members.slice(0, MOST_ROWS)] : [],
  );
  return table(header, rows);
}
