// The page: it asks the server where the runs stand, and spends little of the machine on that.

const token = new URLSearchParams(location.search).get("token");
const POLL_MS = { watching: 2000, idle: 3000, soonest: 30 };

let chosen = new URLSearchParams(location.hash.slice(1)).getAll("run").slice(0, MOST_COMPARED);
let shown = [];
let drawn = null;
let pressed = -Infinity;
let timer = null;
let asked = 0;

async function ask(path, body) {
  const headers = { Authorization: `Bearer ${token}`, ...(body && { "Content-Type": "application/json" }) };
  const reply = await fetch(`api/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) })
    .catch(() => Promise.reject(new Error("The server cannot be reached. Is rlexec serve still running?")));
  const answer = await reply.json().catch(() => ({ error: `The server answered ${reply.status}.` }));
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

function downloads(run) {
  const forms = { csv: "CSV", json: "JSON", ...(run.netlist && { netlist: "Netlist" }) };
  return Object.entries(forms).map(([form, name]) =>
    element("a", { href: `api/design?${new URLSearchParams({ key: run.key, form, token })}`, download: "" }, `↓ ${name}`),
  );
}

function choose(keys) {
  chosen = keys;
  refresh();
  if (keys.length === 1 && byId("heading").getBoundingClientRect().top < 0) document.querySelector("main").scrollIntoView();
}

const standing = (runs) => JSON.stringify(runs.map(({ key, status, figures }) => [key, status, figures.steps]));

async function update() {
  const mine = ++asked;
  const due = shown.some((run) => run.active) || performance.now() - pressed < 1000;
  const fetchRuns = (charts) => ask(`runs?${new URLSearchParams([...chosen.map((key) => ["key", key]), ["charts", charts]])}`);
  let answer = await fetchRuns(due);
  if (mine === asked && !answer.shown.length && answer.runs.length) {
    chosen = [answer.runs[0].key];
    answer = await fetchRuns(true);
  } else if (!due && answer.shown.length && standing(answer.shown) !== drawn) {
    answer = await fetchRuns(true);
  }
  if (mine === asked) show(answer);
}

function show({ runs, shown: news }) {
  shown = news;
  chosen = [...new Set(shown.map((run) => run.key))];
  const hash = `#${new URLSearchParams(chosen.map((key) => ["run", key]))}`;
  if (chosen.length && hash !== location.hash) history.replaceState(null, "", hash);
  showList(runs, chosen, choose);
  // A run that ends may have made a model.
  if (isNews(byId("subject"), runs.filter((run) => !run.active).length)) loadProject();
  byId("welcome").hidden = shown.length > 0;
  byId("panels").hidden = byId("heading").hidden = !shown.length;
  byId("stop").hidden = !shown.some((run) => run.active);
  byId("stop").disabled = shown.every((run) => !run.active || run.stopping);
  if (!shown.length) return;
  showRuns(shown, downloads);
  if (shown[0].charts) drawn = standing(shown);
}

async function refresh() {
  clearTimeout(timer);
  const fault = await update().catch((error) => error.message);
  fill(byId("offline"), fault, () => fault);
  // Right after a press the answer is near, so the first looks come sooner.
  const soon = Math.max(POLL_MS.soonest, (performance.now() - pressed) / 5);
  const light = shown.some((run) => run.active) && shown.flatMap((run) => run.charts?.curves ?? []).length <= 2;
  const wait = light ? Math.min(soon, POLL_MS.watching) : POLL_MS.idle;
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, wait);
}

const loadProject = () => ask("project").then((news) => showProject(news, shown[0]?.model), (error) => refuse(error.message));

async function press(button, action) {
  button.disabled = true;
  refuse(null);
  await action().catch((error) => refuse(error.message));
  button.disabled = false;
  pressed = performance.now();
  refresh();
}

form.onsubmit = (event) => {
  event.preventDefault();
  press(byId("optimize"), async () => {
    chosen = [(await ask("start", startRequest())).key];
    asked++;
    byId("fresh").checked = false;
    document.querySelector("main").scrollIntoView({ block: "start" });
  });
};

byId("stop").onclick = () =>
  press(byId("stop"), () => Promise.all(shown.filter((run) => run.active).map(({ key }) => ask("stop", { key }))));

document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("focus", loadProject);
setUpPanels();
refresh();
