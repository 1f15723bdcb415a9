"""Every route through a perceptron, against NumPy in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import config, json_lines, run, saved, small_ppo

from rlexec_jax import PPO
from rlexec_jax.core import tiles
from rlexec_jax.core.spaces import Box, Discrete
from rlexec_jax.networks import activations, columns, convolution, flags
from rlexec_jax.networks.actor_critic import ActorCritic
from rlexec_jax.networks.layout import Layout
from rlexec_jax.networks.mlp import Layer, perceptron


def by_hand(layers, rows, cotangent):
    inputs = [rows.astype(float)]
    for kernel, bias in layers[:-1]:
        inputs.append(np.tanh(inputs[-1] @ kernel + bias))
    values, gradients = inputs[-1] @ layers[-1].kernel + layers[-1].bias, []
    for layer, seen in zip(layers[::-1], inputs[::-1], strict=True):
        gradients.insert(0, Layer(seen.T @ cotangent, cotangent.sum(0)))
        to_rows = cotangent @ layer.kernel.T
        cotangent = to_rows * (1 - seen**2)
    return values, gradients, to_rows


def network(rng, *sizes):
    return [
        Layer(np.float32(rng.normal(0, 0.2, (a, b))), np.float32(rng.normal(0, 0.2, b)))
        for a, b in itertools.pairwise(sizes)
    ]


def textbook_normalised(layers, norms, rows, activation="tanh"):
    for (kernel, bias), (scale, offset) in zip(layers, norms, strict=False):
        rows = rows @ kernel + bias
        rows = (rows - rows.mean(1, keepdims=True)) / jnp.sqrt(rows.var(1, keepdims=True) + 1e-6)
        rows = getattr(jax.nn, activation)(rows * scale + offset)
    return rows @ layers[-1][0] + layers[-1][1]


def assert_close(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("route", ["rows", "columns"])
@pytest.mark.parametrize("sizes", [(5, 16, 8, 3), (9, 16, 1), (1, 2)])
def test_values_and_gradients(route, sizes):
    rng = np.random.default_rng(0)
    layers = network(rng, *sizes)
    rows, cotangent = (np.float32(rng.normal(size=(37, n))) for n in (sizes[0], sizes[-1]))
    with jax.default_matmul_precision("highest"):
        values, pull_back = jax.vjp(lambda *x: perceptron(*x, "tanh", route), layers, rows)
        assert_close((values, *pull_back(cotangent)), by_hand(layers, rows, cotangent))


def test_a_cpu_s_tanh_is_within_a_millionth_at_any_magnitude():
    tanh = activations.function_for("tanh", on_a_cpu=True)
    sizes = np.r_[0, np.linspace(0, 12, 200_000), np.logspace(-30, 38, 2_000), np.inf]
    x = np.float32([sizes, -sizes])
    values, slopes = jax.jvp(tanh, (x,), (np.ones_like(x),))
    exact = np.tanh(np.float64(x))
    np.testing.assert_allclose(values, exact, rtol=1e-6, atol=0)
    np.testing.assert_allclose(slopes, 1 - exact**2, atol=2e-6)
    assert slopes.min() >= 0
    assert np.isnan(tanh(np.full_like(x, np.nan))).all()


@jax.jit
def through_flags(layers, grids, cotangent):
    def run(seen):
        sparse = isinstance(seen, flags.Flags)
        rows = seen if sparse else seen.reshape(3, 7, -1)
        values, pull_back = jax.vjp(lambda x: perceptron(x, rows, "tanh", "columns"), layers)
        return sparse, values.reshape(21, -1), *pull_back(cotangent.reshape(values.shape))

    with jax.default_matmul_precision("highest"):
        return flags.use_if_sparse(run, grids, lambda total: total)


@pytest.mark.parametrize(
    ("most", "value", "sparse"),
    [(0, 1, True), (5, 1, True), (16, 1, True), (17, 1, False), (3, 0.5, False), (3, 2, False)],
)
def test_grids_of_flags_give_the_same_in_either_form(most, value, sparse):
    rng = np.random.default_rng(most)
    layers, cotangent = network(rng, 150, 8, 2), np.float32(rng.normal(size=(21, 2)))
    rows = np.zeros((21, 150), np.float32)
    for index, row in enumerate(rows):
        row[rng.permutation(150)[: max(0, most - index)]] = value
    rows[20, [0, 15, 16, 149][:most]] = 1
    rows[19, 32 : 32 + min(most, 16)] = value
    taken, *found = through_flags(layers, rows.reshape(3, 7, 10, 15), cotangent)
    assert taken == sparse
    assert_close(found, by_hand(layers, rows, cotangent)[:2])


@pytest.mark.parametrize(
    ("wall", "first_has_it", "sparse"), [(90, True, True), (90, False, False), (12, False, True)]
)
def test_flags_that_are_usually_set_take_no_room(wall, first_has_it, sparse):
    """There is room for 16. A grid without the wall differs from the usual one by all of it."""
    rng = np.random.default_rng(wall)
    layers, cotangent = network(rng, 150, 8, 2), np.float32(rng.normal(size=(21, 2)))
    rows = np.zeros((21, 150), np.float32)
    rows[:, :wall] = 1
    for row in rows:
        row[rng.permutation(wall)[:2]] = 0
        row[rng.integers(wall, 150, 3)] = 1
    if not first_has_it:
        rows[0] = np.arange(150) >= 140
    taken, *found = through_flags(layers, rows.reshape(3, 7, 10, 15), cotangent)
    assert taken == sparse
    assert_close(found, by_hand(layers, rows, cotangent)[:2])


@pytest.mark.parametrize("rows", [1, 500, 513, 1000, 1031, 4096, 6000])
def test_tiles_cover_every_row_once(rows):
    numbers = jnp.arange(1, rows + 1)
    size = tiles.tile_size(rows, "cpu")

    def visits(tile, counts):
        return jnp.zeros(rows + 1, int).at[tile].add(jnp.where(counts, 1, 0))

    assert tiles.sum_over_tiles(visits, numbers, size).tolist() == [0] + [1] * rows
    np.testing.assert_array_equal(tiles.map_over_tiles(jnp.negative, numbers, "cpu"), -numbers)


@pytest.mark.parametrize("task", ["Breakout-MinAtar", "CartPole-v1"])
def test_the_programs_for_a_cpu_and_a_gpu_learn_the_same(task, monkeypatch):
    agent = small_ppo(num_steps=64, num_minibatches=1)
    for platform in ("cpu", "gpu"):
        fields = {"platform": platform, "fused": False}
        monkeypatch.setattr("rlexec_jax.executors.rl.device_fields", lambda _, f=fields: f)
        run(config(task, 32 * 64, 32, agent, platform, devices=1), trace=f"{platform}.jsonl")
    on_a_gpu = saved("gpu")
    for name, array in saved("cpu").items():
        np.testing.assert_allclose(array, on_a_gpu[name], rtol=1e-2, atol=2e-5, err_msg=name)
    assert json_lines("cpu.jsonl") == json_lines("gpu.jsonl")


@pytest.mark.parametrize("route", ["rows", "columns"])
@pytest.mark.parametrize("rows", [7, 768])
def test_the_spread_of_a_policy_gets_the_gradient_of_every_row(route, rows):
    rng = np.random.default_rng(rows)
    seen, sample = np.float32(rng.normal(size=(2, rows, 3)))
    space = Box(-1, 1, (3,))
    network = ActorCritic(Layout(space, (8,), "tanh", (), route, False), space)
    params = network.init(jax.random.key(0), [seen])["params"] | {"log_std_0": jnp.full(3, 0.5)}

    def total(params):
        policy, _ = network.apply({"params": params}, [seen])
        return (policy.log_probability([sample]) + 3 * policy.entropy()).sum(), policy.mode()[0]

    gradient, mean = jax.jit(jax.grad(total, has_aux=True))(params)
    by_rule = (np.square(sample - mean) / np.e - 1 + 3).sum(axis=0)
    np.testing.assert_allclose(gradient["log_std_0"], by_rule, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        small_ppo(num_steps=10, num_minibatches=1),
        {"kind": "sac", "hidden": [8], "num_steps": 2, "batch_size": 500, "warmup_steps": 100},
    ],
    ids=["ppo", "sac"],
)
def test_rows_that_fill_up_a_tile_change_nothing(agent, monkeypatch):
    """A minibatch has 500 rows, which a tile of 512 takes."""
    settings = config("Pendulum-v1", 1000, 50, agent, devices=1)
    run(settings)
    monkeypatch.setattr(tiles, "tile_size", lambda rows, *_: rows)
    jax.clear_caches()
    run(settings | {"model": "whole"})
    whole = saved("whole")
    for name, array in saved().items():
        np.testing.assert_allclose(array, whole[name], rtol=1e-3, atol=2e-5, err_msg=name)


def convolved_by_hand(images, kernel, stride, cotangent):
    """With zeros around it, the odd one after, so that a side shrinks by the stride alone."""
    size, shape = len(kernel), cotangent.shape
    spare = [
        max((n - 1) * stride + size - side, 0)
        for n, side in zip(shape[1:3], images.shape[1:3], strict=True)
    ]
    padded = np.pad(images.astype(float), [(0, 0), *((n // 2, n - n // 2) for n in spare), (0, 0)])
    values, to_padded, to_kernel = np.zeros(shape), 0 * padded, np.zeros(kernel.shape)
    for row, column in np.ndindex(shape[1:3]):
        at = np.s_[:, row * stride : row * stride + size, column * stride : column * stride + size]
        values[:, row, column] = np.einsum("nijc,ijco->no", padded[at], kernel)
        to_padded[at] += np.einsum("no,ijco->nijc", cotangent[:, row, column], kernel)
        to_kernel += np.einsum("nijc,no->ijco", padded[at], cotangent[:, row, column])
    inside = to_padded[:, spare[0] // 2 :, spare[1] // 2 :]
    return values, (inside[:, : images.shape[1], : images.shape[2]], to_kernel)


@pytest.mark.parametrize(
    ("size", "stride", "sides"),
    [
        (3, 1, (5, 6)),
        (8, 4, (13, 12)),
        (3, 2, (7, 4)),
        (1, 3, (8, 9)),
        (2, 5, (9, 3)),
        (7, 2, (3, 1)),
    ],
)
def test_a_convolution_gives_the_values_and_gradients(size, stride, sides, monkeypatch):
    monkeypatch.setattr(convolution, "_PATCH_NUMBERS", 1500)
    rng = np.random.default_rng(size)
    shapes = (6, *sides, 2), (size, size, 2, 3), (6, *(-(-side // stride) for side in sides), 3)
    images, kernel, cotangent = (np.float32(rng.normal(size=shape)) for shape in shapes)

    @jax.jit
    def found(images, kernel, cotangent):
        values, back = jax.vjp(
            lambda *x: convolution.for_flax(*x, (stride, stride)), images, kernel
        )
        return values, back(cotangent)

    assert_close(
        found(images, kernel, cotangent), convolved_by_hand(images, kernel, stride, cotangent)
    )


def test_coarse_gradients_are_within_a_percent_and_the_values_exact():
    rng = np.random.default_rng(0)
    layers, rows = network(rng, 5, 64, 48, 64, 3), np.float32(rng.normal(size=(1024, 5)))
    cotangent = np.float32(rng.normal(size=(1024, 3)))
    values, back = jax.vjp(
        lambda layers: perceptron(layers, rows, "tanh", "columns", coarse=True), layers
    )
    expected, gradients, _ = by_hand(layers, rows, cotangent)
    assert_close(values, expected)
    pairs = zip(jax.tree.leaves(back(cotangent)), jax.tree.leaves(gradients), strict=True)
    errors = [np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs]
    assert 1e-4 < max(errors) < 0.01


@pytest.mark.parametrize(
    ("pays", "num_envs", "precision", "coarse"),
    [
        (True, 128, None, True),
        (False, 128, None, False),
        (True, 64, None, False),
        (True, 128, "highest", False),
    ],
)
def test_gradients_are_coarse_only_where_that_pays(pays, num_envs, precision, coarse, monkeypatch):
    monkeypatch.setattr(columns, "bfloat16_pays", lambda: pays)
    with jax.default_matmul_precision(precision):
        agent = PPO(num_envs=num_envs, action_space=Discrete(2))
        assert agent.network.layout.coarse == coarse
