"""The fused kernel. Without a GPU, its real bodies run in Mosaic GPU's interpreter."""

import json
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, run
from test_networks import textbook_normalised

from rlexec_jax.bench import kernel as bench
from rlexec_jax.bench.kernel import Case
from rlexec_jax.core.errors import BadInput
from rlexec_jax.networks import fused

USUAL = (4, 64, 64, 2)
LARGEST = (128, 128, 128, 128, 32)


def test_another_version_of_jax_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 12, 0))
    layers, rows, _ = bench.draw(Case(USUAL, "tanh", (1,)))
    with pytest.raises(ValueError, match=r"needs jax 0\.11"):
        fused.perceptron(layers, rows, "tanh")


@pytest.fixture
def interpreted():
    from jax.experimental.pallas import mosaic_gpu as plgpu

    # Memory starts as NaN and a stray index raises, so neither passes unseen.
    with plgpu.force_gpu_interpret_mode(), jax.default_device(jax.devices("cpu")[0]):
        yield


def by_hand(layers, rows, cotangent, activation):
    """Outputs and gradients by the chain rule in float64, without JAX."""
    layers, rows, delta = jax.tree.map(np.float64, jax.device_get((layers, rows, cotangent)))
    inputs = [rows]
    for kernel, bias in layers[:-1]:
        total = inputs[-1] @ kernel + bias
        inputs.append(np.tanh(total) if activation == "tanh" else np.maximum(total, 0))
    gradients = []
    for i in reversed(range(len(layers))):
        gradients.insert(0, (inputs[i].T @ delta, delta.sum(0)))
        delta = delta @ layers[i][0].T
        if i:
            delta *= 1 - inputs[i] ** 2 if activation == "tanh" else inputs[i] > 0
    return {"values": inputs[-1] @ layers[-1][0] + layers[-1][1], "gradients": (gradients, delta)}


def assert_near(actual, expected, tolerance=3e-3):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert ours.shape == theirs.shape
        assert np.linalg.norm(np.asarray(ours) - theirs) <= tolerance * np.linalg.norm(theirs)


def tanh_network(layers, rows):
    return fused.perceptron(layers, rows, "tanh")


def launches(function, *operands):
    """The result types of each kernel in the function, lowered for CUDA."""
    jitted = function if hasattr(function, "trace") else jax.jit(function)
    text = jitted.trace(*operands).lower(lowering_platforms=("cuda",)).as_text()
    return [line.rsplit("-> ", 1)[1] for line in text.splitlines() if "@mosaic_gpu" in line]


@pytest.mark.parametrize(
    "case",
    [
        Case((8, 64, 9), "tanh", (70,)),  # the widest ends that are not padded, and the next
        Case((1, 48, 1), "tanh", (1,), cotangent_scale=1e-20),
        Case((17, 100, 128, 64, 20), "tanh", (70,), cotangent_scale=1e12),
        Case((700, 64, 64, 6), "tanh", (70,)),
    ],
    ids=lambda case: str(case.sizes),
)
def test_values_and_gradients_follow_the_chain_rule(interpreted, case):
    operands = bench.draw(case)
    actual = bench.with_gradients(fused.perceptron, case)(*operands)
    assert_near(actual, by_hand(*operands, "tanh"))


@pytest.mark.parametrize(("sizes", "magnitude"), [(LARGEST, 1.0), ((20, 64, 64, 8), 2.0**20)])
def test_relu_is_exact_where_float16_is(interpreted, sizes, magnitude):
    """Small whole numbers round nowhere, so no unit crosses zero and any difference is a bug."""
    case = Case(sizes, "relu", (260,))
    layers, rows, cotangent = bench.draw(case)
    layers = [
        (jnp.trunc(kernel * len(kernel) ** 0.5 / 2), jnp.round(3 * bias) * magnitude)
        for kernel, bias in layers
    ]
    operands = layers, jnp.round(rows) * magnitude, jnp.round(cotangent)
    actual = bench.with_gradients(fused.perceptron, case)(*operands)
    expected = by_hand(*operands, "relu")
    assert all(np.any(leaf) for leaf in jax.tree.leaves(expected))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def normalised_by_hand(layers, rows, cotangent, activation):
    """The textbook's network in float64, differentiated by JAX. The norms follow the layers."""
    count = len(layers) // 2 + 1

    def network(layers, rows):
        return textbook_normalised(layers[:count], layers[count:], rows, activation)

    @jax.jit
    def evaluate(layers, rows, cotangent):
        values, pull_back = jax.vjp(network, layers, rows)
        return {"values": values, "gradients": pull_back(cotangent)}

    operands = jax.tree.map(np.float64, jax.device_get((layers, rows, cotangent)))
    with jax.enable_x64():
        return jax.device_get(evaluate(*operands))


@pytest.mark.parametrize(
    "case",
    [
        Case(USUAL, "relu", (70,)),
        Case((17, 100, 128, 48, 20), "tanh", (70,), cotangent_scale=1e-12),
        Case((200, 48, 3), "tanh", (60,), input_scale=1e7),
    ],
    ids=lambda case: str(case.sizes),
)
def test_layer_normalisation_has_the_textbook_s_values_and_gradients(interpreted, case):
    case = case._replace(normalised=True)
    layers, rows, cotangent = bench.draw(case)
    operands = layers, rows.at[7].multiply(1e8), cotangent
    actual = bench.with_gradients(fused.perceptron, case)(*operands)
    tolerance = bench.TOLERANCE[case.activation]
    for name, expected in normalised_by_hand(*operands, case.activation).items():
        assert_near(actual[name], expected, tolerance[name])


@pytest.mark.parametrize("rows", [300, 512])
def test_a_block_may_take_several_tiles(interpreted, monkeypatch, rows):
    """Five tiles, which two blocks share unevenly; and eight, whose survey is unrolled."""
    for kernel in ("forward", "backward"):
        monkeypatch.setattr(f"rlexec_jax.networks.fused.{kernel}._MOST_BLOCKS", 2)
    case = Case(USUAL, "tanh", (rows,))
    operands = bench.draw(case)
    actual = bench.with_gradients(fused.perceptron, case)(*operands)
    assert_near(actual, by_hand(*operands, "tanh"))


def test_extreme_operands(interpreted):
    case = Case(USUAL, "tanh", (60,))
    layers, rows, cotangent = bench.draw(case)
    evaluate = bench.with_gradients(fused.perceptron, case)

    huge = rows.at[7].multiply(1e8)
    assert_near(evaluate(layers, huge, cotangent), by_hand(layers, huge, cotangent, "tanh"))

    gradients = evaluate(layers, rows, 0 * cotangent)["gradients"]
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradients))

    broken = evaluate(layers, rows.at[7, 0].set(jnp.nan), cotangent)
    assert np.flatnonzero(np.isnan(broken["values"]).any(axis=1)).tolist() == [7]
    assert np.isnan(broken["gradients"][0][0][0]).any()


def test_networks_in_one_launch_give_what_each_does_alone(interpreted):
    actor, rows, of_actor = bench.draw(Case(USUAL, "tanh", (70,)))
    critic, _, of_critic = bench.draw(Case((4, 64, 64, 1), "tanh", (70,)))
    critic = jax.tree.map(lambda part: -0.7 * part, critic)

    @jax.jit
    def evaluate(*networks):
        values, pull_back = jax.vjp(lambda *both: fused.together(both, rows, "tanh"), *networks)
        return values, pull_back([of_actor, of_critic])

    alone = by_hand(actor, rows, of_actor, "tanh"), by_hand(critic, rows, of_critic, "tanh")
    expected = [one["values"] for one in alone], [one["gradients"][0] for one in alone]
    assert_near(evaluate(actor, critic), expected)


def test_a_sweep_s_networks_in_one_launch_are_each_right(interpreted):
    case = Case(USUAL, "tanh", (2, 70), "vmap over weights")
    first, rows, cotangent = bench.draw(case)
    second = jax.tree.map(lambda part: -0.7 * part, first)

    def gradients(networks, rows, cotangent):
        _, pull_back = jax.vjp(lambda both: fused.together(both, rows, "tanh"), networks)
        return pull_back([cotangent, cotangent])[0]

    actual = jax.jit(jax.vmap(gradients))([first, second], rows, cotangent)
    for trial in range(2):
        own, *given = jax.tree.map(lambda x, i=trial: x[i], ([first, second], rows, cotangent))
        expected = [by_hand(layers, *given, "tanh")["gradients"][0] for layers in own]
        assert_near(jax.tree.map(lambda x, i=trial: x[i], actual), expected)


def test_copies_under_vmap_share_the_blocks_of_one_gpu():
    def blocks(*trials):
        layers, rows, _ = bench.draw(Case(USUAL, "tanh", (65_536,)))
        gradient = jax.grad(lambda layers: tanh_network(layers, rows).sum())
        for size in trials:
            gradient = jax.vmap(gradient)
            layers = jax.tree.map(lambda part, n=size: jnp.stack([part] * n), layers)
        return launches(gradient, layers)[0].removesuffix("x65x112xf32>").removeprefix("tensor<")

    assert [blocks(), blocks(2), blocks(2, 4), blocks(300)] == ["256", "2x128", "4x2x32", "300x1"]


def test_each_gradient_is_right_when_it_is_the_only_one_wanted(interpreted):
    layers, rows, cotangent = bench.draw(Case(USUAL, "tanh", (60,)))
    of_layers, of_rows = by_hand(layers, rows, cotangent, "tanh")["gradients"]

    def loss(middle, rows):
        return jnp.vdot(tanh_network([layers[0], middle, layers[2]], rows), cotangent)

    assert_near(jax.jit(jax.grad(loss, 0))(layers[1], rows), of_layers[1])
    assert_near(jax.jit(jax.grad(loss, 1))(layers[1], rows), of_rows)


@pytest.mark.parametrize(
    "case",
    [
        Case(USUAL, "tanh", (3,), "vmap over rows"),
        Case(USUAL, "tanh", (2, 3, 5), "vmap over weights"),
        Case(USUAL, "tanh", (2, 5), "scan"),
    ],
    ids=lambda case: case.under,
)
def test_it_is_right_under_vmap_and_scan(interpreted, case):
    """`shard_map` is only lowered: on several devices the interpreter sometimes hangs."""
    report = json.loads(json.dumps(bench.compare(case)))
    assert report["passed"], report


@pytest.mark.parametrize(
    "case",
    [
        Case(LARGEST, "relu", (1_000,)),
        Case(LARGEST, "relu", (1_000,), normalised=True),
        *(case for case in bench.CASES if case.under != "jit"),
    ],
    ids=lambda case: case.under,
)
def test_it_lowers_for_cuda_as_one_kernel_each_way(case):
    assert len(launches(bench.with_gradients(fused.perceptron, case), *bench.draw(case))) == 2


def test_it_lowers_for_cuda_as_a_sweep_would_learn_with_it():
    layers, rows, _ = bench.draw(Case(USUAL, "tanh", (4, 3, 5, 20), "vmap over weights"))

    def learn(layers, minibatches):
        def descend(layers, rows):
            gradient = jax.grad(lambda layers: (tanh_network(layers, rows) ** 2).mean())(layers)
            return jax.tree.map(jnp.subtract, layers, gradient), None

        return jax.lax.scan(descend, layers, minibatches)[0]

    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("trials",))
    split = jax.P("trials")
    sweep = jax.shard_map(
        jax.vmap(learn), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
    )
    assert launches(sweep, layers, rows) == ["tensor<2x128x2xf32>", "tensor<2x2x65x112xf32>"]


def test_a_batch_that_shares_weights_becomes_rows():
    layers, rows, _ = bench.draw(Case(USUAL, "tanh", (3, 5, 20), "vmap over weights"))
    rollout = jax.vmap(jax.vmap(tanh_network, (None, 0)), (None, 0))
    assert launches(jax.vmap(rollout), layers, rows) == ["tensor<3x128x2xf32>"]


def test_a_gradient_that_is_not_wanted_is_not_computed():
    layers, rows, _ = bench.draw(Case(USUAL, "tanh", (128,)))

    def loss(layers, rows):
        return tanh_network(layers, rows).sum()

    assert launches(jax.grad(loss, 0), layers, rows) == ["tensor<2x65x112xf32>"]
    assert launches(jax.grad(loss, 1), layers, rows) == ["tensor<128x4xf32>"]


@pytest.mark.parametrize(
    ("sizes", "activation", "reason"),
    [
        (USUAL, "gelu", "not gelu"),
        ((4, 2), "tanh", "hidden layers, not 0"),
        ((4, 64, 64, 64, 64, 2), "tanh", "hidden layers, not 4"),
        ((4, 64, 129, 2), "relu", "wide, not 129"),
        ((4, 64, 64, 33), "relu", "outputs, not 33"),
        ((0, 64, 64, 2), "relu", "empty"),
    ],
)
def test_a_network_that_is_not_covered_is_refused_with_the_reason(sizes, activation, reason):
    assert reason in fused.why_not(sizes, activation)


def test_rows_of_the_wrong_width_are_refused_though_padding_would_hide_it():
    layers, _, _ = bench.draw(Case(USUAL, "tanh", ()))
    with pytest.raises(ValueError, match="do not fit 4 inputs"):
        tanh_network(layers, jnp.ones((8, 3)))


def test_a_shard_map_that_would_lose_the_sum_of_gradients_is_refused():
    layers, rows, _ = bench.draw(Case(USUAL, "tanh", (8,)))
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("rows",))
    split = jax.P("rows")
    sharded = jax.shard_map(tanh_network, mesh=mesh, in_specs=(jax.P(), split), out_specs=split)
    with pytest.raises(ValueError, match="needs check_vma=False"):
        jax.eval_shape(sharded, layers, rows)


def test_only_hopper_is_accepted():
    def gpu(kind, capability):
        return SimpleNamespace(platform="gpu", device_kind=kind, compute_capability=capability)

    assert fused.device_problem(gpu("NVIDIA H100", "9.0")) is None
    assert "not NVIDIA A100" in fused.device_problem(gpu("NVIDIA A100", "8.0"))
    assert "not NVIDIA B200" in fused.device_problem(gpu("NVIDIA B200", "10.0"))
    assert "not a CPU" in fused.device_problem(jax.devices("cpu")[0])


def test_asking_what_is_covered_does_not_import_pallas():
    script = (
        "import sys; from rlexec_jax.networks import fused; fused.why_not((4, 64, 2), 'tanh');"
        "print('jax.experimental.pallas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("factor", [1.02, float("nan")])
def test_the_check_fails_a_wrong_kernel(monkeypatch, factor):
    def wrong(*arguments):
        return factor * bench._plain(*arguments)

    monkeypatch.setattr(fused, "perceptron", wrong)
    report = bench.compare(Case(USUAL, "tanh", (5,)))
    assert not report["passed"]
    error = None if np.isnan(factor) else pytest.approx(0.02, abs=2e-3)
    assert report["errors"] == {"values": error, "gradients": error}


def test_the_check_refuses_a_cpu(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices("cpu"))
    with pytest.raises(BadInput, match="needs an NVIDIA Hopper GPU, not a CPU"):
        bench.check_kernel()


@pytest.mark.slow
def test_the_check_passes_on_a_gpu():
    if reason := fused.device_problem(jax.devices()[0]) or fused.why_not(USUAL, "tanh"):
        pytest.skip(reason)
    report = bench.check_kernel()
    assert [check for check in report["checks"] if not check["passed"]] == []
    assert json.loads(json.dumps(report))["passed"]
    # Only in a whole program do the kernel's operands come from slices of other arrays.
    trained = run(ROOT / "configs/cartpole.toml", overrides={"executor.network": "fused"})
    assert (trained.finish, trained.details["network"]) == ("limit", "fused")
