"""PPO on probes: tasks so small that the right policy and values are known."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from support import config, json_lines, run, saved, small_ppo
from toys import Probe

from rlexec_jax import PPO, RLExecutor

QUICK = small_ppo(hidden=[32], num_epochs=4, learning_rate=0.01, entropy_coefficient=0)


class Reporting(PPO):
    def metrics(self, state):
        return {"value": self.value(state.weights, jnp.zeros(1))}


class AlwaysOne(Probe):
    def view(self, state):
        return jnp.zeros(1)

    def pay(self, state, action):
        return 1.0


@pytest.mark.parametrize(
    ("params", "value"),
    [
        ({"max_steps_in_episode": 3}, 1 / (1 - 0.8)),
        ({"max_steps_in_episode": 3, "terminates_after": 1}, 1),
        ({"max_steps_in_episode": 1, "terminates_after": 1}, 1),
    ],
    ids=["truncated", "terminated", "both"],
)
def test_a_time_limit_is_no_termination(params, value):
    agent = QUICK | {"kind": Reporting, "gamma": 0.8, "learning_rate_schedule": "linear"}
    run(config(AlwaysOne, 40_000, 8, agent, params=params))
    assert json_lines("models/m/metrics.jsonl")[-1]["value"] == pytest.approx(value, rel=0.02)


class IntegerSeen(Probe):
    seen = spaces.Discrete(4)

    def view(self, state):
        return jnp.int32(state.position * 4)

    def pay(self, state, action):
        return jnp.int32(super().pay(state, action))


class ImageSeen(Probe):
    seen = spaces.Box(0, 255, (4, 4, 1), jnp.uint8)

    def view(self, state):
        return jnp.zeros((4, 4, 1), jnp.uint8).at[jnp.int32(state.position * 4)].set(255)


class NestedSeen(Probe):
    seen = spaces.Dict(
        {
            "noise": spaces.Box(0, 1, (2,)),
            "inner": spaces.Tuple([spaces.Discrete(2), spaces.Dict({"far": spaces.Box(0, 1, ())})]),
        }
    )

    def view(self, state):
        return {"noise": jnp.ones(2), "inner": (1, {"far": 1e6 + 1e3 * state.position})}


class OtherDtypeAndColumnReward(Probe):
    def view(self, state):
        return (state.position >= 0.5)[None]

    def pay(self, state, action):
        return super().pay(state, action)[None]


class MixedActions(Probe):
    actions = spaces.Dict({"half": spaces.Discrete(2), "dial": spaces.Box(2.0, 4.0, ())})

    def pay(self, state, action):
        return super().pay(state, action["half"]) - jnp.square(action["dial"] - 3.5)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (IntegerSeen, {}),
        (ImageSeen, {}),
        (ImageSeen, {"conv": [[4, 3, 1]], "activation": "relu"}),
        (NestedSeen, {}),
        (OtherDtypeAndColumnReward, {"normalize_observations": False, "normalize_rewards": False}),
        (MixedActions, {}),
    ],
)
def test_it_learns_with_every_kind_of_space(env, agent):
    settings = config(env, 16_384, 32, QUICK | agent, params={"terminates_after": 1}, devices=1)
    run(settings)
    assert 0.93 < run(settings, "eval").mean_return <= 1


class Lopsided(Probe):
    """An action outside the bounds counts as a failed evaluation."""

    low, high = np.float32([-1, 10, 0]), np.float32([0, 50, 1e-3])
    actions = spaces.Box(low, high, (3,))

    def pay(self, state, action):
        share = (action - self.low) / (self.high - self.low)
        inside = ((action >= self.low) & (action <= self.high)).all()
        return jnp.where(inside, -jnp.square(share - jnp.array([0.2, 0.9, 1.0])).sum(), jnp.nan)


def test_actions_keep_to_bounds_that_differ_by_dimension():
    settings = config(Lopsided, 16_384, 32, QUICK, params={"terminates_after": 1}, devices=1)
    assert run(settings).failed_evaluations == 0
    assert run(settings, "eval").mean_return > -0.01


class SometimesBroken(Probe):
    def view(self, state):
        broken = (state.position < 0.05) | ((state.position > 0.95) & (state.time > 0))
        return jnp.where(broken, jnp.nan, state.position)[None]

    def pay(self, state, action):
        return jnp.where(abs(state.position - 0.5) < 0.05, jnp.inf, super().pay(state, action))


def test_an_environment_that_gives_nan_is_counted_and_reaches_nothing():
    settings = config(SometimesBroken, 16_384, 32, QUICK, params={"terminates_after": 1})
    result = run(settings)
    assert result.failed_evaluations / result.steps == pytest.approx(0.2, abs=0.015)
    assert 0.95 < result.mean_return <= 1
    weights = {name: array for name, array in saved().items() if name.startswith("weights")}
    assert all(np.isfinite(array).all() for array in weights.values())
    assert weights["weights/normaliser/0/mean"] == pytest.approx(0.5, abs=0.02)


def test_diverged_weights_end_the_run_and_replace_no_checkpoint():
    settings = config(Probe, 256, agent=small_ppo())
    run(settings)
    before = saved()
    overrides = {"agent.learning_rate": 1e38}
    result = RLExecutor(settings, overrides=overrides, display=False).run()
    assert (result.finish, result.exit_status) == ("error", 1)
    assert "no longer finite" in result.message
    np.testing.assert_equal(saved(), before)
    assert '"finish": "error"' in Path("models/m/runs.json").read_text()


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [("linear", lambda x: 1 - x), ("cosine", lambda x: (1 + np.cos(np.pi * x)) / 2)],
)
def test_schedules_run_over_the_limit(schedule, factor, one_update_per_chunk):
    run(config(Probe, 640, agent=small_ppo(learning_rate=0.5, learning_rate_schedule=schedule)))
    lines = json_lines("models/m/metrics.jsonl")
    assert len(lines) > 5
    for line in lines:
        at_the_rollouts_start = (line["steps"] - 32) / 640
        assert line["learning_rate"] == pytest.approx(0.5 * factor(at_the_rollouts_start), abs=1e-6)


@pytest.mark.parametrize("width", [1, 2, 8, 9])
def test_a_choice_among_few_or_many_agrees_with_scipy(width):
    from scipy import special, stats

    from rlexec_jax.networks.distributions import Categorical

    rng = np.random.default_rng(width)
    # Whole numbers tie, and the offset would overflow an exponential.
    logits = np.float32(rng.integers(-3, 3, (40, width)) + 500)
    chances, chosen = special.softmax(logits, axis=1), rng.integers(0, width, 40)
    np.testing.assert_array_equal(Categorical(logits).mode(), logits.argmax(axis=1))
    entropy = stats.entropy(chances, axis=1)
    np.testing.assert_allclose(Categorical(logits).entropy(), entropy, atol=1e-5)
    slope = jax.grad(lambda logits: Categorical(logits).log_probability(chosen).sum())(logits)
    np.testing.assert_allclose(slope, np.eye(width)[chosen] - chances, atol=1e-6)
    slope = jax.grad(lambda logits: Categorical(logits).entropy().sum())(logits)
    nudges = 1e-4 * np.eye(width)[:, None]
    above, below = (
        stats.entropy(special.softmax(logits + n, -1), axis=-1) for n in (nudges, -nudges)
    )
    np.testing.assert_allclose(slope, (above - below).T / 2e-4, atol=1e-5)


def test_distributions_agree_with_scipy():
    from scipy import special, stats

    from rlexec_jax.networks.distributions import Categorical, Gaussian

    logits, mean, log_std = np.float32([0.3, -1, 2]), np.float32([1, -2]), np.float32([0.1, -1])
    chances, normal = special.softmax(logits), stats.norm(mean, np.exp(log_std))
    categorical, gaussian = Categorical(logits), Gaussian(mean, log_std)
    assert categorical.log_probability(jnp.int32(1)) == pytest.approx(np.log(chances[1]), 1e-5)
    assert categorical.entropy() == pytest.approx(stats.entropy(chances), 1e-5)
    assert gaussian.log_probability(jnp.zeros(2)) == pytest.approx(normal.logpdf(0).sum(), 1e-5)
    assert gaussian.entropy() == pytest.approx(normal.entropy().sum(), 1e-5)
    drawn = categorical.sample(jax.random.gumbel(jax.random.key(0), (20_000, 3)))
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, chances, atol=0.01)
