// The form: a configuration, a model, a kind of run, and the targets.

const form = byId("form");
let project = { configurations: [], models: [] };
let targetInputs = [];

const chosenConfiguration = () => project.configurations.find(({ name }) => name === byId("config").value);
const option = (value, text) => element("option", { value }, text);

function refuse(text) {
  byId("refusal").textContent = text ?? "";
  byId("refusal").hidden = !text;
}

/** What has been typed stays, unless the file has changed. */
function showProject(news, preferredModel) {
  project = news;
  byId("subject").textContent = project.folder;
  const names = project.configurations.map(({ name }) => name);
  const preferred = project.configurations.find(({ model }) => model === preferredModel)?.name;
  const before = byId("config").value || sessionStorage.getItem("config") || preferred;
  if (isNews(byId("config"), names)) byId("config").replaceChildren(...names.map((name) => option(name, name)));
  if (names.includes(before)) byId("config").value = before;
  showConfiguration(byId("model").value);
}

function showConfiguration(model) {
  const configuration = chosenConfiguration();
  const usable = Boolean(configuration && !configuration.error);
  byId("optimize").disabled = !usable;
  showModels(configuration?.model, model);
  if (!isNews(form, configuration ?? null)) return;
  refuse(configuration ? configuration.error : "This folder has no configuration. `rlexec init DIR` makes one.");
  showTargets(configuration?.targets ?? []);
  const searches = ["cmaes", "random"].includes(configuration?.executor);
  const possible = { train: !searches, infer: true, sweep: configuration?.sweeps };
  for (const radio of form.mode) radio.disabled = !possible[radio.value];
  form.mode[2].parentElement.title = possible.sweep ? "" : "Needs a [sweep] table in the configuration";
  if (!possible[form.mode.value]) form.mode.value = searches ? "infer" : "train";
  showMode();
}

function showModels(own, wanted) {
  const select = byId("model");
  const trained = project.models.map(({ name }) => name);
  const names = [...new Set([own, ...trained])].filter(Boolean);
  if (!isNews(select, [names, trained])) return;
  const typed = !byId("new-model").hidden && byId("new-model").value.trim();
  select.replaceChildren(...names.map((name) => option(name, name)), option("", "New model…"));
  select.value = [typed, wanted].find((name) => names.includes(name)) ?? (typed ? "" : own);
  byId("new-model").hidden = select.value !== "" || !own;
}

function showTargets(targets) {
  targetInputs = [];
  const rows = targets.map(({ name, wanted, vary }) => {
    const range = vary && element("small", `trained over ${vary.map((end) => rounded(end)).join(" to ")}`);
    const fields = Object.entries(wanted).map(([key, value]) => {
      const input = element("input", { defaultValue: exact(value), ariaLabel: `${name} ${key}`, spellcheck: false, required: true });
      input.oninput = () => {
        input.classList.toggle("edited", input.value !== input.defaultValue);
        const compared = key !== "tolerance" && !("min" in wanted && "max" in wanted);
        if (range && compared) range.classList.toggle("outside", +input.value < vary[0] || +input.value > vary[1]);
      };
      targetInputs.push({ name, key, input });
      return element("span.bound", BOUNDS[key], input);
    });
    return element("div.target", element("span.name", name, range), element("span.bounds", fields));
  });
  byId("wanted").replaceChildren(element("legend", "Targets"), ...rows);
  byId("wanted").hidden = !rows.length;
}

function showMode() {
  const limit = chosenConfiguration()?.limits?.[form.mode.value];
  byId("steps").value = "";
  byId("steps").placeholder = limit ? exact(limit) : "automatic";
  byId("afresh").hidden = form.mode.value !== "train";
}

function startRequest() {
  const edits = new Map();
  for (const { name, key, input } of targetInputs) {
    if (input.value !== input.defaultValue) edits.set(name, { ...edits.get(name), [key]: input.value });
  }
  return {
    config: byId("config").value,
    model: byId("model").value || byId("new-model").value.trim(),
    mode: form.mode.value,
    targets: Object.fromEntries(edits),
    steps: byId("steps").value.trim() || null,
    fresh: form.mode.value === "train" && byId("fresh").checked,
  };
}

byId("config").onchange = () => {
  sessionStorage.setItem("config", byId("config").value);
  byId("new-model").hidden = true;
  lastShown.delete(byId("model"));
  showConfiguration();
};

// A model of another task brings its own configuration along.
byId("model").onchange = () => {
  const name = byId("model").value;
  const task = project.models.find((model) => model.name === name)?.task;
  const fitting = project.configurations.filter((configuration) => task && configuration.task === task);
  byId("new-model").hidden = name !== "";
  if (!name) byId("new-model").focus();
  if (fitting.length && !fitting.includes(chosenConfiguration())) {
    byId("config").value = (fitting.find(({ model }) => model === name) ?? fitting[0]).name;
    showConfiguration(name);
  }
};

for (const radio of form.mode) radio.onchange = showMode;
