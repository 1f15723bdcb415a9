"""gymnax's tasks and wrappers, and the checks on a user's own class."""

from pathlib import Path

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper
from plain_loop import walk
from support import config, json_lines, run, saved, small_ppo
from test_inference import FromOne
from toys import Probe, Scripted, State

from rlexec_jax import Agent, BadInput

TASKS = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]


# One of each kind of space, and those whose observations are not of their declared type.
UNLIKE = ("Acrobot-v1", "Reacher-misc", "FrozenLake-misc", "FourRooms-misc", "Catch-bsuite")


@pytest.mark.parametrize(
    "task", [pytest.param(task, marks=[] if task in UNLIKE else pytest.mark.slow) for task in TASKS]
)
def test_every_registered_task_trains(task):
    result = run(config(task, 128, agent=small_ppo()))
    assert (result.finish, result.steps, result.failed_evaluations) == ("limit", 128, 0)
    assert np.abs(saved()["weights/params/critic/bias_1"]).min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_every_registered_task_runs_with_only_its_name(task):
    settings = {"model": "m", "env": {"id": task}}
    assert run(settings, overrides={"executor.maximum_training_steps": 20_000}).finish == "limit"
    assert np.isfinite(run(settings, "eval").mean_return)
    goal = task in ("Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "FourRooms-misc")
    result = run(settings, "infer")
    assert (result.finish, result.exit_status) in (
        [("satisfied", 0), ("limit", 3)] if goal else [("limit", 0)]
    )


class PushRight(Agent):
    def compute_action(self, weights, observation, info, key, greedy):
        return 1, None


def test_a_fallen_pole_is_not_a_success():
    result = run(config("CartPole-v1", agent={"kind": PushRight}), "infer")
    assert (result.finish, result.exit_status) == ("limit", 0)
    assert 8 <= result.mean_return <= 11


class Swing(Agent):
    def compute_action(self, weights, observation, info, key, greedy):
        return jnp.where(observation[1] >= 0, 2, 0), None


def test_a_reached_flag_is_a_success():
    result = run(config("MountainCar-v0", agent={"kind": Swing}), "infer")
    assert result.finish == "satisfied"
    assert result.details["observation"][0] >= 0.5


def test_a_wrapper_gives_the_steps_of_the_plain_loop():
    wrapped = LogWrapper(FlattenObservationWrapper(FromOne()))
    run(config(wrapped, 30, 1, {"kind": Scripted}), trace="trace.jsonl")
    found = [(s["reward"], s["terminated"], s["truncated"]) for s in json_lines("trace.jsonl")]
    assert found == [(s.reward, s.terminated, s.truncated) for s in walk([1] * 30, 30)]


def faulty(**members):
    return type("Faulty", (Probe,), members)


def stepping(change):
    return faulty(step_env=lambda self, *arguments: change(*Probe.step_env(self, *arguments)))


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (faulty(seen=spaces.Box(0, 1, (3,))), r"shape \[1\] where observation_space declares"),
        (faulty(seen=spaces.Box(1, 0, (1,))), "lower bound is above"),
        (faulty(actions="left"), "action_space = 'left'"),
        (faulty(pay=lambda *_: jnp.ones(2)), r"the reward must be one number.*\(2,\)"),
        (faulty(pay=lambda *_: None), "the reward must be one number, not None"),
        (faulty(pay=lambda _, s, a: 1 if a else 0), r"step cannot be traced.*test_environments"),
        (faulty(view=lambda _, s: np.array([s.position])), "reset cannot be traced"),
        (faulty(default_params={"a": 1}), "default_params must be"),
        (stepping(lambda o, s, r, t, i: (o, s, r, t)), "not 4 values"),
        (stepping(lambda o, s, r, t, i: (o, s, r, t, None)), "info must be a dict"),
        (stepping(lambda o, s, r, t, i: (o, s, r, t, {"why": "x"})), r"info\['why'\]"),
        (
            stepping(lambda o, s, r, t, i: (o, State(s.time, jnp.zeros(2)), r, t, i)),
            r"state/position is \[\] after reset but \[2\] after step",
        ),
        (dict, "not a gymnax environment|cannot be built"),
    ],
)
def test_a_faulty_environment_is_refused_before_compiling(env, words, monkeypatch):
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    with pytest.raises(BadInput, match=words):
        run(config(env, 128, agent=small_ppo()))
    assert not Path("models").exists()


class Drifting(Probe):
    def reset_env(self, key, params):
        return jnp.zeros(1), State(0, 0)

    def step_env(self, key, state, action, params):
        state = State(state.time + 1, state.position + 0.5)
        return jnp.zeros(1), state, state.position, False, {}


def test_a_state_that_starts_as_an_integer_keeps_its_fractions():
    settings = config(Drifting, agent={"kind": PushRight}, params={"max_steps_in_episode": 3})
    assert run(settings, "eval").mean_return == 0.5 + 1 + 1.5
