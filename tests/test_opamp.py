"""The built-in op-amp against ngspice, and as a function that JAX transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from opamp_reference import simulate

from rlexec_jax.problems.built_in import WORLDS

opamp = WORLDS["opamp"]
batched = jax.jit(jax.vmap(opamp))

SIZES = dict.fromkeys(("wl", "wi", "wo", "wt", "wb", "ws"), (0.5e-6, 400e-6)) | {
    "cm": (0.1e-12, 20e-12)
}
CORNERS = {"vdd": (1.2, 3.3), "ibias": (5e-6, 100e-6), "cload": (1e-12, 50e-12)}
BALANCED = {"wl": 20e-6, "wi": 20e-6, "wo": 40e-6, "wt": 10e-6, "wb": 10e-6, "ws": 10e-6}
BALANCED["cm"] = 2e-12


def draw(bounds, count, seed):
    rng = np.random.default_rng(seed)
    return {name: np.exp(rng.uniform(*np.log(ends), count)) for name, ends in bounds.items()}


def measure(designs, dtype=np.float32):
    return jax.device_get(batched({name: dtype(values) for name, values in designs.items()}))


def agrees(ours, theirs):
    close = [
        abs(ours[name] / theirs[name] - 1) < 0.005 for name in ("gain", "bandwidth", "current")
    ]
    return np.all([*close, abs(ours["phase_margin"] - theirs["phase_margin"]) < 0.1], axis=0)


@pytest.fixture(scope="module")
def sizings(tmp_path_factory):
    designs = draw(SIZES, 1400, seed=0)
    return designs, simulate(designs, tmp_path_factory.mktemp("ngspice"))


def test_agrees_with_ngspice_on_a_thousand_sizings_that_have_gain(sizings):
    designs, reference = sizings
    chosen = np.flatnonzero(reference["gain"] > 1)[:1000]
    assert len(chosen) == 1000
    assert agrees(measure(designs), reference)[chosen].mean() >= 0.99


def test_an_unstable_sizing_has_a_negative_phase_margin(sizings):
    designs, reference = sizings
    unstable = reference["phase_margin"] < 0
    assert unstable.sum() >= 20
    ours = measure(designs)["phase_margin"]
    np.testing.assert_allclose(ours[unstable], reference["phase_margin"][unstable], atol=0.1)


def test_a_sizing_without_a_unity_crossing_fails(sizings):
    designs, reference = sizings
    without = np.isnan(reference["bandwidth"])
    assert without.sum() >= 20
    assert all(np.isnan(values[without]).all() for values in measure(designs).values())


def test_agrees_with_ngspice_at_other_supplies_biases_and_loads(tmp_path):
    designs = draw(SIZES | CORNERS, 400, seed=1)
    reference = simulate(designs, tmp_path)
    assert agrees(measure(designs), reference)[reference["gain"] > 1].mean() >= 0.99


def test_float64_resolves_what_float32_cannot(sizings):
    designs, reference = sizings
    with jax.enable_x64(True):
        ours = measure(designs, np.float64)
        nudged = measure(designs | {"cm": designs["cm"] * (1 + 1e-9)}, np.float64)
    has_gain = reference["gain"] > 1
    assert {values.dtype for values in ours.values()} == {np.dtype("float64")}
    assert agrees(ours, reference)[has_gain].all()
    change = abs(nudged["bandwidth"] / ours["bandwidth"] - 1)[has_gain]
    assert 1e-10 < np.median(change) < 1e-8


def test_float32_stays_float32_when_float64_is_enabled():
    with jax.enable_x64(True):
        shapes = jax.eval_shape(opamp, {name: jnp.float32(v) for name, v in BALANCED.items()})
    assert {(s.shape, s.dtype) for s in shapes.values()} == {((), np.dtype("float32"))}


@pytest.mark.parametrize(
    "change",
    [{"wi": 0.0}, {"wb": 0.0}, {"ws": -1e-6}, {"cm": -1e-12}, {"cm": np.nan}, {"vdd": 0.4}],
    ids=str,
)
def test_an_impossible_circuit_fails(change):
    assert np.isfinite(list(opamp(BALANCED).values())).all()
    assert np.isnan(list(opamp(BALANCED | change).values())).all()
