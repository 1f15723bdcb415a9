"""Parameters and targets, as properties."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from worlds import problem

from rlexec_jax.config.loading import load_config
from rlexec_jax.config.problems import build_problem
from rlexec_jax.problems.parameters import Parameter, Parameters
from rlexec_jax.problems.targets import TargetSet, satisfaction_quality

FOUR_KINDS = {
    "a": {"min": 1},
    "b": {"max": 1},
    "c": {"min": 1, "max": 2},
    "d": {"equals": 1, "tolerance": "25%"},
}
TARGETS = build_problem(
    load_config(problem(lambda p: dict.fromkeys("abcd", p["width"]), targets=FOUR_KINDS))
).targets
magnitudes = st.builds(
    lambda digits, power: float(np.float32(digits * 2.0**power)),
    st.integers(-8, 8),
    st.sampled_from([-60, -40, -1, 0, 0, 0, 1, 40, 100]),
)


@jax.jit
def quality(wanted, measured):
    verdict = TARGETS.judge(wanted, measured[None])
    return satisfaction_quality(verdict.miss), verdict.satisfied


def judged(a, b, c_low, c_high, d, measured):
    wanted = TargetSet(np.float32([a, -np.inf, c_low, d]), np.float32([np.inf, b, c_high, d]))
    return jax.device_get(quality(wanted, np.float32(measured)))


@given(st.lists(magnitudes, min_size=5, max_size=5), st.data())
@settings(max_examples=500)
def test_quality_is_one_exactly_when_every_target_holds(bounds, data):
    a, b, *ends, d = bounds
    low, high = sorted(ends)

    def near(*values):
        neighbours = [
            float(np.nextafter(np.float32(x), np.float32(way)))
            for x in values
            for way in (-np.inf, np.inf)
            if x
        ]
        faults = [math.nan, math.inf]
        return data.draw(st.sampled_from([*values * 6, *neighbours, *faults]) | magnitudes)

    y = [near(a), near(b), near(low, high), near(d, 0.75 * d, 1.25 * d)]
    holds = all(map(math.isfinite, y)) and y[0] >= a and y[1] <= b and low <= y[2] <= high
    holds = holds and abs(y[3] - d) <= abs(d) / 4
    found, satisfied = judged(a, b, low, high, d, y)
    assert (bool(found == 1), bool(satisfied)) == (holds, holds)
    assert 0 <= found <= 1


@given(magnitudes, st.floats(0.01, 100), st.floats(1.5, 10))
def test_quality_grows_as_a_miss_shrinks_whatever_the_sign(bound, miss, factor):
    size = abs(bound) or 1
    near, far = (
        judged(bound, 1, 1, 2, 1, [bound - x * size, 1, 1, 1])[0] for x in (miss, miss * factor)
    )
    assert 0 < far < near < 1


def test_hertz_and_farads_weigh_alike_and_a_negative_margin_does_not_pass():
    hertz, farads = (judged(unit, 1, 1, 2, 1, [0.7 * unit, 1, 1, 1])[0] for unit in (1e9, 1e-12))
    assert hertz == pytest.approx(farads, rel=1e-5)
    assert judged(60, 1, 1, 2, 1, [-61, 1, 1, 1])[0] < judged(60, 1, 1, 2, 1, [1, 1, 1, 1])[0] < 1


@given(
    st.integers(-500, 500),
    st.integers(1, 99),
    st.integers(1, 300),
    st.integers(-13, 4),
    st.booleans(),
    st.lists(st.floats(-0.5, 1.5, width=32) | st.just(math.nan), min_size=3, max_size=3),
)
def test_a_printed_design_is_within_its_bounds_and_on_its_grid(start, step, count, power, log, at):
    assume(start > 0 or not log)
    exact = [Fraction(n) * Fraction(10) ** power for n in (start, start + count * step, step)]
    low, high, step = map(float, exact)
    choices = (low, (low + high) / 2.0, high)
    parameters = Parameters(
        (
            Parameter("free", low, high, log),
            Parameter("grid", low, high, log, step),
            Parameter("pick", low, high, choices=choices),
        )
    )
    with np.errstate(invalid="ignore"):
        design = parameters.at(np.nan_to_num(at), np) + 0 * np.array(at)
    free, grid, pick = parameters.as_printed(design).tolist()
    assert low <= free <= high
    assert low <= grid <= high
    assert ((Fraction(repr(grid)) - exact[0]) / exact[2]).denominator == 1
    assert pick in choices


def test_positions_follow_each_scale():
    parameters = Parameters(
        (
            Parameter("linear", -1, 3),
            Parameter("log", 1e-13, 1e-11, log=True, default=3e-12),
            Parameter("grid", 1, 99, step=2),
            Parameter("pick", 0.8, 100, choices=(0.8, 1.0, 100)),
        )
    )
    found = parameters.as_printed(parameters.at(np.float32([[0] * 4, [0.5] * 4, [1] * 4])))
    np.testing.assert_array_equal(found[::2], [[-1, 1e-13, 1, 0.8], [3, 1e-11, 99, 100]])
    np.testing.assert_allclose(found[1], [1, 1e-12, 49, 1], rtol=1e-5)
    np.testing.assert_array_equal(parameters.default, [1, 3e-12, 49, 1])
