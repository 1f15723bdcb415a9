"""Checkpoints: going on with a run, starting from weights, and what is kept."""

import json
import shutil
import tarfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    Notices,
    StopsAt,
    assert_same_bits,
    checkpoint_paths,
    config,
    files,
    json_lines,
    run,
    saved,
    small_ppo,
)
from toys import Probe, Walk

from rlexec_jax import Agent, BadInput
from rlexec_jax.store.saver import Saver

AGENT = small_ppo(learning_rate_schedule="linear")


def walking(model="m", steps=2000, **executor):
    return config(Walk, steps, 16, AGENT, model, **executor)


def history(model="m"):
    return json.loads(Path("models", model, "runs.json").read_text())


def test_a_stopped_run_goes_on_bit_for_bit(one_update_per_chunk):
    whole = run(walking("whole"), trace="whole.jsonl")
    for steps in (256, 1024):
        stopped = StopsAt(walking(), steps, trace="parts.jsonl").run()
        assert (stopped.finish, stopped.exit_status, stopped.steps) == ("stopped", 0, steps)
    told = Notices()
    rest = run(walking(), display=told, trace="parts.jsonl")
    assert told == ["Continuing run 1 from step 1,024."]
    assert_same_bits(saved(), saved("whole"))
    assert (rest.steps, rest.episodes) == (whole.steps, whole.episodes)
    assert json_lines("parts.jsonl") == json_lines("whole.jsonl")
    assert [entry["finish"] for entry in history()] == ["limit"]


def test_the_limit_of_a_stopped_run_may_change(one_update_per_chunk):
    StopsAt(walking(), 256).run()
    assert run(walking(steps=512)).steps == 512
    assert len(history()) == 1


def test_other_settings_start_a_new_run_from_the_weights_and_say_why(one_update_per_chunk):
    StopsAt(walking(), 256).run()
    before, told = saved(), Notices()
    result = run(walking(), overrides={"agent.learning_rate": 0}, display=told)
    assert (result.details["run"], result.steps) == (2, 2000)
    assert "new run (2)" in told[0]
    assert "agent.learning_rate was 0.001 and is now 0.0" in told[0]
    name = "weights/params/actor/kernel_0"
    np.testing.assert_array_equal(saved()[name], before[name])


def test_fresh_moves_the_old_state_aside():
    run(walking())
    first = saved()
    run(walking(), overrides={"agent.hidden": [4]}, fresh=True)
    assert [entry["run"] for entry in history()] == [1]
    (aside,) = Path("models/m/previous").iterdir()
    assert_same_bits(saved(f"m/previous/{aside.name}"), first)


@pytest.mark.parametrize("mode", ["train", "infer", "eval"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"agent.hidden": [4]}, r"agent.hidden is \[4\] here but \[8\]"),
        ({"agent.activation": "relu"}, "agent.activation is relu here but tanh"),
        ({"env.id": "CartPole-v1"}, "env.id is CartPole-v1 here but toys.py:Walk"),
    ],
)
def test_weights_that_do_not_fit_are_refused(mode, change, words):
    run(walking(steps=128))
    before = files()
    with pytest.raises(BadInput, match=words):
        run(walking(), mode, overrides=change)
    assert files() == before


def test_the_last_few_and_each_runs_final_weights_are_kept(saves_at_once):
    run(walking(checkpoint_every_episodes=1))
    first = run(walking(), "eval").mean_return
    assert len(checkpoint_paths()) == 3
    run(walking(checkpoint_every_episodes=1), overrides={"agent.learning_rate": 0.05})
    assert [path.name.split("-")[2] for path in checkpoint_paths()] == ["2", "2", "2", "1"]
    assert run(walking(), "eval", weights=1).mean_return == first
    assert run(walking(), "eval").mean_return != first
    assert not any(b"pickle" in content for content in files().values())


class Collapsing(Agent):
    """Answers rightly after 5 to 9 updates only."""

    @property
    def steps_per_update(self):
        return 8

    def init(self, key):
        return jnp.int32(0)

    def compute_action(self, updates, observation, info, key, greedy):
        return (observation[0] >= 0.5) == ((updates >= 5) & (updates < 10)), None

    def learn(self, updates, rollout, key, progress):
        return updates + 1


def test_the_best_weights_survive_a_late_collapse():
    settings = config(Probe, 16 * 8 * 30, 16, {"kind": Collapsing})
    for _ in range(2):
        run(settings)
        assert run(settings, "eval").mean_return == 0
        assert run(settings, "eval", weights="best").mean_return == 1


def test_a_damaged_checkpoint_gives_way_to_the_one_before(saves_at_once):
    run(walking("whole"))
    StopsAt(walking(checkpoint_every_episodes=1), 512).run()
    newest, older, _ = checkpoint_paths()
    for path in files(newest):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    told = Notices()
    run(walking(), display=told)
    assert told[0] == f"Checkpoint {newest.name} is damaged; using {older.name} instead."
    assert_same_bits(saved(), saved("whole"))


def test_a_model_with_no_readable_checkpoint_is_refused():
    run(walking(steps=128))
    shutil.rmtree(checkpoint_paths()[0] / "weights")
    with pytest.raises(BadInput, match=r"no checkpoint .* can be read"):
        run(walking())


@pytest.mark.parametrize(
    ("place", "version"), [("metadata.json", 2), ("models/*2-run-2-*/label/metadata", 3)]
)
def test_a_newer_format_is_refused_and_left_alone(place, version):
    for _ in range(2):
        run(walking(steps=128))
    (path,) = Path("models/m").glob(place)
    path.write_text(json.dumps({"format_version": version}))
    before = files()
    for mode in ("train", "infer"):
        with pytest.raises(BadInput, match=rf"format version {version}.*Upgrade"):
            run(walking(), mode)
    assert files() == before


def test_a_folder_of_other_files_is_not_overwritten():
    Path("models/m").mkdir(parents=True)
    Path("models/m/config.json").write_text("mine")
    with pytest.raises(BadInput, match="is not a model"):
        run(walking())
    assert files() == {Path("models/m/config.json"): b"mine"}


def test_due_saves_merge_while_saving_would_take_too_much_of_the_run():
    now, written = [0.0], []
    saver = Saver(100, 0, clock=lambda: now[0])

    def save():
        written.append(now[0])
        now[0] += 1

    for visit in range(1, 1001):
        if saver.is_due(100 * visit):
            saver.start(100 * visit, save)
        saver.wait()
        now[0] += 1
    saver.close()
    assert 10 < len(written) <= 0.05 * now[0]


def test_a_model_of_format_1_opens_and_its_stopped_run_goes_on():
    """The archive and the figures are those of version 0.1.0, which then went on itself."""
    with tarfile.open(Path(__file__).with_name("data") / "model_format_1.tar.gz") as archive:
        archive.extractall("models", filter="data")
    settings = config("CartPole-v1", 2048, 16, small_ppo()) | {"eval": {"num_envs": 4}}
    assert run(settings, "eval").mean_return == 9.25
    rest = run(settings)
    assert (rest.details["run"], rest.steps, rest.episodes) == (1, 2048, 83)
    first_row = saved()["weights/params/actor/kernel_0"][0, :3]
    assert first_row == pytest.approx([-0.42535156, -0.06039455, -0.2694094], abs=1e-4)
