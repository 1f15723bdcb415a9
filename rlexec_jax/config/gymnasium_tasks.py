"""From `env.gymnasium` to an environment on the host."""

import functools
from typing import Any, Literal

import gymnasium

from rlexec_jax.config.host_worlds import HostServices
from rlexec_jax.config.references import resolve, stable_name
from rlexec_jax.config.schema import Config
from rlexec_jax.config.tasks import Task
from rlexec_jax.config.validation import setting
from rlexec_jax.core.agent_env import EnvData
from rlexec_jax.core.errors import BadInput, blame, spelled_as
from rlexec_jax.envs.gymnasium_adapter import GymnasiumBatch, Remote
from rlexec_jax.envs.gymnasium_spaces import convert

# The stock tasks that terminate only on reaching their goal.
_GOAL_TASKS = {
    "AcrobotEnv",
    "MountainCarEnv",
    "Continuous_MountainCarEnv",
    "CliffWalkingEnv",
    "TaxiEnv",
}
_STOCK = ("gymnasium.envs.", "ale_py.")


def build_gymnasium_task(config: Config, services: HostServices) -> Task:
    table = config.env
    subject, source = setting("env.gymnasium", table.gymnasium), table.gymnasium
    if isinstance(source, str) and ".py:" not in source.lower():
        name = spelled_as(source.strip(), gymnasium.registry)
        make: Any = functools.partial(gymnasium.make, name, disable_env_checker=True)
    else:
        make = resolve("env.gymnasium", source, config.folder, {})
        name = stable_name(make)
    side = GymnasiumBatch(functools.partial(make, **table.options), services.should_stop)
    services.resources.callback(side.close)
    with blame(f"{subject} cannot be built"):
        env = side.first()
    if not isinstance(env, gymnasium.Env):
        raise BadInput(f"{subject}: should give a gymnasium.Env, not {type(env).__name__}")
    seen = convert(getattr(env, "observation_space", None), "observation_space")
    actions = convert(getattr(env, "action_space", None), "action_space")
    with blame(f"{subject}: reset or step failed"):
        info = side.call(_first_info, env)
    termination = table.termination or _meaning_of_termination(env.unwrapped)
    side.termination_is_success = termination == "success"
    remote = Remote(seen, actions, side.termination_is_success or "success" in info)
    env_data = EnvData(remote, f"{name} (Gymnasium)", seen, actions, termination)
    settings = {"gymnasium": name, "options": table.options, "termination": termination}
    return Task(env_data, settings, host=side)


def _first_info(env: Any) -> dict[str, Any]:
    env.action_space.seed(0)
    _, at_reset = env.reset(seed=0)
    *_, info = outcome = env.step(env.action_space.sample())
    if len(outcome) != 5:
        raise TypeError("step must return (observation, reward, terminated, truncated, info)")
    return at_reset | info


def _meaning_of_termination(env: Any) -> Literal["success", "failure"]:
    stock = (cls for cls in type(env).__mro__ if cls.__module__.startswith(_STOCK))
    ancestor = next(stock, None)
    return "success" if ancestor is None or ancestor.__name__ in _GOAL_TASKS else "failure"
