"""Python functions in worker processes, and the cache of their evaluations."""

import itertools
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from simulating import alive, descendants, simulator, xs, ys
from support import wait_until

from rlexec_jax.config.references import resolve
from rlexec_jax.core.errors import BadInput, Interrupted, OutOfEvaluations, WorldFailed
from rlexec_jax.simulators.function import FunctionWorld
from rlexec_jax.simulators.world import decode, encode

WORLD = """
import os, re, subprocess, sys, threading, time
from pathlib import Path

LOCK = threading.Lock()  # No pickle can hold it.
kept = []

def f(p):
    x = p["x"]
    with open("calls.txt", "a") as file:
        print(x, file=file)
    print("chatter"), os.write(2, b"more chatter\\n")
    if x == "spawn":
        children = [subprocess.Popen(["sleep", "600"], start_new_session=own) for own in (0, 1)]
        orphan = subprocess.run("setsid sleep 600 >/dev/null & echo $!", shell=True, stdout=-1)
        pids = [os.getpid(), int(orphan.stdout), *(child.pid for child in children)]
        Path("pids.draft").write_text(" ".join(map(str, pids)))
        Path("pids.draft").rename("pids.txt")
    if x in ("hang", "spawn"):
        re.match("(a*)*b", "a" * 99)  # It never lets go of the interpreter.
    if x == "abort":
        print("the licence is gone"), os.abort()
    if x == "exit":
        sys.exit(3)
    if x == "raise":
        raise ValueError("no convergence\\nat node 7")
    if x == "tool":
        subprocess.run("echo mesh is broken >&2; false", shell=True, check=True, stderr=-1)
    if x == "list":
        return [1.0]
    if "leak" in p:
        kept.append(b"x" * p["leak"])
    special = {"nan": {"y": float("nan")}, "inf": {"y": [1, 1e999]}, "other": {"Y": 1}}
    return special.get(x) or {"y": 2 * x, "pid": os.getpid(), "status": "fine"}
"""


def from_file(source=WORLD, folder=".", **options):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "world.py").write_text(source)
    return FunctionWorld(resolve("world", "world.py:f", Path(folder).absolute(), {}), **options)


def calls_made():
    return Path("calls.txt").read_text().split() if Path("calls.txt").exists() else []


def script(body, **options):
    """A user's script, with no main guard."""
    Path("script.py").write_text(
        "from simulating import *\nfrom rlexec_jax.simulators.function import FunctionWorld\n"
        + body
    )
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "script.py"],
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = descendants()
    yield
    assert descendants() <= before


def test_results_keep_their_order_and_no_design_is_simulated_twice(capfd):
    numbers, progress = np.random.default_rng(0).integers(0, 300, 600).tolist(), []
    with simulator(from_file(), workers=3, on_progress=lambda *n: progress.append(n)) as pool:
        assert pool.known(xs(1)) == [None]
        assert not Path("cache").exists()
        results = pool.evaluate(xs(*numbers))
        assert ys(results) == ys(pool.evaluate(xs(*numbers))) == [2 * x for x in numbers]
        assert (results[0].keys(), results[0]["y"].dtype) == ({"y", "pid"}, np.float64)
    with simulator(from_file()) as later:
        assert ys(later.known(xs(numbers[0], -1))) == [2 * numbers[0], None]
        assert (ys(later.evaluate(xs(*numbers))), later.calls) == (ys(results), 0)
    assert sorted(map(int, calls_made())) == sorted(set(numbers))
    assert progress[-1] == (pool.calls, 0) == (len(set(numbers)), 0)
    assert capfd.readouterr() == ("", "")


@given(
    st.dictionaries(
        st.text(), arrays.arrays(float, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
    )
)
def test_a_stored_result_reads_back_bit_for_bit(measured):
    def bits(result):
        return {name: (array.shape, array.tobytes()) for name, array in result.items()}

    assert bits(decode(encode({name: x.T for name, x in measured.items()}))) == bits(
        {name: x.T for name, x in measured.items()}
    )


def test_only_real_numbers_are_measurements():
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    odd = {"text": "1.5", "complex": 1j, "ragged": [[1], [1, 2]], "table": {}}
    found = decode(encode(odd | {"none": None, "flag": True, "masked": masked}))
    np.testing.assert_equal(found, {"none": np.nan, "flag": 1.0, "masked": [1.0, np.nan]})


def test_each_kind_of_failure_costs_one_call_and_has_its_own_words():
    failures = {
        "hang": "timed out: a call took over 2 s",
        "abort": "the licence is gone\nFatal Python error: Aborted",
        "exit": "SystemExit: 3",
        "raise": "ValueError: no convergence (world.py, line 26)\nat node 7",
        "tool": "mesh is broken",
        "list": "must return a dict, not list",
        "nan": "y is NaN",
        "inf": "y is infinite",
        "other": "no number for 'y'. Did you mean 'Y'?",
    }
    with simulator(from_file(), timeout=2) as pool:
        pool.evaluate(xs(*range(100, 200)))
        for number, (x, words) in enumerate(failures.items()):
            before, failed, after = pool.evaluate(xs(number, x, -number - 1))
            assert ys([before, after]) == [2 * number, -2 * number - 2]
            assert (failed is None) == (x not in ("nan", "inf", "other"))
            assert words in pool.last_error
    assert (pool.calls, pool.failures) == (len(calls_made()), 9) == (127, 9)
    with simulator(from_file()) as later:
        kept = later.known(xs(*failures))
    assert [x for x, result in zip(failures, kept, strict=True) if result] == [
        "nan",
        "inf",
        "other",
    ]


def test_a_design_that_keeps_failing_is_given_up_for_the_run():
    with simulator(from_file()) as pool:
        for _ in range(6):
            assert ys(pool.evaluate(xs(1, "raise"))) == [2, None]
    assert calls_made() == ["1", "raise", "raise", "raise"]


def test_fresh_goes_past_the_cache_once_and_a_failure_confirms_nothing():
    def f(p):
        count = len(list(Path().glob("*.call"))) + 1
        Path(f"{count}.call").touch()
        return {"y": count} if count != 2 else None

    with simulator(FunctionWorld(f)) as pool:
        found = [ys(pool.evaluate(xs(0), fresh))[0] for fresh in (False, True, True, True, False)]
    assert (found, pool.calls) == ([1, None, 3, 3, 3], 3)
    with simulator(FunctionWorld(f)) as later:
        assert ys(later.known(xs(0))) == [3]


def test_the_budget_is_used_to_the_last_call_and_never_passed():
    with simulator(from_file(), workers=2, budget=5) as pool:
        pool.evaluate(xs(0, 1))
        with pytest.raises(OutOfEvaluations):
            pool.evaluate(xs(*range(9)))
        assert ys(pool.known(xs(*range(6)))) == [0, 2, 4, 6, 8, None]
        assert (ys(pool.evaluate(xs(4))), pool.remaining, len(calls_made())) == ([8], 0, 5)


@pytest.mark.parametrize(
    ("function", "words", "most"),
    [
        (lambda p: 1 / 0, "all of its 2. calls: ZeroDivisionError", 21),
        (lambda p: {"y": math.nan}, "y is NaN", 40),
        (lambda p: time.sleep(600), "timed out", 6),
    ],
)
def test_a_world_that_always_fails_ends_early_and_leaves_nothing_in_the_cache(
    function, words, most
):
    timeout = 0.2 if words == "timed out" else 120
    with simulator(FunctionWorld(function), timeout=timeout) as pool:
        with pytest.raises(WorldFailed, match=words):
            pool.evaluate(xs(*range(1000)))
        assert pool.calls <= most
        assert pool.known(xs(0, 1)) == [None, None]


def test_a_world_that_stops_working_ends_the_run():
    with simulator(FunctionWorld(lambda p: {"y": 1} if p["x"] < 5 else {}["licence"])) as pool:
        with pytest.raises(WorldFailed, match=r"its last 5\d\d calls: KeyError: 'licence'"):
            pool.evaluate(xs(*range(5000)))
        assert ys(pool.known(xs(4))) == [1]


def test_quick_failures_do_not_outrun_a_slow_success():
    def f(p):
        while p["x"] == 0 and not Path("go").exists():
            time.sleep(0.01)
        return {"y": 1 if p["x"] == 0 else math.nan}

    def on_progress(calls, failures):
        if failures >= 20:
            Path("go").touch()

    with simulator(FunctionWorld(f), workers=2, on_progress=on_progress) as pool:
        pool.evaluate(xs(*range(100)))
    assert (pool.calls, pool.failures) == (100, 99)


def test_a_stop_ends_a_hanging_call_with_all_that_it_started_and_the_pool_works_on():
    with simulator(from_file(), should_stop=Path("pids.txt").exists) as pool:
        with pytest.raises(Interrupted):
            pool.evaluate(xs(1, "spawn", 2))
        assert alive(map(int, Path("pids.txt").read_text().split())) == []
        Path("pids.txt").unlink()
        assert ys(pool.known(xs(1, 2)) + pool.evaluate(xs(2))) == [2, None, 4]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_no_process_and_loses_no_result(how):
    world = from_file()
    run = script(
        "from rlexec_jax.config.references import resolve\n"
        # A job that a shell put in the background starts with it ignored.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "world = FunctionWorld(resolve('', 'world.py:f', Path.cwd(), {}))\n"
        "def note(calls, failures): Path(f'{calls}.done').touch()\n"
        "with simulator(world, workers=2, on_progress=note) as pool:\n"
        "    try: pool.evaluate(xs('spawn', 1, 2, 3))\n"
        "    except KeyboardInterrupt: pass\n",
        start_new_session=True,
    )
    wait_until(lambda: Path("pids.txt").exists() and Path("3.done").exists(), run)
    started = descendants(run.pid)
    assert {*map(int, Path("pids.txt").read_text().split())} <= {one.pid for one in started}
    os.killpg(run.pid, how)
    assert run.communicate() == ("", "")
    wait_until(lambda: not alive(started))
    with simulator(world) as later:
        assert ys(later.known(xs(1, 2, 3))) == [2, 4, 6]


def test_a_worker_that_leaks_is_replaced_and_one_that_dies_idle_costs_nothing():
    with simulator(from_file()) as pool:
        results = pool.evaluate([{"x": x, "leak": 30 * 2**20} for x in range(10)])
        lives = [len(list(run)) for _, run in itertools.groupby(int(r["pid"]) for r in results)]
        assert 1 < max(lives) <= 5
        worker = int(pool.evaluate(xs(-1))[0]["pid"])
        processes = descendants()
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: len(alive(processes)) <= len(processes) - 2)
        assert (ys(pool.evaluate(xs(-2))), pool.failures) == ([-4], 0)


def test_threads_may_take_turns_and_simulators_may_share_a_file():
    world = from_file()

    def work(first):
        with simulator(world) as pool:
            for x in range(first, first + 30):
                thread = threading.Thread(target=pool.evaluate, args=[xs(x)])
                thread.start(), thread.join()
            return pool.cache_problem

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(work, [0, 30, 60])) == [None] * 3
    with simulator(world) as later:
        assert ys(later.known(xs(*range(90)))) == list(range(0, 180, 2))


@pytest.mark.parametrize("cache", ["blocked/evaluations.sqlite", "blocked"])
def test_a_cache_that_cannot_be_written_or_read_does_not_stop_a_run(cache):
    Path("blocked").write_text("neither a folder nor a database" * 99)
    with simulator(from_file(), cache=cache) as pool:
        assert ys(pool.evaluate(xs(1)) + pool.evaluate(xs(1))) == [2, 2]
        assert (pool.calls, "are not kept" in pool.cache_problem) == (1, True)


def test_the_fingerprint_follows_the_files_and_not_their_place():
    source = "def f(p):\n    from parts import springs\n    return {'y': springs.K}\n"
    files = {"parts/springs.py": "from .steel import K", "parts/steel.py": "K = 1", "t.csv": "1"}

    def identity(folder, **changes):
        sys.path[:] = [*original, str(Path(folder).absolute())]
        Path(folder, "parts").mkdir(parents=True)
        for name, text in (files | changes).items():
            Path(folder, name).write_text(text)
        world = from_file(changes.get("world.py", source), folder, files=[Path(folder, "t.csv")])
        return world.name, world.fingerprint

    original = list(sys.path)
    first = identity("a")
    assert first == identity("moved") == identity("b", **{"parts/unused.py": "K = 2"})
    edits = [{"parts/steel.py": "K = 2"}, {"t.csv": "2"}, {"world.py": source + "G = 1"}]
    assert len({first, *(identity(f"c{i}", **edit) for i, edit in enumerate(edits))}) == 4
    with pytest.raises(BadInput, match=r"problem\.files: there is no file"):
        from_file(files=[Path("absent.csv")])


def test_an_edit_during_a_run_never_reaches_the_cache():
    Path("stiffness.py").write_text("K = 1")
    Path("t.csv").write_text("1")
    source = "def f(p):\n    import stiffness\n    return {'y': stiffness.K}\n"
    with simulator(from_file(source, files=[Path("t.csv")])) as pool:
        Path("stiffness.py").write_text("K = 2")
        Path("world.py").write_text("broken(")
        shutil.copy("t.csv", "same.csv"), shutil.move("same.csv", "t.csv")
        assert ys(pool.evaluate(xs(0))) == [1]
        Path("t.csv").write_text("22")
        with pytest.raises(WorldFailed, match=r"t\.csv changed during the run"):
            pool.evaluate(xs(*range(1, 10**5)))


def test_a_script_without_a_guard_shares_its_cache_with_its_next_run_until_a_value_changes():
    body = """
import dataclasses, enum, functools, sys, numpy as np
class Kind(enum.Enum):
    SOFT = 1
@dataclasses.dataclass
class Spring:
    k: float
    kind: Kind = Kind.SOFT
    def force(self, x):
        return self.k * x
def make(spring, names={"a", "b", "c"}, table=np.arange(3)):
    return lambda p, more: {"y": spring.force(p["x"]) + len(names) + np.sum(table) + more}
with simulator(FunctionWorld(functools.partial(make(Spring(%s)), more=0))) as pool:
    print(ys(pool.evaluate(xs(2))), pool.calls, "jax" in sys.modules)
"""
    printed = [script(text).communicate() for text in (body % 5, "\n" + body % 5, body % 6)]
    assert printed == [("[16.0] 1 False\n", ""), ("[16.0] 0 False\n", ""), ("[18.0] 1 False\n", "")]


def test_a_function_that_cannot_be_sent_or_loaded_says_so():
    lock = threading.Lock()
    with pytest.raises(BadInput, match=r"cannot be sent to a worker process.*lock"):
        FunctionWorld(lambda p: {"y": lock.locked()})
    world = from_file(f"import os\nassert os.getpid() == {os.getpid()}, 'one seat'\ndef f(p): pass")
    with simulator(world) as pool:
        assert pool.evaluate(xs(1)) == [None]
        assert "cannot load it: AssertionError: one seat" in pool.last_error
