import sys
import threading

import pytest
from support import config, small_ppo, wait_until
from toys import Walk
from worlds import plank_by_hand, problem

from rlexec_jax import BadInput, BaseExecutor, RLExecutor
from rlexec_jax.executors import connector as connecting
from rlexec_jax.executors.connector import Connector
from rlexec_jax.store import presence

ANY = {"model": "m", "env": {"id": "unused"}}


class Scripted(BaseExecutor):
    def __init__(self, config, script=lambda executor: None, **options):
        super().__init__(config, **options)
        self._script = script

    def run(self):
        self._script(self)
        if not self.is_stop_requested():
            self.finish_optimization("limit", f"seed {self.config.seed}, {self.mode}")


def until_stopped(executor):
    executor.notify("at work")
    executor.update_display(phase="working", steps=7)
    wait_until(executor.is_stop_requested)


def test_runs_take_turns_in_order_each_with_its_own_executor():
    gate, seen = threading.Event(), []

    def script(executor):
        seen.append(executor)
        gate.wait()

    with Connector(Scripted, config=ANY, script=script, mode="eval") as connector:
        runs = [connector.start(overrides={"seed": seed}) for seed in range(3)]
        wait_until(lambda: seen)
        assert [run.state for run in runs] == ["running", "queued", "queued"]
        with pytest.raises(TimeoutError, match="queued"):
            runs[1].wait(0.01)
        gate.set()
        assert [run.wait().message for run in runs] == [f"seed {n}, eval" for n in range(3)]
    assert [executor.config.seed for executor in seen] == [0, 1, 2]
    assert connector.runs == runs


def test_a_stop_reaches_only_its_own_run_and_a_queued_one_never_starts():
    started = []
    with Connector(Scripted) as connector:
        first = connector.start(ANY, script=until_stopped)
        second = connector.start(ANY, script=started.append)
        third = connector.start(ANY)
        wait_until(lambda: first.progress.steps == 7)
        connector.stop(second)
        assert (second.wait(0).finish, first.state) == ("stopped", "running")
        first.stop()
        assert (first.wait().finish, third.wait().finish) == ("stopped", "limit")
        assert list(first.notices) == ["at work"]
        third.stop()
        assert (third.result.finish, started) == ("limit", [])


def test_closing_stops_every_run_and_the_command_stops_one(tmp_path):
    with Connector(Scripted, script=until_stopped) as connector:
        runs = [connector.start(ANY) for _ in range(3)]
        wait_until(lambda: runs[0].progress.steps)
        assert presence.request_stop(Scripted(ANY).model) == 1
        wait_until(lambda: runs[1].progress.steps)
    assert [(run.result.finish, run.result.steps) for run in runs] == [
        *[("stopped", 7)] * 2,
        ("stopped", 0),
    ]


def test_it_outlives_every_kind_of_failure():
    def refuse(executor):
        raise BadInput("not like that")

    failures = [
        ({"script": lambda executor: 1 / 0}, "ZeroDivisionError", 1),
        ({"script": lambda executor: sys.exit(4)}, "SystemExit: 4", 1),
        ({"script": refuse}, "not like that", 2),
        ({"mode": "fly"}, "unknown mode", 2),
        ({"colour": "red"}, "colour", 1),
    ]
    with Connector(Scripted) as connector:
        for options, words, status in failures:
            result = connector.start(ANY, **options).wait()
            assert (result.finish, result.exit_status) == ("error", status)
            assert words in result.message
        with pytest.raises(BadInput, match="seed"):
            connector.start(ANY | {"seed": -1})
        with pytest.raises(BadInput, match="needs a configuration"):
            connector.start()
        assert connector.start(ANY).wait().finish == "limit"
    with pytest.raises(BadInput, match="BaseExecutor"):
        Connector("run.toml")


def test_the_queue_and_the_memory_of_runs_are_bounded(monkeypatch):
    monkeypatch.setattr(connecting, "KEPT_RUNS", 2)
    monkeypatch.setattr(connecting, "MOST_WAITING", 1)
    with Connector(Scripted, config=ANY) as connector:
        for _ in range(5):
            connector.start().wait()
        connector.start(script=until_stopped)
        connector.start()
        with pytest.raises(BadInput, match="at most 1 runs"):
            connector.start()
        assert [run.number for run in connector.runs] == [4, 5, 6, 7]


def test_a_second_run_compiles_nothing_and_equals_a_run_of_its_own():
    settings = config(Walk, 512, 8, small_ppo())
    with Connector(RLExecutor, config=settings) as connector:
        trained = connector.start()
        first, second = (connector.start(mode="infer").wait() for _ in range(2))
    assert (trained.result.finish, trained.curve.newest["steps"]) == ("limit", 512)
    assert second.compile_seconds == 0
    alone = RLExecutor(settings, mode="infer", display=False).run()
    assert first.details == second.details == alone.details


def test_without_a_class_the_configuration_names_the_executor():
    with Connector() as connector:
        run = connector.start(problem(kind="random"), mode="infer")
        design = run.wait().details["design"]
    assert run.result.message == "all targets satisfied"
    assert plank_by_hand(**design)["area"] <= 3
    assert run.curve.series()["satisfaction_quality"]["y"][-1] == 1
