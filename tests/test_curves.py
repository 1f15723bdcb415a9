import itertools
import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rlexec_jax.store import curves
from rlexec_jax.store.curves import MOST_POINTS, Curve, LoggedCurves
from rlexec_jax.store.metrics import last_metrics


def lines(run, steps):
    return "".join(f'{{"run": {run}, "steps": {n}, "mean_return": {run * n}}}\n' for n in steps)


def returns(followed, run):
    return followed.read()[run].series()["mean_return"]


def widest_gap(x):
    return max(b - a for a, b in itertools.pairwise(x))


@settings(max_examples=25)
@given(st.integers(2, 5000), st.lists(st.integers(1, 10**10), min_size=1, max_size=4))
def test_a_curve_keeps_its_ends_and_spreads_the_rest(size, strides):
    steps = list(itertools.accumulate(itertools.islice(itertools.cycle(strides), size)))
    curve = Curve()
    for step in steps:
        curve.add({"steps": step, "mean_return": 0.0})
        curve.add({"steps": step, "mean_return": -step, "step_quality": float("nan")})
    ((name, kept),) = curve.series().items()
    assert (name, kept["y"]) == ("mean_return", [-x for x in kept["x"]])
    assert (kept["x"][0], kept["x"][-1]) == (steps[0], steps[-1])
    assert kept["x"] == steps if size < MOST_POINTS else len(kept["x"]) <= MOST_POINTS + 1
    assert widest_gap(kept["x"]) <= max(strides) + 4 * steps[-1] / MOST_POINTS


def test_a_file_is_followed_through_a_torn_line_a_rewind_and_a_replacement():
    path = Path("metrics.jsonl")
    followed = LoggedCurves(path, "run", 2)
    assert followed.read() == {}
    path.write_text(lines(1, [5]) + "no json\n[]\n" + lines(2, [1, 2, 3])[:-4])
    assert returns(followed, 2) == {"x": [1, 2], "y": [2, 4]}
    path.write_text(lines(1, [5]) + "no json\n[]\n" + lines(2, [1, 2, 3, 4]))
    assert returns(followed, 2)["x"] == [1, 2, 3, 4]
    path.write_text(lines(1, [5]) + "no json\n[]\n" + lines(2, [1, 2, 7, 8, 9]))
    assert returns(followed, 2)["x"] == [1, 2, 7, 8, 9]
    path.write_text(lines(1, [6]))
    assert followed.read() == {}


def test_a_million_lines_cost_a_few_thousand_and_hide_no_short_run(monkeypatch):
    path, parsed, parse = Path("metrics.jsonl"), [], json.loads
    path.write_text(lines(1, range(1, 51)) + lines(2, range(1, 1_000_001)) + lines(3, [4, 8]))
    assert last_metrics(path, 3)["steps"] == 8
    monkeypatch.setattr(curves.json, "loads", lambda text: parsed.append(1) or parse(text))
    first, long, last = (LoggedCurves(path, "run", run) for run in (1, 2, 3))
    assert returns(first, 1)["x"] == list(range(1, 51))
    assert returns(last, 3) == {"x": [4, 8], "y": [12, 24]}
    kept = returns(long, 2)
    assert (kept["x"][0], kept["x"][-1]) == (1, 1_000_000)
    assert kept["y"] == [2 * x for x in kept["x"]]
    assert widest_gap(kept["x"]) < 10_000
    assert len(parsed) < 5000
    parsed.clear()
    assert returns(long, 2) == kept
    assert len(parsed) < 100
