"""Checks the fused kernel against plain float32 on this machine's GPUs, and times both."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from rlexec_jax.core.errors import BadInput, describe
from rlexec_jax.networks import fused, layer_norm

Network = Callable[[Any, jax.Array], jax.Array]

# An error is the norm of an array's difference from the reference, over the reference's norm.
# Rounding takes a few ReLU units across zero, which changes their share of a gradient entirely.
TOLERANCE = {
    "tanh": {"values": 5e-3, "gradients": 5e-3},
    "relu": {"values": 5e-3, "gradients": 6e-2},
}

_USUAL = (4, 64, 64, 2)
_SIZES = (
    _USUAL,
    (1, 64, 64, 1),
    (17, 64, 64, 64, 6),
    (128, 64, 64, 16),
    (8, 128, 128, 4),
    (128, 128, 128, 128, 32),
    (400, 64, 64, 3),
    (700, 128, 128, 6),
    (5, 48, 3),
)
# No multiple of a tile, and enough for every block to take several.
_MANY_ROWS = 100_003
_TIMED_SIZES = (_USUAL, (32, 128, 128, 8), (400, 64, 64, 3))
_TIMED_ROWS = (4_096, 262_144)
_TIMED_CALLS = 50
_TIMED_REPEATS = 5


class Case(NamedTuple):
    sizes: tuple[int, ...]
    activation: str
    leading: tuple[int, ...]  # the shape of the rows, short of their features
    under: str = "jit"
    input_scale: float = 1.0
    cotangent_scale: float = 1.0
    normalised: bool = False


CASES = (
    *(Case(sizes, activation, (_MANY_ROWS,)) for sizes in _SIZES for activation in TOLERANCE),
    Case(_USUAL, "tanh", ()),
    Case(_USUAL, "tanh", (2**17,)),  # as many tiles for every block, and no padding
    Case(_USUAL, "tanh", (300,), cotangent_scale=1e-12),
    Case(_USUAL, "relu", (3_000,), input_scale=1e7, cotangent_scale=1e9),
    Case(_USUAL, "tanh", (1_000,), "vmap over rows"),
    Case(_USUAL, "tanh", (3, 1_000), "vmap over weights"),
    Case(_USUAL, "tanh", (3, 1_000), "scan"),
    Case(_USUAL, "tanh", (1_680,), "shard_map"),  # which up to eight devices divide
    *(Case(sizes, "tanh", (_MANY_ROWS,), normalised=True) for sizes in _SIZES),
    Case(_USUAL, "relu", (_MANY_ROWS,), normalised=True),
    Case(_USUAL, "tanh", (3_000,), input_scale=1e7, normalised=True),
    Case(_USUAL, "tanh", (3, 1_000), "vmap over weights", normalised=True),
)


def check_kernel() -> dict[str, Any]:
    """Errors for each of `CASES`, whether all are within `TOLERANCE`, and timings if they are."""
    device = jax.local_devices()[0]
    if reason := fused.device_problem(device) or fused.why_not(_USUAL, "tanh"):
        raise BadInput(f"The fused kernel cannot run here: {reason}")
    checks = [compare(case) for case in CASES]
    passed = all(check["passed"] for check in checks)
    timed = itertools.product(_TIMED_SIZES, _TIMED_ROWS) if passed else ()
    return {
        "device": device.device_kind,
        "devices": jax.local_device_count(),
        "jax": jax.__version__,
        "passed": passed,
        "tolerance": TOLERANCE,
        "checks": checks,
        "timings": [_time(Case(sizes, "tanh", (rows,))) for sizes, rows in timed],
    }


def compare(case: Case) -> dict[str, Any]:
    """The error of the outputs and the worst among the gradients. None means not finite."""
    operands = draw(case)
    with jax.default_matmul_precision("highest"):
        expected = with_gradients(_plain, case)(*operands)
    try:
        actual = jax.block_until_ready(with_gradients(fused.perceptron, case)(*operands))
    except Exception as error:  # one shape that does not compile should not hide the others
        return {**case._asdict(), "failure": describe(error), "passed": False}
    errors = {name: _worst_error(actual[name], expected[name]) for name in expected}
    limits = TOLERANCE[case.activation]
    passed = all(error is not None and error <= limits[name] for name, error in errors.items())
    return {**case._asdict(), "errors": errors, "passed": passed}


def draw(case: Case) -> tuple[list[tuple[jax.Array, jax.Array]], jax.Array, jax.Array]:
    """Layers and then any norms, rows, and a cotangent: the same on every call."""
    generator = np.random.default_rng(0)

    def normal(scale: float, *shape: int) -> jax.Array:
        return jnp.asarray(scale * generator.standard_normal(shape, np.float32))

    trials = case.leading[:1] if case.under == "vmap over weights" else ()
    layers = [
        (normal(inputs**-0.5, *trials, inputs, outputs), normal(0.3, *trials, outputs))
        for inputs, outputs in itertools.pairwise(case.sizes)
    ]
    for units in case.sizes[1:-1] if case.normalised else ():
        layers.append((1 + normal(0.3, *trials, units), normal(0.3, *trials, units)))
    rows = normal(case.input_scale, *case.leading, case.sizes[0])
    return layers, rows, normal(case.cotangent_scale, *case.leading, case.sizes[-1])


def with_gradients(perceptron: Callable[..., jax.Array], case: Case) -> Any:
    """A jitted function from what `draw` gives to the outputs and every gradient."""
    count = len(case.sizes) - 1
    network = _transformed(
        lambda layers, rows: perceptron(layers[:count], rows, case.activation, layers[count:]),
        case.under,
    )

    def evaluate(layers: Any, rows: jax.Array, cotangent: jax.Array) -> dict[str, Any]:
        values, pull_back = jax.vjp(network, layers, rows)
        return {"values": values, "gradients": pull_back(cotangent)}

    return jax.jit(evaluate)


def _transformed(network: Network, under: str) -> Network:
    def scanned(layers: Any, rows: jax.Array) -> jax.Array:
        return jax.lax.map(functools.partial(network, layers), rows)

    split = PartitionSpec("rows")
    choices: dict[str, Network] = {
        "jit": network,
        "vmap over rows": jax.vmap(network, (None, 0)),
        "vmap over weights": jax.vmap(network),
        "scan": scanned,
        "shard_map": jax.shard_map(
            network,
            mesh=Mesh(np.array(jax.local_devices()[:8]), ("rows",)),
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,
        ),
    }
    return choices[under]


def _plain(
    layers: Sequence[Any], rows: jax.Array, activation: str, norms: Sequence[Any] = ()
) -> jax.Array:
    """The reference. It is not the product's perceptron, which may itself choose the kernel."""
    for index, (kernel, bias) in enumerate(layers[:-1]):
        rows = rows @ kernel + bias
        if norms:
            rows = layer_norm.of_rows(rows, layer_norm.Norm(*norms[index]))
        rows = getattr(jax.nn, activation)(rows)
    return rows @ layers[-1][0] + layers[-1][1]


def _worst_error(actual: Any, expected: Any) -> float | None:
    def error(ours: jax.Array, theirs: jax.Array) -> float:
        reference = np.asarray(theirs, np.float64)
        return float(np.linalg.norm(np.asarray(ours) - reference) / np.linalg.norm(reference))

    errors = jax.tree.leaves(jax.tree.map(error, actual, expected))
    return max(errors) if np.isfinite(errors).all() else None


def _time(case: Case) -> dict[str, Any]:
    """Microseconds a call, with XLA at its default precision, as training would run it."""
    layers, rows, _ = draw(case)
    timing: dict[str, Any] = {"sizes": case.sizes, "rows": len(rows)}
    for name, perceptron in {"fused": fused.perceptron, "xla": _plain}.items():
        network = functools.partial(perceptron, activation=case.activation)
        timing[f"{name}_forward_us"] = _microseconds(network, layers, rows)
        timing[f"{name}_gradient_us"] = _microseconds(_loss_gradient(network), layers, rows)
    return timing


def _loss_gradient(network: Network) -> Callable[[Any, jax.Array], Any]:
    return jax.grad(lambda layers, rows: jnp.square(network(layers, rows)).mean())


def _microseconds(function: Callable[[Any, jax.Array], Any], layers: Any, rows: jax.Array) -> float:
    """The median over loops on the device, which leave out Python's cost for each call."""

    def call(operands: Any, _: None) -> tuple[Any, None]:
        # Every operand depends on the call before, or XLA would move work out of the loop. The
        # barrier keeps it from computing only the element that is read.
        result = jax.lax.optimization_barrier(function(*operands))
        nudge = 1e-30 * sum(leaf.ravel()[0] for leaf in jax.tree.leaves(result))
        return jax.tree.map(lambda leaf: leaf.at[(0,) * leaf.ndim].add(nudge), operands), None

    loop = jax.jit(lambda *operands: jax.lax.scan(call, operands, length=_TIMED_CALLS)[0])

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready(loop(layers, rows))
        return time.perf_counter() - start

    seconds()  # compiles
    return statistics.median(seconds() for _ in range(_TIMED_REPEATS)) / _TIMED_CALLS * 1e6
