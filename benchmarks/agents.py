"""SAC and PQN beside Rejax's: the cases behind docs/agents.md. Results go to benchmarks/results/.

Usage: python benchmarks/agents.py [sac] [pqn]
"""

import sys
from pathlib import Path

from rlexec_jax.bench.case import Case
from rlexec_jax.bench.harness import benchmark
from rlexec_jax.cli.benching import publish

HERE = Path(__file__).parent
CONFIGS = HERE.parent / "configs"


def scored(name: str, steps: int) -> Case:
    """Each run gives both a rate and a score."""
    config = CONFIGS / f"{name}.toml"
    return Case(name, config, parts=("training", "score"), peers=("rejax",), repeats=2, steps=steps)


GROUPS = {
    "sac": [scored("pendulum_sac", 2**16), scored("reacher_sac", 2**17)],
    "pqn": [scored("cartpole_pqn", 2**20), scored("acrobot_pqn", 2**20)],
}

if __name__ == "__main__":
    (HERE / "results").mkdir(exist_ok=True)
    for group in sys.argv[1:] or GROUPS:
        publish(benchmark(GROUPS[group]), HERE / "results" / f"{group}.json")
