import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import COMMAND, TOYS, json_lines, rlexec, rlexec_json

KEYS = {
    *("finish", "message", "steps", "episodes", "satisfaction_quality", "step_quality"),
    *("mean_return", "failed_evaluations", "steps_per_second", "compile_seconds"),
}


@pytest.fixture(autouse=True)
def project(_in_an_empty_folder):
    Path("project").mkdir()
    Path("project/mine.py").write_text(Path(TOYS).read_text() + "\nprint('loading')\n")
    Path("project/run.toml").write_text(
        'model = "walker"\n[env]\nid = "mine.py:Walk"\nnum_envs = 16\n'
        "[agent]\nhidden = [8]\nnum_steps = 8\nnum_minibatches = 2\nlearning_rate = 0.01\n"
        "[executor]\nmaximum_training_steps = 4096\n"
    )


def test_a_users_environment_goes_through_every_verb():
    run = ("project/run.toml", "--models", "kept")
    trained = rlexec_json("train", *run, "--trace", "trace.jsonl")
    assert trained.keys() >= KEYS
    assert (trained["finish"], trained["steps"]) == ("limit", 4096)
    assert [line["step"] for line in json_lines("trace.jsonl")] == list(range(1, 257))
    assert json_lines("kept/walker/metrics.jsonl")[-1]["episodes"] == trained["episodes"]

    far = ("--set", "env.params.goal=99")
    unmet = rlexec_json("infer", *run, *far, status=3)
    assert (unmet["finish"], unmet["steps"]) == ("limit", 1000)
    met = rlexec("infer", *run, "--set", "env.params.goal=1")
    assert met.returncode == 0
    assert met.stdout.startswith("satisfied: all targets satisfied\n")
    assert rlexec_json("eval", *run, *far)["success_rate"] == 0

    listed = rlexec("models", "--models", "kept").stdout.splitlines()
    assert listed[1].split()[:5] == ["walker", "mine.py:Walk", "1", "limit", "4,096"]
    assert "'walker'" in rlexec_json("stop", "walkr", "--models", "kept", status=2)["message"]
    assert not Path("models").exists()


def test_a_terminal_gets_the_live_display():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command = [*COMMAND, "train", "project/run.toml"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    assert process.returncode == 0
    names = ["4,096/4,096", "time left", "steps/s", "episodes", "return", "satisfaction"]
    for text in [*names, "step quality", "━", "\x1b["]:
        assert text in shown.decode()


def test_help_and_the_import_load_no_jax():
    code = (
        "import sys, atexit; atexit.register(lambda: print(sorted(sys.modules)));"
        "import rlexec_jax.__main__"
    )
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert all(verb in done.stdout for verb in ("train", "infer", "eval", "stop", "'rlexec_jax'"))
    assert not any(f"'{name}'" in done.stdout for name in ("jax", "numpy", "pydantic", "gymnax"))


def test_a_module_that_the_start_puts_off_works_when_it_is_used():
    code = """
import sys
import numpy as np
from rlexec_jax.cli import startup
import rlexec_jax.executors.kinds

startup.import_libraries()
assert {"gymnax", "scipy.linalg"} <= set(sys.modules)
assert not {"matplotlib", "numpy.testing", "numpy.f2py", "orbax.checkpoint"} & set(sys.modules)
assert np.testing.overrides.allows_array_function_override(np.sum)
from gymnax.environments.misc import pong
assert pong.sns.color_palette("gray", 1)[0] == (128 / 255,) * 3
import matplotlib.colors
assert matplotlib.colors.to_hex("red") == "#ff0000"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_public_names_start_no_backend():
    code = "from rlexec_jax import *; use_all_cores(); from jax._src import xla_bridge as b;"
    subprocess.run([sys.executable, "-c", code + "assert not b._backends"], check=True)
