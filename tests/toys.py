"""Small environments and agents whose right answers are known."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from rlexec_jax import Agent, PerEnvironment, static


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array


@struct.dataclass
class WalkParams(environment.EnvParams):
    max_steps_in_episode: int = 6
    goal: float = 8.0
    pit: float = -1.0
    starts: int = 6


class Walk(environment.Environment):
    """From a random start to a goal, by 0, 1 or 2 a step. On the pit the reward is NaN."""

    @property
    def default_params(self):
        return WalkParams()

    def reset_env(self, key, params):
        state = State(0, jax.random.randint(key, (), 0, params.starts).astype(jnp.float32))
        return self.get_obs(state), state

    def reset_info(self, state, params):
        return {"satisfaction_quality": state.position / 4 - 0.1}

    def step_env(self, key, state, action, params):
        state = State(state.time + 1, state.position + action)
        reward = jnp.where(state.position == params.pit, jnp.nan, state.position / 4 - 1)
        info = {
            "satisfaction_quality": jnp.where(state.time == 2, jnp.nan, state.position / 6 - 0.2),
            "step_quality": 99.0,
        }
        return self.get_obs(state), state, reward, state.position >= params.goal, info

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.position, state.time], jnp.float32)

    def action_space(self, params=None):
        return spaces.Discrete(3)

    def observation_space(self, params):
        return spaces.Box(0, 100, (2,))


def scripted_action(position, time):
    return (position + 2 * time) % 3


class Scripted(Agent):
    """Has no weights, and so needs no training."""

    def compute_action(self, weights, observation, info, key, greedy):
        return scripted_action(*observation), None


class Recorder(Scripted):
    """Keeps every transition that it experiences, and what each update was given."""

    rollout: int = static(4)
    room: int = static(64)

    @property
    def steps_per_update(self):
        return self.rollout

    def init(self, key):
        return {
            "seen": 0,
            "log": PerEnvironment(jnp.zeros((self.num_envs, self.room, 9))),
            "updates": 0,
            "learned_reward": 0.0,
            "progress": jnp.zeros(self.room),
        }

    def experience(self, state, step):
        scalars = [step.action, step.reward, step.terminated, step.truncated, step.valid]
        rows = jnp.column_stack([step.observation, step.next_observation, *scalars])
        log = state["log"].rows.at[:, state["seen"]].set(rows)
        return state | {"seen": state["seen"] + 1, "log": PerEnvironment(log)}

    def learn(self, state, rollout, key, progress):
        return state | {
            "updates": state["updates"] + 1,
            "learned_reward": state["learned_reward"] + rollout.reward.sum(),
            "progress": state["progress"].at[state["updates"]].set(progress),
        }


@struct.dataclass
class ProbeParams(environment.EnvParams):
    max_steps_in_episode: int = 1
    terminates_after: int = 1000


class Probe(environment.Environment):
    """Draws a number in [0, 1) for each episode. Subclasses say what is seen and what pays."""

    seen = spaces.Box(0, 1, (1,))
    actions = spaces.Discrete(2)

    @property
    def default_params(self):
        return ProbeParams()

    def reset_env(self, key, params):
        state = State(0, jax.random.uniform(key))
        return self.view(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        terminated = state.time >= params.terminates_after
        return self.view(state), state, self.pay(state, action), terminated, {}

    def view(self, state):
        return state.position[None]

    def pay(self, state, action):
        """1 for telling which half the number is in."""
        return jnp.float32(action == (state.position >= 0.5))

    def action_space(self, params=None):
        return self.actions

    def observation_space(self, params):
        return self.seen
