"""The page's server, without a browser."""

import csv
import io
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from serving import LEARNER, SEARCH, Client, served, write_project
from support import COMMAND, strict, wait_until
from worlds import plank_by_hand

from rlexec_jax.store.model import Model

START = {"config": "search.toml", "mode": "infer"}
ROUTES = [
    *(("GET", path) for path in ("/", "/plotly.js", "/api/project", "/api/runs", "/api/design")),
    *(("POST", path) for path in ("/api/start", "/api/stop")),
]
WAITER = """
import time
import rlexec_jax as rl

class Waiter(rl.BaseExecutor):
    def run(self):
        self.update_display(phase="waiting", steps=5, satisfaction_quality=0.25)
        while not self.is_stop_requested():
            time.sleep(0.02)
"""
WAITS = 'model = "w"\nenv.id = "unused"\nexecutor.kind = "waiter.py:Waiter"\n'


@pytest.fixture
def client():
    folder = write_project(search=SEARCH, learner=LEARNER, waits=WAITS)
    (folder / "waiter.py").write_text(WAITER)
    with served(folder, more_hosts=["Lab"]) as server, Client(server.origin, server.token) as own:
        yield own


def test_a_request_needs_the_token_our_origin_and_our_name(client):
    port = client.base_url.port
    refused = [
        ({"Authorization": ""}, 401),
        ({"Authorization": client.headers["Authorization"][:-1]}, 401),
        ({"Authorization": "Bearer \N{SNOWMAN}".encode()}, 401),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": f"elsewhere.invalid:{port}"}, 403),
        ({"Host": "localhost.elsewhere.invalid"}, 403),
        ({"Host": "elsewhere.invalid", "Origin": "http://elsewhere.invalid"}, 403),
        ({"Host": "["}, 403),
    ]
    for method, path in ROUTES:
        for headers, status in refused:
            reply = client.request(method, path, json=START, headers=headers)
            assert (reply.status_code, list(reply.json())) == (status, ["error"]), (path, headers)
    assert client.post("/api/start", content=iter([b"{}"])).status_code == 411
    assert client.post("/api/start", content=b" " * (2**20 + 1)).status_code == 413
    assert client.runs() == []
    for host in (f"localhost:{port}", "[::1]:9", "lab"):
        own = {"Host": host, "Origin": f"http://{host}"}
        assert client.get("/api/runs", headers=own).status_code == 200


def test_a_request_can_name_no_path_and_no_code(client):
    outside = write_project("outside", secret=SEARCH) / "secret.toml"
    Path("project/link.toml").symlink_to(outside)
    Path("project/linked").symlink_to(outside.parent)
    names = ["../outside/secret.toml", str(outside), "link.toml", "linked/secret.toml"]
    refused = [
        *(({"config": name}, "not a configuration") for name in [*names, "worlds.py", "", "\0"]),
        *(({"model": name}, "model =") for name in ("../m", "/tmp/m", "..", "a\\b", "")),
        ({"overrides": {"problem.world": "os:getcwd"}}, "overrides"),
        ({"models": "elsewhere"}, "models"),
        ({"mode": "worlds.py:plank"}, "mode"),
        ({"targets": {"world": {"max": "1"}}}, "not a target"),
        ({"targets": {"area": {"vary": "[1, 2]"}}}, "vary"),
        ({"targets": {"area": {"min": "1"}}}, "has no min"),
        *(
            ({"targets": {"area": {"max": text}}}, "area.max")
            for text in ("", "nan", "1,5", "{a=1}")
        ),
        ({"targets": {"area": {"max": "[" * 5000}}}, "area.max"),
        ({"steps": "worlds.py:plank"}, "maximum_inference_steps"),
    ]
    for change, words in refused:
        reply = client.post("/api/start", json=START | change)
        assert (reply.status_code, words in reply.json()["error"]) == (400, True), reply.text
    for key in ("train/1/../outside", str(outside)):
        assert client.get("/api/design", params={"key": key, "form": "netlist"}).status_code == 400
        assert client.post("/api/stop", json={"key": key}).status_code == 400
    assert client.runs() == []
    assert not Path("models").exists()


def test_the_project_lists_its_configurations_with_their_faults(client):
    write_project("project/more", inner="\N{BYTE ORDER MARK}" + SEARCH.replace("\n", "\r\n"))
    write_project("project/.hidden", inner=SEARCH)
    write_project(pyproject="[project]\n", torn="model = ", wrong=SEARCH + "colour = 1\n")
    listed = {each["name"]: each for each in client.get("/api/project").json()["configurations"]}
    assert {name: "error" in each for name, each in listed.items()} == {
        **dict.fromkeys(["learner.toml", "search.toml", "waits.toml", "more/inner.toml"], False),
        **dict.fromkeys(["torn.toml", "wrong.toml"], True),
    }
    assert "executor.colour" in listed["wrong.toml"]["error"]
    assert listed["more/inner.toml"]["targets"][1]["wanted"] == {"min": 0.1, "max": 0.6}


def test_edited_targets_are_met_and_the_design_downloads(client):
    edits = {"area": {"max": "2500m"}, "stress": {"min": ".3"}, "sides": {"max": "0.7, 5"}}
    key = client.start("search.toml", targets=edits, model="\N{GREEK SMALL LETTER MU} <b>")
    view = client.ended(key)
    design, measured = view["design"], plank_by_hand(**view["design"])
    assert (view["status"], view["message"]) == ("satisfied", "all targets satisfied")
    assert measured["area"] <= 2.5 and 0.3 <= measured["stress"] <= 0.6 and design["width"] <= 0.7
    targets = {target["name"]: target for target in view["targets"]}
    assert targets["area"]["best"] == pytest.approx(measured["area"])
    assert targets["sides"]["wanted"] == {"max": [0.7, 5]}

    series = view["charts"]["curves"][0]["series"]
    first = series["satisfaction_quality"]["y"][0]
    assert sum(series["step_quality"]["y"]) == pytest.approx(1 - first)
    other = client.ended(client.start("search.toml", model=view["model"]))
    assert other["targets"][0]["wanted"] == {"max": 3.5}
    assert [run["key"] for run in client.runs()] == [other["key"], key]

    sheet = client.get("/api/design", params={"key": key, "form": "csv"})
    rows = csv.DictReader(io.StringIO(sheet.content.decode("utf-8-sig")))
    assert {row["parameter"]: float(row["value"]) for row in rows} == design
    assert sheet.headers["content-disposition"].endswith("%CE%BC%20%3Cb%3E-design.csv")
    assert client.get("/api/design", params={"key": key, "form": "json"}).json()["design"] == design


def test_a_training_run_is_listed_once_and_a_damaged_model_hides_no_other(client):
    Model(Path("models").absolute(), "damaged").path.mkdir(parents=True)
    Path("models/damaged/metadata.json").write_text('{"format_version": 1}')
    Path("models/damaged/runs.json").write_text("[{}]")
    key = client.start("learner.toml", "train")
    wait_until(lambda: client.view(key)["run"] == 1)
    queued = client.start("search.toml")
    assert [run["status"] for run in client.runs()] == ["queued", "training"]
    for each in (queued, key):
        client.post("/api/stop", json={"key": each})
    view = client.ended(key)
    assert [(run["mode"], run["status"]) for run in client.runs()] == [
        ("infer", "stopped"),
        ("train", "stopped"),
    ]
    assert view["key"] == "train/1/plank"
    assert client.get("/api/project").json()["models"] == [
        {"name": "plank", "task": "worlds.py:plank"}
    ]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_run_of_the_command_is_shown_to_its_end(client, ending):
    with subprocess.Popen([*COMMAND, "infer", "project/waits.toml"]) as process:
        try:
            wait_until(
                lambda: [run for run in client.runs() if run["status"] == "waiting"], process
            )
            (run,) = client.runs()
            assert (run["model"], run["mode"], run["origin"]) == ("w", "infer", "command line")
            assert client.view(run["key"])["figures"]["satisfaction_quality"] == 0.25
            if ending == "stopped":
                client.post("/api/stop", json={"key": run["key"]})
                assert process.wait(300) == 0
                assert not Path("models").exists()
        finally:
            process.kill()
    assert client.ended(run["key"])["status"] == ending


def test_the_command_listens_on_loopback_and_a_signal_stops_its_runs(client):
    command = [*COMMAND, "serve", "project", "--json", "--port"]
    taken = subprocess.run([*command, str(client.base_url.port)], capture_output=True, text=True)
    assert (taken.returncode, "--port" in strict(taken.stdout)["message"]) == (2, True)
    with subprocess.Popen([*command, "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = strict(process.stdout.readline())
            sockets = psutil.Process(process.pid).net_connections()
            assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", address["port"])]
            assert address["token"] not in client.headers["Authorization"]
            with Client(f"http://127.0.0.1:{address['port']}", address["token"]) as own:
                assert own.get(address["url"], headers={"Authorization": ""}).status_code == 200
                key = own.start("waits.toml")
                wait_until(lambda: own.view(key)["status"] == "waiting", process)
            process.send_signal(signal.SIGTERM)
            assert process.wait(300) == 143
        finally:
            process.kill()
    assert not Path("models").exists()
