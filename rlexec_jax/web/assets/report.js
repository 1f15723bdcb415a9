// The report: the runs are in the file.

const report = pageData();

function choose(keys) {
  showList(report.runs, keys, choose);
  showRuns(keys.map((key) => report.runs.find((run) => run.key === key)));
}

byId("subject").textContent = report.model;
setUpPanels();
choose([report.runs[0].key]);
