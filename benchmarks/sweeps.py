"""The sweep's figures in docs/performance.md.

Usage: python benchmarks/sweeps.py [rates] [halving] [gpu]
"""

import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rlexec_jax.bench.case import LIMIT, set_flags
from rlexec_jax.bench.processes import run_module

HERE = Path(__file__).parent
WORK = HERE / "sweep.toml"
REPEATS = 3
RATES = {
    "CartPole, 64 trials of 4 x 128": {},
    "Pendulum, 64 trials of 32 x 32": {
        "env.id": "Pendulum-v1",
        "env.num_envs": 32,
        "agent.num_steps": 32,
    },
}
GPU = {"CartPole, 1,024 trials of 4 x 128": {"sweep.seeds": 64, LIMIT: 524_288}}
SEARCH = {
    "sweep.grid": {
        "agent.learning_rate": [1e-4, 3e-4, 1e-3, 3e-3],
        "agent.gamma": [0.8, 0.9, 0.98, 0.999],
        "agent.gae_lambda": [0.8, 0.95],
        "agent.entropy_coefficient": [0.0, 0.05],
    },
    LIMIT: 327_680,
}


def ours(config, overrides, cache):
    with tempfile.TemporaryDirectory() as models:
        arguments = ["sweep", str(config), "--json", "--models", models, *set_flags(overrides)]
        return run_module("rlexec_jax", arguments, cache)


def rejax(overrides):
    """Its bare loop under `vmap`, with the same hyperparameters traced, in this process."""
    import jax
    import jax.numpy as jnp

    from rlexec_jax.bench.peers import rejax_agents
    from rlexec_jax.config.agents import choose_agent
    from rlexec_jax.config.loading import load_config
    from rlexec_jax.config.tasks import build_task

    config = load_config(WORK, overrides)
    sizes = config.env.num_envs, config.executor.maximum_training_steps
    agent = choose_agent(config).settings
    algorithm = rejax_agents.build(build_task(config).env_data, agent, *sizes).algorithm
    points = list(itertools.product(*config.sweep.grid.values())) * config.sweep.seeds

    def train(key, point):
        return algorithm.replace(learning_rate=point[0], ent_coef=point[1]).train(key)[0]

    inputs = jax.random.split(jax.random.PRNGKey(0), len(points)), jnp.array(points)
    program = jax.jit(jax.vmap(train)).lower(*inputs).compile()
    start = time.perf_counter()
    steps = int(program(*inputs).global_step.sum())
    print(json.dumps({"steps_per_second": steps / (time.perf_counter() - start)}))


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def rates(cases, cache):
    for name, overrides in cases.items():

        def peer(variables, overrides=overrides):
            arguments = ["rejax", json.dumps(overrides)]
            variables = variables | {"PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])}
            return run_module("sweeps", arguments, cache, variables)["steps_per_second"]

        threading = max([{}, {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}], key=peer)
        turns = [
            (ours(WORK, overrides, cache)["steps_per_second"], peer(threading))
            for _ in range(REPEATS)
        ]
        own, theirs = zip(*turns, strict=True)
        ratio = statistics.median(own) / statistics.median(theirs)
        print(f"{name}: {spread(own, ',.0f')}, Rejax {spread(theirs, ',.0f')}: {ratio:.2f}x")


def halving(cache):
    """Whole commands, each with an empty compile cache."""
    config = HERE.parent / "configs" / "pendulum.toml"
    for halves in (False, True):
        result = ours(config, SEARCH | {"sweep.halving": halves}, cache / str(halves))
        print(f"halving = {halves}: {result['seconds']:.1f} s, {result['best']}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["rejax"]:
        rejax(json.loads(sys.argv[2]))
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        for group in sys.argv[1:] or ["rates", "halving"]:
            if group == "halving":
                halving(Path(folder))
            else:
                rates({"rates": RATES, "gpu": GPU}[group], Path(folder))
