import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import json_lines, run, small_ppo
from worlds import plank, plank_by_hand, problem

from rlexec_jax import Agent, design_environment

KEY = jax.random.key(0)


def at_default(settings):
    env, params = design_environment(settings, starts=1)
    params = params.replace(starts=None, at_default=True)
    return env, params, env.reset_env(KEY, params)[1]


@pytest.mark.parametrize(
    ("actions", "width", "height"),
    [("clipped_additive", 1.7, 10**-0.1), ("additive", 1.7, 10**-0.1), ("direct", 2.5, 10**-0.5)],
)
def test_an_action_moves_or_sets_each_parameter_in_its_own_scale(actions, width, height):
    env, params, state = at_default(problem(env={"actions": actions}))
    *_, terminated, truncated, info = env.step(KEY, state, jnp.array([-0.5, 1.0]), params)
    np.testing.assert_allclose(info["design"], [height, width], rtol=1e-5)
    assert (terminated, truncated) == (False, actions == "direct")


@pytest.mark.parametrize("actions", ["additive", "clipped_additive"])
def test_leaving_the_bounds_fails_only_an_additive_episode(actions):
    env, params, state = at_default(problem(env={"actions": actions, "n_action_intervals": 1}))
    _, _, reward, terminated, info = env.step_env(KEY, state, jnp.array([0.4, -1.0]), params)
    assert plank_by_hand(0.5, 10**0.8) == pytest.approx({"area": 3.1548, "stress": 0.3014}, 1e-3)
    assert (bool(terminated), bool(reward < 0)) == (actions == "additive",) * 2
    assert not info["success"]


def breaks_when_wide(p):
    return plank(p) | {"area": jnp.where(p["width"] > 2, jnp.nan, p["width"] * p["height"])}


def test_the_reward_has_its_three_configurable_parts():
    def reward(action, **weights):
        env = {"actions": "direct", "reward": {"miss": 0, "success": 0, "failure": 0} | weights}
        env, params, state = at_default(problem(breaks_when_wide, env=env))
        _, _, reward, terminated, info = env.step_env(KEY, state, jnp.array(action), params)
        return float(reward), bool(terminated), bool(info["success"]), info["failed_evaluations"]

    good, broken, nearer = [0.7, -1.0], [0.0, 1.0], [0.1, 0.0]
    assert reward(good, success=7, failure=3) == (7, True, True, 0)
    assert reward(broken, success=7, failure=3) == (-3, True, False, 1)
    assert reward(nearer, success=7, failure=3) == (0, False, False, 0)
    assert reward(nearer, miss=2)[0] == pytest.approx(2 * reward(nearer, miss=1)[0])
    assert reward(nearer, miss=1)[0] > 0 > reward(broken, miss=1)[0]


def test_each_episode_draws_its_targets_its_start_and_what_is_hidden():
    parameters = {"load": {"random": [5, 7]}, "width": {"min": 1, "max": 2, "variation": "10%"}}
    targets = {"area": {"min": 1, "max": 3, "vary": [4, 9]}, "stress": {"max": 1, "vary": [1, 2]}}
    env, params = design_environment(problem(parameters=parameters, targets=targets), starts=4096)
    observations, states = jax.vmap(env.reset, (0, None))(jax.random.split(KEY, 2000), params)
    height, width = states.point.design.T
    area, stress = states.point.measured[:, 0].T
    for drawn, low, high in [
        (states.wanted.low[:, 0], 3, 8),
        (states.wanted.high[:, 1], 1, 2),
        (area / (width * height), 0.9, 1.1),
        (stress * area * height, 5, 7),
        (np.log10(height), -1, 1),
    ]:
        quantiles = np.quantile(drawn, [0, 0.5, 1])
        np.testing.assert_allclose(quantiles, np.linspace(low, high, 3), atol=0.04 * (high - low))
    np.testing.assert_allclose(states.wanted.high[:, 0] - states.wanted.low[:, 0], 2, rtol=1e-5)
    np.testing.assert_allclose(observations[:, -2], 2 * states.wanted.high[:, 1] - 3, atol=1e-5)


class Counted:
    """A world that counts the designs that it really computes."""

    def __init__(self):
        self.calls = 0

    def __call__(self, p):
        def count(width):
            self.calls += width.size
            return width

        width = jax.pure_callback(count, p["width"], p["width"], vmap_method="expand_dims")
        return plank(p | {"width": width})


def test_a_step_of_the_gymnax_interface_costs_one_evaluation():
    world = Counted()
    env, params = design_environment(problem(world), starts=64)
    _, state = env.reset(KEY, params)
    for _ in range(50):
        _, state, *_ = env.step(KEY, state, jnp.ones(2), params)
    jax.block_until_ready(state)
    assert world.calls == 64 + 50


def test_training_evaluates_little_more_than_its_steps_and_starts():
    world = Counted()
    settings = problem(world, env={"num_envs": 64}, maximum_training_steps=64 * 256, devices=1)
    result = run(settings | {"agent": small_ppo(num_steps=64)})
    assert result.details["evaluations"] == result.steps + result.episodes + 64
    assert result.details["evaluations"] <= world.calls < 1.05 * result.details["evaluations"]


class Taller(Agent):
    def compute_action(self, weights, observation, info, key, greedy):
        return jnp.array([1.0, -0.5]), None


def test_inference_follows_the_plain_loop_from_the_default_design():
    settings = problem(targets={"area": {"max": 6}, "stress": {"min": 0.1, "max": 0.6}})
    result = run(settings | {"agent": {"kind": Taller}}, "infer", trace="trace.jsonl")
    width, height, steps = 1.5, 1.0, 0
    while plank_by_hand(width, height)["stress"] > 0.6:
        width, height, steps = width - 0.1, height * 10**0.2, steps + 1
    lines = json_lines("trace.jsonl")
    assert [line["terminated"] for line in lines] == [False] * (steps - 1) + [True]
    assert (result.finish, result.steps, result.details["evaluations"]) == ("satisfied", 3, 4)
    assert result.details["design"] == pytest.approx({"width": width, "height": height}, 1e-5)
    first = lines[0]["satisfaction_quality"] - lines[0]["step_quality"]
    miss = (math.asinh(4 / 0.01) - math.asinh(0.6 / 0.01)) / 0.03
    assert first == pytest.approx(1 / (1 + math.log1p(miss)), rel=1e-4)


def test_rejax_trains_on_it():
    import rejax

    from rlexec_jax.bench.peers.rejax_agents import _FiveValueStep

    env, params = design_environment(problem(), starts=1024)
    ppo = rejax.PPO.create(
        env=env, env_params=params, total_timesteps=4096, eval_freq=4096, num_envs=16, num_steps=16
    ).replace(env=_FiveValueStep(env), eval_callback=lambda _, state, key: state.global_step)
    assert jax.jit(ppo.train)(jax.random.PRNGKey(0))[1].tolist() == [0, 4096]
