import math

import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import config, json_lines, run
from toys import Probe, Scripted

from rlexec_jax.core.quality import initial_quality, satisfaction_quality

any_float = st.floats(width=32, allow_subnormal=False)


@given(given_quality=st.none() | any_float, reward=any_float)
def test_satisfaction_is_the_clamped_value_or_else_the_sigmoid(given_quality, reward):
    info = {} if given_quality is None else {"satisfaction_quality": given_quality}
    stated = given_quality is not None and not math.isnan(given_quality)
    clamped = min(max(given_quality, 0), 1) if stated else 0
    sigmoid = 0 if math.isnan(reward) else (1 + math.tanh(reward / 2)) / 2
    found = satisfaction_quality(info, jnp.float32(reward))
    assert found == pytest.approx(clamped if stated else sigmoid, abs=1e-6)
    assert initial_quality(info) == clamped


class Listed(Probe):
    def step_env(self, key, state, action, params):
        *rest, _ = super().step_env(key, state, action, params)
        return *rest, {
            "satisfaction_quality": jnp.array([0.2, 0.25, 0.25, 0.8, 1, 0.5])[state.time]
        }


class Still(Scripted):
    def compute_action(self, weights, observation, info, key, greedy):
        return 0, None


def test_step_quality_is_the_change_and_nothing_carries_over():
    settings = config(Listed, 12, 1, {"kind": Still}, params={"max_steps_in_episode": 6})
    run(settings, trace="trace.jsonl")
    changes = [line["step_quality"] for line in json_lines("trace.jsonl")]
    assert changes == pytest.approx([0.2, 0.05, 0, 0.55, 0.2, -0.5] * 2, abs=1e-6)


def test_a_quality_of_one_is_no_success():
    settings = config(
        Listed, agent={"kind": Still}, params={"max_steps_in_episode": 6}, maximum_inference_steps=6
    )
    result = run(settings, "infer")
    assert (result.finish, result.exit_status, result.satisfaction_quality) == ("limit", 3, 1)
