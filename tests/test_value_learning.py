"""The parts of SAC and PQN, against plain loops in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import config, run, saved
from test_advantages import ENVS, STEPS, random_rollout, seeds
from test_networks import assert_close, network, textbook_normalised
from test_ppo import ImageSeen, NestedSeen

from rlexec_jax.agents.pqn import PQN
from rlexec_jax.agents.replay import Replay
from rlexec_jax.agents.return_scale import ReturnScale
from rlexec_jax.agents.sac import SAC, Step
from rlexec_jax.core.spaces import Box, Discrete
from rlexec_jax.core.trees import Common
from rlexec_jax.networks import flags
from rlexec_jax.networks.distributions import SquashedGaussian
from rlexec_jax.networks.encoding import Moments
from rlexec_jax.networks.layer_norm import Norm
from rlexec_jax.networks.mlp import perceptron

SMALL = {"observation_space": Box(-9, 9, ()), "hidden": (6,), "normalize_observations": False}
SCALE = 2.0


def random_weights(agent, seed):
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(agent.init, jax.random.key(0)).weights
    weights = jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.4, leaf.shape)), shapes)
    return weights._replace(return_scale=ReturnScale(Moments(1.0, 0.0, SCALE**2)))


def by_hand(params, inputs):
    hidden = np.atleast_1d(inputs).astype(float) @ params["kernel_0"] + params["bias_0"]
    if "scale_0" in params:
        hidden = (hidden - hidden.mean()) / np.sqrt(hidden.var() + 1e-6)
        hidden = hidden * params["scale_0"] + params["offset_0"]
    return np.maximum(hidden, 0) @ params["kernel_1"] + params["bias_1"]


@jax.jit
def q_lambda_targets(agent, weights, rollout):
    def act(observation):
        return agent.compute_action(weights, observation, {}, jnp.zeros(2), False)[1]

    extras = jax.vmap(jax.vmap(act))(rollout.observation)
    return agent.samples(weights, rollout._replace(extras=extras)).target


@given(seeds, st.floats(0, 1), st.floats(0, 1))
@settings(max_examples=25)
def test_q_lambda_targets_follow_their_recursion(seed, gamma, q_lambda):
    agent = PQN(action_space=Discrete(3), gamma=gamma, q_lambda=q_lambda, **SMALL)
    weights, rollout = random_weights(agent, seed), random_rollout(seed)
    expected = np.zeros((STEPS, ENVS))
    for time in reversed(range(STEPS)):
        for env in range(ENVS):
            at, later = (time, env), (time + 1, env)
            future = by_hand(weights.params["values"], rollout.next_observation[at]).max()
            if rollout.terminated[at]:
                future = 0
            elif time + 1 < STEPS and not rollout.truncated[at] and rollout.valid[later]:
                future = (1 - q_lambda) * future + q_lambda * expected[later]
            expected[at] = rollout.reward[at] / SCALE + gamma * future
    found = q_lambda_targets(agent, weights, rollout)
    np.testing.assert_allclose(found[rollout.valid], expected[rollout.valid], atol=5e-5)


def squashed_by_hand(params, observation, normal):
    mean, log_std = np.split(by_hand(params["actor"], observation), 2)
    gaussian = stats.norm(mean, np.exp(np.clip(log_std, -10, 2)))
    raw = mean + gaussian.std() * normal
    return np.tanh(raw), (gaussian.logpdf(raw) + 2 * np.log(np.cosh(raw))).sum()


def least_value(critics, observation, action):
    return min(by_hand(critic, np.append(observation, action))[0] for critic in critics.values())


def random_steps(seed, size=12):
    rng = np.random.default_rng(seed)
    seen, reward, after = np.float32(rng.normal(size=(3, size)))
    action, noise = np.float32(rng.uniform(-1, 1, (2, size, 2)))
    return Step(seen, action, reward, after, rng.random(size) < 0.3, rng.random(size) < 0.8), noise


@given(seeds, st.floats(0, 1))
@settings(max_examples=15)
def test_soft_targets_follow_their_definition(seed, gamma):
    agent = SAC(action_space=Box(0, 5, (2,)), gamma=gamma, **SMALL)
    weights, lagging = (
        random_weights(agent, seed),
        random_weights(agent, seed + 1).params["critics"],
    )
    steps, noise = random_steps(seed)
    expected = steps.reward / SCALE
    for row in np.flatnonzero(~steps.terminated):
        after = steps.next_observation[row]
        action, log_probability = squashed_by_hand(weights.params, after, noise[row])
        bonus = -np.exp(weights.params["log_temperature"]) * log_probability
        expected[row] += gamma * (least_value(lagging, after, action) + bonus)
    found = jax.jit(SAC.targets)(agent, weights, lagging, steps, noise)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=5e-5)


def test_each_part_of_sac_descends_its_own_loss():
    """The gradient along a random direction, against differences of the three losses."""
    agent = SAC(action_space=Box(0, 5, (2,)), **SMALL)
    weights, (steps, noise) = random_weights(agent, 0), random_steps(0)
    params, targets = weights.params, steps.reward

    def losses(params, row):
        seen, critics = steps.observation[row], params["critics"]
        action, log_probability = squashed_by_hand(params, seen, noise[row])
        values = [by_hand(one, np.append(seen, steps.sample[row]))[0] for one in critics.values()]
        temperature = np.exp(params["log_temperature"])
        return {
            "actor": temperature * log_probability - least_value(critics, seen, action),
            "critics": sum(0.5 * (value - targets[row]) ** 2 for value in values),
            "log_temperature": -params["log_temperature"] * (log_probability - 2),
        }

    def total(part, direction, step):
        moved = jax.tree.map(lambda x, d: x + step * np.float64(d), params[part], direction)
        return sum(losses(params | {part: moved}, row)[part] for row in np.flatnonzero(steps.valid))

    gradient = jax.jit(
        jax.grad(lambda p: agent.loss(weights._replace(params=p), steps, targets, noise)[0])
    )(params)
    for part, direction in random_weights(agent, 1).params.items():
        slope = (total(part, direction, 1e-6) - total(part, direction, -1e-6)) / 2e-6
        found = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient[part], direction)))
        assert found == pytest.approx(slope, rel=1e-3), part


def test_a_saturated_action_has_a_finite_log_probability():
    action, found = SquashedGaussian(jnp.array([30.0, -30.0]), jnp.zeros(2)).sample(jnp.zeros(2))
    assert action.tolist() == [1, -1]
    assert found == pytest.approx(2 * (stats.norm.logpdf(0) + 2 * np.log(np.cosh(30))), rel=1e-5)


def test_replay_draws_evenly_from_the_newest_steps_of_the_real_environments():
    replay = Replay.empty(jnp.int32(0), 4, 6)
    steps = 1 + np.arange(40).reshape(10, 4)
    sample = jax.jit(lambda replay: replay.sample(jax.random.key(0), (20, 500), 3))
    for end in range(2, 11, 2):
        replay = jax.jit(Replay.including)(replay, steps[end - 2 : end])
        drawn, counts = np.unique(sample(replay), return_counts=True)
        np.testing.assert_array_equal(drawn, steps[max(0, end - 6) : end, :3].ravel())
        assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("route", ["rows", "columns", "flags"])
def test_layer_normalisation_has_the_textbooks_values_and_gradients(route):
    rng = np.random.default_rng(0)
    layers, cotangent = network(rng, 150, 16, 8, 3), np.float32(rng.normal(size=(21, 3)))
    norms = [Norm(*np.float32(rng.normal(size=(2, size)))) for size in (16, 8)]
    places = np.int16([rng.permutation(150)[:4] for _ in range(21)])
    rows = np.eye(150, dtype=np.float32)[places].sum(1)

    def ours(layers, norms):
        if route == "flags":
            seen = flags.Flags(jnp.array(places), Common(jnp.zeros(150)), 150)
            return perceptron(layers, seen, "tanh", "columns", norms)
        return perceptron(layers, rows, "tanh", route, norms)

    def with_gradients(function):
        values, pull_back = jax.vjp(function, layers, norms)
        return values, pull_back(cotangent)

    with jax.default_matmul_precision("highest"):
        expected = jax.jit(lambda: with_gradients(lambda *x: textbook_normalised(*x, rows)))()
        assert_close(jax.jit(lambda: with_gradients(ours))(), expected)


def test_trials_under_a_vmap_share_the_branch_and_loops_of_flags():
    rng = np.random.default_rng(0)
    kernel = np.float32(rng.normal(size=(150, 4)))
    grids = np.float32(rng.random((2, 3, 7, 150)) < np.reshape([0.005, 0.04], (2, 1, 1, 1)))

    def product(seen):
        if isinstance(seen, flags.Flags):
            return flags.product(kernel, seen)
        return jnp.full((21, 4), jnp.nan)

    trials = jax.vmap(lambda x: flags.use_if_sparse(product, x, lambda n: n, "t"), axis_name="t")
    assert "stablehlo.case" in jax.jit(trials).lower(grids).as_text()
    assert_close(jax.jit(trials)(grids), grids.reshape(2, 21, 150) @ kernel)


def with_a_dial(env):
    class Dialled(env):
        actions = spaces.Dict({"dial": spaces.Box(2.0, 4.0, ()), "idle": spaces.Box(0, 1, (2, 2))})

        def pay(self, state, action):
            return 1 - abs(action["dial"] - 2.5 - (state.position >= 0.5))

    return Dialled


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sac", "pqn"])
@pytest.mark.parametrize(("env", "conv"), [(ImageSeen, [[4, 3, 1]]), (NestedSeen, [])])
def test_they_learn_from_images_and_nested_observations(kind, env, conv):
    agent = {"kind": kind, "hidden": [32], "conv": conv, "learning_rate": 0.01, "num_steps": 8}
    env = with_a_dial(env) if kind == "sac" else env
    table = config(env, 16_384, 16, agent, params={"terminates_after": 1}, devices=1)
    run(table)
    assert 0.9 < run(table, "eval").mean_return <= 1
    if kind == "sac" and conv:
        assert saved()["state/agent/memory/replay/steps/rows/observation"].dtype == np.uint8
