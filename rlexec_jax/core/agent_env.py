"""An agent joined to its environment."""

from typing import Any, ClassVar, Literal

import jax
from flax import struct

from rlexec_jax.core.agent import Agent, Transition, static
from rlexec_jax.core.environment import Environment, Outcome, Start
from rlexec_jax.core.spaces import Space


class EnvData(struct.PyTreeNode):
    """The environment of a run, with its parameters bound."""

    environment: Environment
    name: str = static()
    observation_space: Space = static()
    action_space: Space = static()
    termination: Literal["success", "failure"] = static("success")


class AgentData(struct.PyTreeNode):
    """The agent of a run, and the model that holds its weights."""

    agent: Agent
    model: str = static()
    inference: bool = static(False)


class RLAgentEnv:
    """Everything that the loop calls. Each method passes on to the agent or the environment.

    A subclass may override any of them. It is built anew whenever the loop is traced, so it keeps
    nothing between calls: what must last belongs in the environment's or the agent's state.
    """

    agent_class: ClassVar[type[Agent] | None] = None
    """The agent that the `[agent]` table configures; PPO if None."""

    def __init__(self, env_data: EnvData, agent_data: AgentData) -> None:
        self.env_data = env_data
        self.agent_data = agent_data

    @property
    def agent(self) -> Agent:
        return self.agent_data.agent

    @property
    def observation_space(self) -> Space:
        return self.env_data.observation_space

    @property
    def action_space(self) -> Space:
        return self.env_data.action_space

    def reset(self, key: jax.Array) -> Start:
        """`(observation, state, info)` for one environment."""
        return self.env_data.environment.reset(key)

    def step(self, key: jax.Array, state: Any, action: Any) -> Outcome:
        """`(observation, state, reward, terminated, truncated, info)` for one environment."""
        return self.env_data.environment.step(key, state, action)

    def init(self, key: jax.Array) -> Any:
        return self.agent.init(key)

    def compute_action(
        self, weights: Any, observation: Any, info: dict[str, Any], key: Any, greedy: bool
    ) -> tuple[Any, Any]:
        return self.agent.compute_action(weights, observation, info, key, greedy)

    def experience(self, state: Any, transition: Transition) -> Any:
        return self.agent.experience(state, transition)

    def learn(self, state: Any, rollout: Transition, key: jax.Array, progress: jax.Array) -> Any:
        return self.agent.learn(state, rollout, key, progress)
