"""Stable-Baselines3's PPO on Gymnasium's version of the task: one step at a time, from Python."""

import time
from typing import Any

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from rlexec_jax.agents import schedules
from rlexec_jax.bench.peers.work import Work
from rlexec_jax.bench.processes import refuse

_ACTIVATIONS = {"tanh": "Tanh", "relu": "ReLU", "swish": "SiLU", "gelu": "GELU", "elu": "ELU"}


def _environments(work: Work, size: Any, seed: int) -> Any:
    environments = make_vec_env(work.config.env.id or work.config.env.gymnasium, size, seed)
    observations, rewards = work.agent["normalize_observations"], work.agent["normalize_rewards"]
    return VecNormalize(
        environments, norm_obs=observations, norm_reward=rewards, gamma=work.agent["gamma"]
    )


def _model(work: Work) -> Any:
    env, agent = work.config.env, work.agent
    if agent["kind"] != "ppo":
        refuse("only PPO is compared")
    if (env.id or env.gymnasium) not in gymnasium.registry or env.params or env.options:
        refuse("Gymnasium has no such task")

    def learning_rate(remaining: Any) -> float:
        factor = schedules.factor(agent["learning_rate_schedule"], 1 - remaining)
        return agent["learning_rate"] * float(factor)

    hidden = list(agent["hidden"])
    return PPO(
        "MlpPolicy",
        _environments(work, env.num_envs, work.config.seed),
        learning_rate=learning_rate,
        n_steps=agent["num_steps"],
        batch_size=env.num_envs * agent["num_steps"] // agent["num_minibatches"],
        n_epochs=agent["num_epochs"],
        gamma=agent["gamma"],
        gae_lambda=agent["gae_lambda"],
        clip_range=agent["clip_range"],
        ent_coef=agent["entropy_coefficient"],
        vf_coef=agent["value_coefficient"],
        max_grad_norm=agent["max_gradient_norm"],
        policy_kwargs={
            "net_arch": {"pi": hidden, "vf": hidden},
            "activation_fn": getattr(torch.nn, _ACTIVATIONS[agent["activation"]]),
        },
        seed=work.config.seed,
        # Its own documentation advises the CPU for networks this small.
        device="cpu",
    )


def _score(work: Work, model: Any) -> float:
    table = work.config.eval
    environments = _environments(work, table.num_envs, work.config.seed + 10**6)
    sync_envs_normalization(model.env, environments)
    environments.training = False
    return float(evaluate_policy(model, environments, table.num_envs * table.episodes)[0])


def main() -> None:
    work = Work()
    model = _model(work)
    start = time.perf_counter()
    model.learn(work.steps)
    work.report(model.num_timesteps, time.perf_counter() - start, None, lambda: _score(work, model))


if __name__ == "__main__":
    main()
