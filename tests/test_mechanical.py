"""The built-in mechanical worlds against the published optima."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint, differential_evolution

from rlexec_jax.problems.built_in import WORLDS


class Published(NamedTuple):
    objective: str
    best: float
    parameters: dict  # name: (lowest, highest, optimal)
    steps: dict
    limits: dict  # name: (lowest, highest, value at the optimum)


PROBLEMS = {
    "speed_reducer": Published(
        "weight",
        2994.4244658,
        {
            "face_width": (2.6, 3.6, 3.5),
            "module": (0.7, 0.8, 0.7),
            "teeth": (17, 28, 17.0),
            "shaft_length_1": (7.3, 8.3, 7.3),
            "shaft_length_2": (7.3, 8.3, 7.7153199115),
            "shaft_diameter_1": (2.9, 3.9, 3.3505409491),
            "shaft_diameter_2": (5.0, 5.5, 5.2866544650),
        },
        {"teeth": 1},
        {
            "tooth_bending": (0, 1, 1 - 0.073915),
            "tooth_contact": (0, 1, 1 - 0.197999),
            "shaft_deflection_1": (0, 1, 1 - 0.499367),
            "shaft_deflection_2": (0, 1, 1 - 0.904644),
            "shaft_stress_1": (0, 1100, 1100),
            "shaft_stress_2": (0, 850, 850),
            "pinion_diameter": (0, 40, 11.9),
            "width_ratio": (5, 12, 5),
            "shaft_fit_1": (0, 1, 1 - 0.051259),
            "shaft_fit_2": (0, 1, 1),
        },
    ),
    "tension_spring": Published(
        "weight",
        0.012665232788,
        {
            "wire_diameter": (0.05, 2.0, 0.051689061),
            "coil_diameter": (0.25, 1.3, 0.356717736),
            "active_coils": (2.0, 15.0, 11.288966),
        },
        {},
        {
            "deflection": (1, np.inf, 1),
            "shear_stress": (0, 1, 1),
            "surge_frequency": (1, np.inf, 1 + 4.053786),
            "outer_diameter": (0, 1.5, 1.5 * (1 - 0.727729)),
        },
    ),
    "pressure_vessel": Published(
        "cost",
        6059.714335,
        {
            "shell_thickness": (0.0625, 6.1875, 0.8125),
            "head_thickness": (0.0625, 6.1875, 0.4375),
            "radius": (10, 200, 42.0984455958),
            "length": (10, 200, 176.6365958424),
        },
        {"shell_thickness": 0.0625, "head_thickness": 0.0625},
        {
            "shell_stress": (0, 1, 1),
            "head_stress": (0, 1, 1 - 0.035881 / 0.4375),
            "volume": (1_296_000, np.inf, 1_296_000),
        },
    ),
}
each_problem = pytest.mark.parametrize("name", PROBLEMS)


def optimum(name, dtype):
    return {key: jnp.asarray(row[2], dtype) for key, row in PROBLEMS[name].parameters.items()}


@each_problem
def test_the_published_design_is_feasible_and_has_the_published_values(name):
    problem = PROBLEMS[name]
    with jax.enable_x64(True):
        measured = {k: float(v) for k, v in WORLDS[name](optimum(name, "float64")).items()}
    assert measured.pop(problem.objective) == pytest.approx(problem.best, rel=1e-7)
    assert measured == pytest.approx({k: row[2] for k, row in problem.limits.items()}, rel=1e-4)
    for key, (lowest, highest, _) in problem.limits.items():
        assert lowest * (1 - 1e-7) <= measured[key] <= highest * (1 + 1e-7)  # rounded in print


@each_problem
def test_scipy_reaches_the_published_optimum_and_does_not_beat_it(name):
    problem = PROBLEMS[name]
    units = np.array([problem.steps.get(key, 1) for key in problem.parameters])
    world = jax.jit(jax.vmap(WORLDS[name]))

    def measure(x, keys):
        values = x.reshape(len(units), -1) * units[:, None]
        count = values.shape[1]
        # SciPy varies the batch's size, and each size would be compiled.
        padded = np.pad(values, ((0, 0), (0, 128 - count)))
        measured = world(dict(zip(problem.parameters, padded, strict=True)))
        return np.nan_to_num([np.asarray(measured[key])[:count] for key in keys], nan=1e9)

    lowest, highest, _ = np.transpose(list(problem.limits.values()))
    with jax.enable_x64(True):
        found = differential_evolution(
            lambda x: measure(x, [problem.objective])[0],
            np.array(list(problem.parameters.values()))[:, :2] / units[:, None],
            constraints=NonlinearConstraint(lambda x: measure(x, problem.limits), lowest, highest),
            integrality=[key in problem.steps for key in problem.parameters],
            strategy="rand1bin",
            recombination=0.9,
            tol=1e-7,
            polish=False,
            vectorized=True,
            updating="deferred",
            rng=0,
        )
    assert problem.best * (1 - 1e-9) <= found.fun <= problem.best * (1 + 1e-5)


@each_problem
def test_float32_stays_float32_when_float64_is_enabled(name):
    with jax.enable_x64(True):
        shapes = jax.eval_shape(WORLDS[name], optimum(name, "float32"))
    assert {(s.shape, s.dtype) for s in shapes.values()} == {((), np.dtype("float32"))}


def test_a_spring_whose_wire_is_thicker_than_its_coil_fails():
    design = {"wire_diameter": 0.6, "coil_diameter": 0.3, "active_coils": 5.0}
    assert np.isnan(WORLDS["tension_spring"](design)["shear_stress"])
