"""A project with its page, served from this process, and a browser to look at it."""

import shutil
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright
from support import wait_until

from rlexec_jax.executors.connector import Connector
from rlexec_jax.web.board import Board
from rlexec_jax.web.project import Project
from rlexec_jax.web.server import Server

OFF_THE_NETWORK = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PLANK = """
model = "plank"
[problem]
world = "worlds.py:plank"
[problem.parameters]
width = { min = 0.5, max = 2.5 }
height = { min = 0.1, max = 10, scale = "log" }
load = { value = 6.0 }
[problem.targets]
area = { max = 3.5 }
stress = { min = 0.1, max = 0.6 }
sides = { max = [2.5, 10] }
"""
SEARCH = PLANK + '[executor]\nkind = "random"\n'
LEARNER = PLANK + (
    "[env]\nnum_envs = 64\n[executor]\ndevices = 1\nmaximum_training_steps = 1e12\n"
    "[agent]\nhidden = [16]\nnum_steps = 16\nnum_minibatches = 2\nnum_epochs = 2\n"
)


def write_project(folder="project", **configurations):
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("worlds.py"), folder)
    for name, text in configurations.items():
        (folder / f"{name}.toml").write_text(text)
    return folder


@contextmanager
def served(folder, host="127.0.0.1", more_hosts=()):
    with closing(Board(Project(folder, Path("models")), Connector())) as board:
        server = Server(board, host, 0, more_hosts)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield server
        finally:
            server.stop()
            thread.join()


class Client(httpx.Client):
    def __init__(self, origin, token):
        bearer = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=origin, headers=bearer, trust_env=False, timeout=300)

    def start(self, config, mode="infer", **more):
        reply = self.post("/api/start", json={"config": config, "mode": mode} | more)
        assert reply.status_code == 200, reply.text
        return reply.json()["key"]

    def runs(self):
        return self.get("/api/runs").json()["runs"]

    def view(self, key):
        return self.get("/api/runs", params={"key": key}).json()["shown"][0]

    def ended(self, key):
        wait_until(lambda: not self.view(key)["active"])
        return self.view(key)


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH, as from `apt install chromium`"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFF_THE_NETWORK)
        with closing(browser):
            yield browser
