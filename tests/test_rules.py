"""The quality, limit, episode and checkpoint rules, against a plain loop of the same run."""

from statistics import fmean

import numpy as np
import pytest
from plain_loop import walk
from support import checkpoint_paths, config, json_lines, run, saved
from toys import Recorder, Walk

from rlexec_jax import BadInput

ENVS, ROLLOUT, PIT = 8, 4, 5


def recorded(limit, pit=PIT, **executor):
    """Train, and replay the run in plain Python. Only the random starts come from the device."""
    settings = config(Walk, limit, ENVS, {"kind": Recorder}, params={"pit": pit}, **executor)
    result = run(settings, trace="trace.jsonl")
    state = saved()
    log = state["weights/log/rows"][:, : int(state["weights/seen"])]
    plain = [
        walk([int(row[0]) for row in rows if row[1] == 0], limit // ENVS, pit=pit) for rows in log
    ]
    return result, state, log, plain


def test_the_agent_experiences_what_the_plain_loop_does():
    _, _, log, plain = recorded(60 * ENVS)
    endings = {(s.terminated, s.truncated, s.failed) for steps in plain for s in steps}
    assert {(True, False, True), (True, False, False), (False, True, False)} <= endings
    for rows, steps in zip(log, plain, strict=True):
        for row, step in zip(rows, steps, strict=True):
            after, reward = ((0, 0), 0) if step.failed else (step.next_observation, step.reward)
            flags = [step.terminated, step.truncated, not step.failed]
            assert row.tolist() == [*step.observation, *after, step.action, reward, *flags]


def test_both_flags_can_be_true_at_once():
    _, _, log, plain = recorded(60 * ENVS, pit=-1)
    expected = [[step.terminated and step.truncated for step in steps] for steps in plain]
    assert np.any(expected)
    np.testing.assert_array_equal(log[..., 6] * log[..., 7], expected)


@pytest.mark.parametrize("pit", [PIT, -1])
def test_the_trace_is_the_plain_loop_of_environment_0(pit):
    *_, plain = recorded(60 * ENVS, pit)
    lines = json_lines("trace.jsonl")
    for number, (line, step) in enumerate(zip(lines, plain[0], strict=True), 1):
        assert line == {
            "step": number,
            "episode": step.episode,
            "reward": None if step.failed else step.reward,
            "satisfaction_quality": pytest.approx(step.satisfaction_quality, abs=1e-6),
            "step_quality": pytest.approx(step.step_quality, abs=1e-6),
            "terminated": step.terminated,
            "truncated": step.truncated,
        }


def test_every_report_is_the_plain_loop_at_that_step(one_update_per_chunk):
    result, _, _, plain = recorded(60 * ENVS)
    lines = json_lines("models/m/metrics.jsonl")
    assert len(lines) > 5
    for report in [*lines, result.as_dict()]:
        so_far = [steps[: report["steps"] // ENVS] for steps in plain]
        assert report["episodes"] == sum(step.ended for steps in so_far for step in steps)
        assert report["failed_evaluations"] == sum(s.failed for steps in so_far for s in steps)
        for name in ("satisfaction_quality", "step_quality"):
            last = fmean(getattr(steps[-1], name) for steps in so_far)
            assert report[name] == pytest.approx(last, abs=1e-6)
        # 13 from each of 8 environments are the last 100 or more.
        recent = [
            total
            for steps in so_far
            for total in [s.episode_return for s in steps if s.ended and not s.failed][-13:]
        ]
        assert report["mean_return"] == (pytest.approx(fmean(recent)) if recent else None)


@pytest.mark.parametrize("limit", [8, 15, 31, 32, 33, 40, 203])
def test_the_limit_holds_within_a_rollout_and_a_partial_one_teaches_nothing(limit):
    result, state, _, plain = recorded(limit)
    steps, updates = limit // ENVS, limit // (ENVS * ROLLOUT)
    assert (result.finish, result.exit_status, result.steps) == ("limit", 0, steps * ENVS)
    assert (state["weights/seen"], state["weights/updates"]) == (steps, updates)
    assert result.episodes == sum(step.ended for steps in plain for step in steps)
    learned = [s.reward for steps in plain for s in steps[: updates * ROLLOUT] if not s.failed]
    assert state["weights/learned_reward"] == pytest.approx(sum(learned))
    np.testing.assert_allclose(
        state["weights/progress"][:updates], np.arange(updates) * ROLLOUT / steps, rtol=1e-6
    )


def test_a_limit_under_one_step_of_the_batch_is_refused():
    with pytest.raises(BadInput, match=r"maximum_training_steps = 7.*num_envs = 8"):
        recorded(7)


def test_a_checkpoint_falls_due_at_each_multiple_and_at_the_finish(saves_at_once):
    *_, plain = recorded(62 * ENVS, checkpoint_every_episodes=25, keep_checkpoints=100)
    expected, multiples = [], 0
    for visit in range(ROLLOUT, 62, ROLLOUT):
        episodes = sum(step.ended for steps in plain for step in steps[:visit])
        if episodes // 25 > multiples:
            expected.append(visit * ENVS)
            multiples = episodes // 25
    assert 3 <= len(expected) < 62 // ROLLOUT
    written = [int(path.name.split("-")[-1]) for path in reversed(checkpoint_paths())]
    assert written == [*expected, 62 * ENVS]


def test_by_default_the_cadence_is_100_episodes(saves_at_once):
    result, *_ = recorded(64 * ENVS)
    assert 100 < result.episodes < 200
    assert len(checkpoint_paths()) == 2


def test_episodes_and_environments_draw_their_own_starts():
    _, _, log, _ = recorded(60 * ENVS)
    starts = [tuple(rows[rows[:, 1] == 0, 0][:8]) for rows in log]
    assert len(set(starts)) == ENVS
    assert all(len(set(own)) > 1 for own in starts)
