"""Signals, kills, two writers and full disks, with real processes."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import (
    COMMAND,
    assert_same_bits,
    checkpoint_paths,
    json_lines,
    rlexec,
    rlexec_json,
    saved,
    saved_steps,
    strict,
    wait_for_a_new_checkpoint,
    wait_until,
)

ENDLESS = "executor.maximum_training_steps=1e15"
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))"


@pytest.fixture
def start():
    """Starts `rlexec train`, and leaves no process behind."""
    Path("run.toml").write_text(
        'model = "m"\n[env]\nid = "CartPole-v1"\nnum_envs = 16\n'
        "[agent]\nhidden = [16]\nnum_steps = 16\nnum_epochs = 1\nnum_minibatches = 2\n"
    )
    processes = []

    def start(*settings, command=COMMAND, verb="train"):
        arguments = [word for setting in settings for word in ("--set", setting)]
        processes.append(
            subprocess.Popen(
                [*command, verb, "run.toml", "--json", *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def ending(process):
    output, _ = process.communicate(timeout=300)
    return process.returncode, strict(output)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_and_saves(start, number, status):
    process = start(ENDLESS)
    wait_for_a_new_checkpoint(process)
    process.send_signal(number)
    found, result = ending(process)
    assert (found, result["finish"], result["steps"]) == (status, "stopped", saved_steps())


def test_a_second_writer_is_refused_a_reader_is_not_and_stop_ends_the_first(start):
    process = start(ENDLESS)
    wait_for_a_new_checkpoint(process)
    for flags in ([], ["--fresh"]):
        assert "another run" in rlexec_json("train", "run.toml", *flags, status=2)["message"]
    assert rlexec_json("models")["models"][0]["status"] == "running"
    assert rlexec_json("eval", "run.toml")["mean_return"] > 0
    assert rlexec_json("stop", "m")["runs_asked"] == 1
    status, result = ending(process)
    assert (status, result["finish"], result["steps"]) == (0, "stopped", saved_steps())
    assert rlexec("stop", "m").stdout == "m is not running.\n"


@pytest.mark.parametrize("kills", [2, pytest.param(16, marks=pytest.mark.slow)])
def test_a_killed_run_goes_on_bit_for_bit(start, kills):
    moments = random.Random(0)
    for kill in range(kills):
        process = start(ENDLESS)
        if kill % 2 == 0:
            wait_for_a_new_checkpoint(process)
            time.sleep(moments.random() / 2)
        else:
            wait_until(lambda: any(Path("models/m/models").glob("*tmp*")), process)
        process.kill()
        process.wait()
    assert rlexec_json("models")["models"][0]["status"] == "killed"
    limit = f"executor.maximum_training_steps={saved_steps() + 10_000}"
    (_, rest), (_, whole) = ending(start(limit)), ending(start(limit, "model=whole"))
    assert (rest["finish"], rest["run"], rest["episodes"]) == ("limit", 1, whole["episodes"])
    assert_same_bits(saved(), saved("whole"))
    logged = [line["steps"] for line in json_lines("models/m/metrics.jsonl")]
    assert logged == sorted(set(logged))
    assert sorted(path.name for path in Path("models/m/models").iterdir()) == sorted(
        path.name for path in checkpoint_paths()
    )


@pytest.mark.slow
def test_a_killed_sweep_goes_on_to_the_same_results(start):
    table = 'sweep={seeds = 4, wave = 4, halving = true, grid = {"agent.gamma" = [0.5, 0.9, 0.99]}}'
    settings = table, "executor.maximum_training_steps=3e5", 'executor.loggers=["tensorboard"]'
    journal = Path("models/m/sweep/journal.jsonl")
    for lines in (1, 3):
        process = start(*settings, verb="sweep")
        wait_until(
            lambda n=lines: journal.exists() and journal.read_text().count("\n") >= n, process
        )
        process.kill()
        process.wait()
    finished = journal.read_text()
    (_, rest), (_, whole) = (
        ending(start(*settings, f"model={name}", verb="sweep")) for name in "mw"
    )
    assert (rest["finish"], rest["trials"]) == ("limit", whole["trials"])
    assert journal.read_text().startswith(finished)
    assert len(list(Path("models/m/tensorboard").glob("trial-*-seed-*"))) == 12


def test_a_full_disk_ends_the_run_and_keeps_the_last_good_checkpoint(start):
    limit = "executor.maximum_training_steps=1024"
    wide = "agent.hidden=[512]"
    assert ending(start(limit, wide))[0] == 0
    before = saved()
    cramped = [sys.executable, "-c", f"{FULL_DISK}; import rlexec_jax.__main__"]
    status, result = ending(start(limit, wide, command=cramped))
    assert (status, result["finish"]) == (1, "error")
    assert "a checkpoint cannot be written" in result["message"]
    assert_same_bits(saved(), before)
    assert len(checkpoint_paths()) == 1
    assert ending(start(limit, wide))[1]["finish"] == "limit"
    assert set(Path("models/m/models").absolute().iterdir()) == set(checkpoint_paths())


def test_a_new_process_compiles_nothing_for_another_seed_limit_or_rate(start, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(Path("cache").absolute()))
    assert ending(start("executor.maximum_training_steps=1024"))[0] == 0
    compiled = set(Path("cache").iterdir())
    changes = "executor.maximum_training_steps=5000", "seed=9", "agent.learning_rate=0.1"
    assert ending(start(*changes, "model=other"))[0] == 0
    assert set(Path("cache").iterdir()) == compiled != set()


def test_a_closed_pipe_loses_no_training(start):
    process = start("executor.maximum_training_steps=1024")
    process.stdout.close()
    process.stderr.close()
    assert (process.wait(300), saved_steps()) == (0, 1024)
    process.stdout = process.stderr = None


@pytest.mark.slow
def test_a_run_outlives_a_long_suspension(start):
    process = start(ENDLESS)
    wait_for_a_new_checkpoint(process)
    psutil.Process(process.pid).suspend()
    time.sleep(45)
    psutil.Process(process.pid).resume()
    wait_for_a_new_checkpoint(process)
    process.terminate()
    assert ending(process)[1]["finish"] == "stopped"


def test_peak_memory_does_not_grow_with_the_run(start):
    def peak(steps):
        process = start(f"executor.maximum_training_steps={steps}", f"model=m{steps}")
        return os.wait4(process.pid, 0)[2].ru_maxrss

    peak(1024)  # Fills the compile cache.
    assert peak(10_000_000) < 1.05 * peak(1_000_000)
