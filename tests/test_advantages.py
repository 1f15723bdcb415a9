import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlexec_jax import Transition
from rlexec_jax.agents import advantages
from rlexec_jax.agents.minibatches import minibatch_rows
from rlexec_jax.agents.return_scale import discounted_returns
from rlexec_jax.networks.encoding import Moments

STEPS, ENVS = 12, 5
seeds = st.integers(0, 2**32 - 1)


def random_rollout(seed):
    """An observation is its own value, so a wrong bootstrap shows."""
    rng = np.random.default_rng(seed)
    observation, after, reward = rng.normal(size=(3, STEPS, ENVS)).astype(np.float32)
    terminated, truncated, failed = rng.random((3, STEPS, ENVS)) < [[[0.15]], [[0.25]], [[0.05]]]
    terminated |= failed
    going_on = ~(terminated | truncated)[:-1]
    after[:-1][going_on] = observation[1:][going_on]
    return Transition(observation, None, reward, after, terminated, truncated, ~failed, None)


@jax.jit
def on_the_device(rollout, gamma, gae_lambda):
    values = rollout.observation
    following = advantages.next_values(lambda observation: observation, values, rollout)
    ended = rollout.terminated | rollout.truncated
    return advantages.generalised_advantages(
        rollout.reward, values, following, ended, rollout.valid, gamma, gae_lambda
    )


@given(seeds, st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_the_sum_that_defines_them(seed, gamma, gae_lambda):
    rollout = random_rollout(seed)
    expected = np.zeros((STEPS, ENVS))
    for start, env in np.ndindex(STEPS, ENVS):
        for time in range(start, STEPS):
            at = time, env
            if not rollout.valid[at]:
                break
            future = 0 if rollout.terminated[at] else rollout.next_observation[at]
            error = rollout.reward[at] + gamma * future - rollout.observation[at]
            expected[start, env] += (gamma * gae_lambda) ** (time - start) * error
            if rollout.terminated[at] or rollout.truncated[at]:
                break
    np.testing.assert_allclose(on_the_device(rollout, gamma, gae_lambda), expected, atol=2e-5)


@given(seeds)
@settings(max_examples=20)
def test_discounted_returns_restart_with_each_episode(seed):
    rollout = random_rollout(seed)
    carried, found = jax.jit(discounted_returns)(jnp.ones(ENVS), rollout, 0.9)
    for env in range(ENVS):
        total = 1.0
        for time in range(STEPS):
            total = 0.9 * total + rollout.reward[time, env]
            assert found[time, env] == pytest.approx(total, abs=1e-5)
            if rollout.terminated[time, env] or rollout.truncated[time, env]:
                total = 0.0
        assert carried[env] == pytest.approx(total, abs=1e-5)


@given(seeds, st.sampled_from([0.0, 1e4]))
@settings(max_examples=20)
def test_running_moments_are_those_of_all_valid_values(seed, offset):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(4, 50, 3)) + offset).astype(np.float32)
    valid = rng.random((4, 50)) < 0.8
    valid[1] = False
    moments = Moments.of_nothing((3,))
    for part, mask in zip(np.where(valid[..., None], values, np.nan), valid, strict=True):
        moments = moments.including(part, mask, lambda total: total)
    np.testing.assert_allclose(moments.mean, values[valid].mean(0, float), rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(moments.variance, values[valid].var(0, float), rtol=5e-3)


@pytest.mark.parametrize(("shape", "minibatches"), [((8, 4), 4), ((6, 10), 4), ((1, 9), 3)])
def test_each_epoch_visits_every_step_once(shape, minibatches):
    epochs = minibatch_rows(jax.random.key(0), shape, 3, minibatches).reshape(3, -1)
    np.testing.assert_array_equal(np.sort(epochs), [np.arange(shape[0] * shape[1])] * 3)
    assert len({tuple(epoch.tolist()) for epoch in epochs}) == 3
