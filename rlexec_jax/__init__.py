"""A reinforcement-learning executor whose episode loop runs on the device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlexec_jax.agents.ppo import PPO as PPO
    from rlexec_jax.agents.pqn import PQN as PQN
    from rlexec_jax.agents.sac import SAC as SAC
    from rlexec_jax.config.design_environment import design_environment as design_environment
    from rlexec_jax.config.schema import RLExecutorConfig as RLExecutorConfig
    from rlexec_jax.core.agent import Agent as Agent
    from rlexec_jax.core.agent import PerEnvironment as PerEnvironment
    from rlexec_jax.core.agent import Transition as Transition
    from rlexec_jax.core.agent import static as static
    from rlexec_jax.core.agent_env import AgentData as AgentData
    from rlexec_jax.core.agent_env import EnvData as EnvData
    from rlexec_jax.core.agent_env import RLAgentEnv as RLAgentEnv
    from rlexec_jax.core.errors import BadInput as BadInput
    from rlexec_jax.core.progress import Progress as Progress
    from rlexec_jax.display.loggers import Logger as Logger
    from rlexec_jax.executors.base import BaseExecutor as BaseExecutor
    from rlexec_jax.executors.connector import Connector as Connector
    from rlexec_jax.executors.context import OptimizationContext as OptimizationContext
    from rlexec_jax.executors.hosts import join_hosts as join_hosts
    from rlexec_jax.executors.kinds import make_executor as make_executor
    from rlexec_jax.executors.result import Finish as Finish
    from rlexec_jax.executors.result import Result as Result
    from rlexec_jax.executors.rl import RLExecutor as RLExecutor
    from rlexec_jax.executors.runtime import use_all_cores as use_all_cores
    from rlexec_jax.executors.sweep.adoption import trial_config as trial_config
    from rlexec_jax.executors.sweep.executor import SweepExecutor as SweepExecutor
    from rlexec_jax.executors.sweep.executor import sweep as sweep

# Imported on first use, so that `rlexec --help` does not wait for JAX.
_HOMES = {
    "Agent": "core.agent",
    "AgentData": "core.agent_env",
    "BadInput": "core.errors",
    "BaseExecutor": "executors.base",
    "Connector": "executors.connector",
    "EnvData": "core.agent_env",
    "Finish": "executors.result",
    "Logger": "display.loggers",
    "OptimizationContext": "executors.context",
    "PPO": "agents.ppo",
    "PQN": "agents.pqn",
    "PerEnvironment": "core.agent",
    "Progress": "core.progress",
    "RLAgentEnv": "core.agent_env",
    "RLExecutor": "executors.rl",
    "RLExecutorConfig": "config.schema",
    "Result": "executors.result",
    "SAC": "agents.sac",
    "SweepExecutor": "executors.sweep.executor",
    "Transition": "core.agent",
    "design_environment": "config.design_environment",
    "join_hosts": "executors.hosts",
    "make_executor": "executors.kinds",
    "static": "core.agent",
    "sweep": "executors.sweep.executor",
    "trial_config": "executors.sweep.adoption",
    "use_all_cores": "executors.runtime",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
