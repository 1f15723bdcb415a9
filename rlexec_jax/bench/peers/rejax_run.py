"""Rejax's training: one compiled program, with no evaluation, display or checkpoints."""

import tempfile
import time
from typing import Any

import jax

from rlexec_jax.bench.peers import rejax_agents
from rlexec_jax.bench.peers.work import Work
from rlexec_jax.bench.processes import refuse
from rlexec_jax.config.tasks import build_task
from rlexec_jax.core.agent import Agent


def _score(work: Work, peer: rejax_agents.Peer, state: Any) -> float | None:
    """By this product's `eval`, on the same episodes as its own policies."""
    from rlexec_jax.executors.rl import RLExecutor

    class Greedy(Agent):
        def compute_action(self, weights: Any, observation: Any, *_: Any) -> tuple[Any, Any]:
            if peer.algorithm.normalize_observations:
                observation = peer.algorithm.normalize_obs(state.obs_rms_state, observation)
            return peer.greedy(state, observation[None])[0], None

    with tempfile.TemporaryDirectory() as models:
        overrides = {"agent": {"kind": Greedy}}
        executor = RLExecutor(
            work.config, mode="eval", models=models, overrides=overrides, display=False
        )
        return executor.run().mean_return


def main() -> None:
    work = Work()
    if work.config.on_host:
        refuse("it takes only gymnax tasks")
    env_data, num_envs = build_task(work.config).env_data, work.config.env.num_envs
    assert num_envs and work.steps
    peer = rejax_agents.build(env_data, work.agent, num_envs, work.steps)
    key = jax.random.PRNGKey(work.config.seed)
    lowered = jax.jit(lambda key: peer.algorithm.train(key)[0]).lower(key)
    start = time.perf_counter()
    program = lowered.compile()
    compiled = time.perf_counter()
    state = jax.block_until_ready(program(key))
    seconds = time.perf_counter() - compiled
    work.report(
        int(state.global_step), seconds, compiled - start, lambda: _score(work, peer, state)
    )


if __name__ == "__main__":
    main()
