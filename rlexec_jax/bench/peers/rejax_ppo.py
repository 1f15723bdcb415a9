"""Rejax's PPO: one compiled program, with no evaluation, display or checkpoints."""

import tempfile
import time
from typing import Any

import jax
import optax
import rejax
from gymnax.wrappers import LegacyStepAPIWrapper

from rlexec_jax.bench.peers.work import Work
from rlexec_jax.bench.processes import refuse
from rlexec_jax.config.tasks import build_task
from rlexec_jax.core import spaces
from rlexec_jax.core.agent import Agent


class _FiveValueStep(LegacyStepAPIWrapper):
    def __deepcopy__(self, memo: Any) -> "_FiveValueStep":
        return self


def _algorithm(work: Work) -> Any:
    env_data, agent = build_task(work.config).env_data, work.agent
    if not (
        isinstance(env_data.observation_space, spaces.Box)
        and isinstance(env_data.action_space, spaces.Box | spaces.Discrete)
    ):
        refuse("it takes only Box observations, and Box or Discrete actions")
    adapter: Any = env_data.environment
    rate = agent["learning_rate"]
    updates = work.steps // (work.config.env.num_envs * agent["num_steps"])
    descents = updates * agent["num_epochs"] * agent["num_minibatches"]
    schedules = {
        "constant": rate,
        "linear": optax.linear_schedule(rate, 0, descents),
        "cosine": optax.cosine_decay_schedule(rate, descents),
    }
    return rejax.PPO.create(
        env=adapter.env,
        env_params=adapter.params,
        num_envs=work.config.env.num_envs,
        total_timesteps=work.steps,
        eval_freq=work.steps,
        skip_initial_evaluation=True,
        agent_kwargs={"activation": agent["activation"], "hidden_layer_sizes": agent["hidden"]},
        learning_rate=schedules[agent["learning_rate_schedule"]],
        clip_eps=agent["clip_range"],
        ent_coef=agent["entropy_coefficient"],
        vf_coef=agent["value_coefficient"],
        max_grad_norm=agent["max_gradient_norm"],
        **{name: agent[name] for name in _SAME_NAME},
    ).replace(env=_FiveValueStep(adapter.env), eval_callback=lambda *_: None)


_SAME_NAME = (
    *("num_steps", "num_epochs", "num_minibatches", "gamma", "gae_lambda"),
    *("normalize_observations", "normalize_rewards"),
)


def _score(work: Work, algorithm: Any, state: Any) -> float | None:
    """By this product's `eval`, on the same episodes as its own policies."""
    from rlexec_jax.executors.rl import RLExecutor

    class Greedy(Agent):
        def compute_action(self, weights: Any, observation: Any, *_: Any) -> tuple[Any, Any]:
            if algorithm.normalize_observations:
                observation = algorithm.normalize_obs(state.obs_rms_state, observation)
            params = state.actor_ts.params
            policy = algorithm.actor.apply(params, observation[None], method="_action_dist")
            return policy.mode()[0], None

    with tempfile.TemporaryDirectory() as models:
        overrides = {"agent": {"kind": Greedy}}
        executor = RLExecutor(
            work.config, mode="eval", models=models, overrides=overrides, display=False
        )
        return executor.run().mean_return


def main() -> None:
    work = Work()
    algorithm, key = _algorithm(work), jax.random.PRNGKey(work.config.seed)
    lowered = jax.jit(lambda key: algorithm.train(key)[0]).lower(key)
    start = time.perf_counter()
    program = lowered.compile()
    compiled = time.perf_counter()
    state = jax.block_until_ready(program(key))
    seconds = time.perf_counter() - compiled
    work.report(
        int(state.global_step), seconds, compiled - start, lambda: _score(work, algorithm, state)
    )


if __name__ == "__main__":
    main()
