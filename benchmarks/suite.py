"""The cases behind docs/performance.md. Results go to benchmarks/results/.

Usage: python benchmarks/suite.py [rates] [overheads] [time_to_score] [learning] [gymnasium] [gpu]
"""

import sys
from pathlib import Path

from rlexec_jax.bench.case import Case
from rlexec_jax.bench.harness import benchmark
from rlexec_jax.cli.benching import publish

HERE = Path(__file__).parent
CONFIGS = HERE.parent / "configs"
SAME_WORK = HERE / "same_work.toml"
TASKS = ("CartPole-v1", "Pendulum-v1", "Breakout-MinAtar")
# PureJaxRL's default.
FOUR_ENVIRONMENTS = {"agent.num_steps": 128, "agent.num_minibatches": 4}
# Changes to configs/cartpole.toml. SB3 pays most for a step, so it learns more from each.
TUNED = {
    "rejax": {},
    "sb3": {"agent.num_minibatches": 2, "agent.num_epochs": 8},
}


def rate(
    task: str, num_envs: int, more: dict[str, object] | None = None, steps: int | None = None
) -> Case:
    overrides = {"env.id": task, "env.num_envs": num_envs} | (more or {})
    name = f"{task} x {num_envs}"
    return Case(name, SAME_WORK, overrides, ("training",), ("rejax",), seconds=4, steps=steps)


def learning(name: str, steps: int) -> Case:
    config = CONFIGS / f"{name}.toml"
    return Case(name, config, parts=("score",), peers=("rejax",), repeats=8, steps=steps)


GROUPS = {
    "rates": [
        *(rate(task, num_envs) for task in TASKS for num_envs in (256, 4096)),
        rate("CartPole-v1", 4, FOUR_ENVIRONMENTS),
        # Other tasks and shapes. Nothing was tuned to the last.
        rate("Acrobot-v1", 1000, {"agent.hidden": [96, 96, 96], "agent.activation": "relu"}),
        rate("SpaceInvaders-MinAtar", 512, {"agent.hidden": [128, 128]}),
    ],
    "overheads": [Case("CartPole-v1 x 256", SAME_WORK, peers=("sb3",), seconds=8)],
    "time_to_score": [
        Case(
            "cartpole",
            CONFIGS / "cartpole.toml",
            parts=("time_to_score",),
            peers=tuple(TUNED),
            score=475,
            peer_overrides=TUNED,
        )
    ],
    "learning": [
        learning("cartpole", 2**16),
        learning("pendulum", 2**19),
        learning("breakout", 2**19),
    ],
    "gymnasium": [
        Case(
            f"Gymnasium's CartPole-v1 x {num_envs}",
            SAME_WORK,
            {"env": {"gymnasium": "CartPole-v1"}, "env.num_envs": num_envs} | more,
            ("training",),
            ("sb3",),
            steps=steps,
        )
        for num_envs, steps, more in ((8, 2**15, {"agent.num_steps": 256}), (256, 2**18, {}))
    ],
    "gpu": [
        rate("CartPole-v1", 4, FOUR_ENVIRONMENTS, 2**19),
        rate("CartPole-v1", 4096, {"agent.num_steps": 64}, 3 * 2**27),
        rate("CartPole-v1", 65536, {}, 3 * 2**28),
    ],
}

if __name__ == "__main__":
    (HERE / "results").mkdir(exist_ok=True)
    for group in sys.argv[1:] or [group for group in GROUPS if group != "gpu"]:
        publish(benchmark(GROUPS[group]), HERE / "results" / f"{group}.json")
