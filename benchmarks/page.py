"""What the page costs: `python benchmarks/page.py [--pairs N] [--seconds S]`, on an idle machine.

It needs the `test` extra and chromium, and prints one JSON object.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Page

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from serving import Client, chromium  # noqa: E402

POINTS = 1_000_000
# Long enough for a page to load, which the rate leaves out.
SETTLING_SECONDS = 3


@contextmanager
def server_in(folder: Path) -> Iterator[tuple[Client, str]]:
    command = [sys.executable, "-m", "rlexec_jax", "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            address = json.loads(process.stdout.readline())
            with Client(f"http://127.0.0.1:{address['port']}", address["token"]) as client:
                yield client, address["url"]
        finally:
            process.terminate()


def rate_over(metrics: Path, seconds: float) -> float:
    """From the run's own log, so that measuring asks nothing of the server."""
    start = time.time()
    time.sleep(seconds)
    lines = [json.loads(line) for line in metrics.read_text().split("\n")[:-1]]
    first, *_, last = (line for line in lines if line["time"] >= start)
    return (last["steps"] - first["steps"]) / (last["time"] - first["time"])


def browser_seconds() -> float:
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2]) if "chrom" in process.name() else 0
    return total


def cost_of_watching(
    client: Client, page: Page, url: str, metrics: Path, pairs: int, seconds: float
) -> dict[str, Any]:
    """One training run, with the page open and closed by turns. The browser shares the cores."""
    key = client.start("opamp.toml", "train", steps="1e12")
    while not client.view(key)["figures"].get("steps"):
        time.sleep(0.5)
    time.sleep(SETTLING_SECONDS)
    closed, opened, browser = [rate_over(metrics, seconds)], [], []
    for _ in range(pairs):
        page.goto(url)
        page.wait_for_selector("#chart-mean_return .trace", state="attached")
        time.sleep(SETTLING_SECONDS)
        before = browser_seconds()
        opened.append(rate_over(metrics, seconds))
        browser.append((browser_seconds() - before) / seconds)
        page.goto("about:blank")
        time.sleep(1)
        closed.append(rate_over(metrics, seconds))
    client.post("/api/stop", json={"key": key})
    client.ended(key)
    costs = [1 - 2 * rate / (closed[i] + closed[i + 1]) for i, rate in enumerate(opened)]
    return {
        "steps_per_second_closed": closed,
        "steps_per_second_open": opened,
        "cost_of_an_open_page": statistics.mean(costs),
        "standard_error": statistics.stdev(costs) / len(costs) ** 0.5 if pairs > 1 else None,
        "browser_share_of_a_core": statistics.mean(browser),
    }


def inference_seconds(client: Client, page: Page, url: str) -> dict[str, Any]:
    """Each with other targets. The first compiles."""
    served, shown = [], []
    for gain in range(1000, 1600, 100):
        start = time.perf_counter()
        view = client.ended(client.start("opamp.toml", targets={"gain": {"min": str(gain)}}))
        served.append(time.perf_counter() - start)
        assert view["status"] == "satisfied", view["message"]
    page.goto(url)
    page.get_by_role("radio", name="Inference").check()
    for gain in range(1600, 2100, 100):
        page.get_by_label("gain min").fill(str(gain))
        time.sleep(1)
        shown.append(page.evaluate(_PRESS_AND_WAIT, f"\N{NO-BREAK SPACE}{gain}") / 1000)
    return {"first": served[0], "warm": served[1:], "warm_from_press_to_page": shown}


_PRESS_AND_WAIT = """wanted => new Promise((done, fail) => {
  setTimeout(() => fail(new Error("the page did not show the targets satisfied")), 30000);
  const start = performance.now();
  new MutationObserver(() => {
    const text = document.getElementById("panels").textContent;
    if (text.includes(wanted) && text.includes("all targets satisfied")) {
      requestAnimationFrame(() => done(performance.now() - start));
    }
  }).observe(document.body, { subtree: true, childList: true });
  document.getElementById("optimize").click();
})"""


def long_run_seconds(client: Client, page: Page, url: str, models: Path) -> dict[str, Any]:
    long = Path(shutil.copytree(models / "opamp", models / "long"))
    last = json.loads((long / "metrics.jsonl").read_text().splitlines()[-1])
    rest = json.dumps({key: value for key, value in last.items() if key != "steps"})[1:]
    with (long / "metrics.jsonl").open("w") as file:
        file.writelines(f'{{"steps": {1000 * step}, {rest}\n' for step in range(1, POINTS + 1))
    seconds = {}
    for name in ("first_reply", "later_reply"):
        start = time.perf_counter()
        view = client.view("train/1/long")
        seconds[name] = time.perf_counter() - start
    assert view["charts"]["curves"][0]["series"]["mean_return"]["x"][-1] == 1000 * POINTS
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(f"{url}#run=train/1/long")
    page.wait_for_selector("#chart-steps_per_second .trace", state="attached")
    return seconds | {"page_load": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=12)
    sizes = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(ROOT / "configs/opamp.toml", scratch)
        models = Path(scratch, "models")
        with server_in(Path(scratch)) as (client, url), chromium() as browser:
            watched = client, browser.new_page(viewport={"width": 1440, "height": 900}), url
            figures = {
                "watching": cost_of_watching(*watched, models / "opamp/metrics.jsonl", **sizes),
                "inference_seconds": inference_seconds(*watched),
                "million_points_seconds": long_run_seconds(*watched, models),
            }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
