"""Sweeps: trials against lone runs, stops, halving, ranking and refusals."""

import csv
import gc
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import Notices, config, json_lines, ppo_then_slow, run, saved, small_ppo
from toys import Probe, Walk

from rlexec_jax import Agent, BadInput, SweepExecutor, sweep, trial_config
from rlexec_jax.config.loading import load_config, parse_overrides
from rlexec_jax.executors.sweep import ranking, rounds, wave_run, waves
from rlexec_jax.executors.sweep.settings import settings_of
from rlexec_jax.store.sweeps import Trial

BRIEF_EVAL = {"num_envs": 4, "episodes": 1}


def swept(settings, *given, **options):
    result = sweep(settings, *given, **{"display": False} | options)
    if result.error:
        raise result.error
    return result.details


class Dial(Agent):
    """Turns toward `goal`, which `Scored` pays for: a score is known from the steps taken."""

    goal: float = 0.0
    learning_rate: float = 0.25

    def init(self, key):
        return jnp.float32(0)

    def compute_action(self, weights, observation, info, key, greedy):
        return weights, None

    def learn(self, state, rollout, key, progress):
        return state + self.learning_rate * (self.goal - state)


class Scored(Probe):
    from gymnax.environments.spaces import Box

    actions = Box(-100, 100, ())

    def pay(self, state, action):
        return action


def dials(goals, model="m", updates=9, **table):
    settings = config(Scored, 4 * updates, agent={"kind": Dial}, model=model)
    return settings | {"eval": BRIEF_EVAL, "sweep": {"grid": {"agent.goal": goals}} | table}


def dial_score(goal, updates):
    return pytest.approx(goal * (1 - 0.75**updates), rel=1e-5)


AGENTS = {
    "ppo": ("CartPole-v1", small_ppo()),
    "sac": (
        "Pendulum-v1",
        {"kind": "sac", "hidden": [8], "batch_size": 8, "buffer_size": 256, "warmup_steps": 16},
    ),
    "pqn": ("CartPole-v1", small_ppo(kind="pqn")),
}


@pytest.mark.parametrize("kind", ppo_then_slow(AGENTS))
def test_a_trial_is_the_same_run_as_alone_and_a_diverged_one_harms_none(kind):
    task, agent = AGENTS[kind]
    settings = config(task, 96, agent=agent) | {"eval": BRIEF_EVAL}
    rates = [{"agent.learning_rate": rate} for rate in (1e-3, 3e38)]
    chosen = {"agent.learning_rate": 1e-2, "env.params.max_steps_in_episode": 7}
    details = swept(settings | {"sweep": {"seeds": 2}}, [*rates, chosen])
    trials = details["trials"]
    assert [trial["finish"] for trial in trials] == ["limit"] * 2 + ["error"] * 2 + ["limit"] * 2
    assert [trial["seed"] for trial in trials] == [0, 1] * 3
    assert (trials[2]["score"], details["settings"][-1]["score"]) == (None, None)
    with pytest.raises(BadInput, match="no longer finite"):
        trial_config(settings, 2)

    alone = run(settings, overrides=chosen | {"seed": 1, "model": "alone"})
    own = trial_config(settings, 5)
    for name, array in saved("m-trial-5").items():
        np.testing.assert_allclose(array, saved("alone")[name], rtol=1e-3, atol=2e-5, err_msg=name)
    assert trials[5]["episodes"] == alone.episodes
    if kind == "ppo":
        assert run(own, "eval").mean_return == pytest.approx(trials[5]["score"])
        assert run(own).details["run"] == 2


@pytest.mark.slow
def test_the_programs_for_a_cpu_and_a_gpu_give_the_same_trials(monkeypatch):
    """A GPU's draws its starts ahead. Episodes of one step use all of them, and the last rollout
    is cut short."""
    for platform in ("cpu", "gpu"):
        fields = {"platform": platform, "fused": False}
        monkeypatch.setattr(
            "rlexec_jax.executors.sweep.groups.device_fields", lambda _, f=fields: f
        )
        settings = config("CartPole-v1", 4 * 21, 4, small_ppo(), platform) | {"eval": BRIEF_EVAL}
        details = swept(settings, [{"env.params.max_steps_in_episode": n} for n in (1, 5)])
        assert [trial["episodes"] for trial in details["trials"]] == [4 * 21, 4 * 4]
        for trial in range(2):
            trial_config(settings, trial)
    for trial in range(2):
        on_a_gpu = saved(f"gpu-trial-{trial}")
        for name, array in saved(f"cpu-trial-{trial}").items():
            np.testing.assert_allclose(array, on_a_gpu[name], rtol=1e-3, atol=2e-5, err_msg=name)


def test_traced_values_share_a_program_and_static_ones_do_not(monkeypatch):
    built, build = [], waves.WavePrograms.__init__
    monkeypatch.setattr(
        waves.WavePrograms, "__init__", lambda *given: built.append(given[1]) or build(*given)
    )
    settings = dials([1.0, 3.0, 2.0], wave=4, seeds=2)
    settings["sweep"]["grid"] |= {"env": {"num_envs": [4, 2]}}
    details = swept(settings)
    assert [group.num_envs for group in built] == [4, 2]
    for trial in details["trials"]:
        goal, size = trial["overrides"].values()
        assert trial["score"] == dial_score(goal, 36 // size)
    assert details["best"]["overrides"] == {"agent.goal": 3.0, "env.num_envs": 2}
    assert {row["network"] for row in details["settings"]} == {"xla"}

    with Path(details["results_file"]).open(encoding="utf-8-sig") as file:
        scores = [float(row["score"]) for row in csv.DictReader(file)]
    assert scores == sorted(scores, reverse=True) == [row["score"] for row in details["settings"]]
    assert Path(details["plot_file"]).read_bytes().startswith(b"\x89PNG")
    named = {(line["trial"], line["seed"]) for line in json_lines("models/m/sweep/metrics.jsonl")}
    assert named == {(number, number % 2) for number in range(12)}


@pytest.mark.parametrize(("rate", "finish"), [(0.25, "limit"), (3e38, "error")])
def test_trials_that_end_no_episode_are_ranked_and_plotted(rate, finish):
    setting = {
        "agent.goal": 9.0,
        "agent.learning_rate": rate,
        "env.params.max_steps_in_episode": 20,
    }
    details = swept(dials([0.0]), [setting])
    assert [(trial["finish"], trial["episodes"]) for trial in details["trials"]] == [(finish, 0)]
    assert Path(details["plot_file"]).read_bytes().startswith(b"\x89PNG")
    if finish == "error":
        with pytest.raises(BadInput, match=r"1 failed \(trial 0: .*no longer finite"):
            trial_config(dials([0.0]))


def test_halving_drops_the_weak_and_the_rest_go_on_from_where_they_were():
    goals = [5.0, 1.0, 9.0, 3.0, 7.0, 2.0, 8.0, 4.0, 6.0]
    details = swept(dials(goals, halving=True, seeds=4))
    for trial in details["trials"]:
        goal = trial["overrides"]["agent.goal"]
        updates = 9 if goal == 9 else 3 if goal >= 7 else 1
        assert (trial["steps"], trial["dropped"]) == (4 * updates, goal != 9)
        assert trial["score"] == dial_score(goal, updates)
    assert [row["overrides"]["agent.goal"] for row in details["settings"]] == sorted(goals)[::-1]
    assert {path.suffix for path in Path("models/m/sweep/waves").iterdir()} == {".weights"}
    assert run(trial_config(dials(goals), 0), "eval").mean_return == dial_score(5, 1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory maps is Linux's")
def test_programs_do_not_pile_up_over_groups_or_runs(monkeypatch):
    monkeypatch.setattr("rlexec_jax.executors.compiling.MOST_MAPS", 0)
    monkeypatch.setattr(rounds, "GROUPS_KEPT", 1)
    alive, build = [], waves.WavePrograms.__init__
    programs = jax.devices()[0].client.live_executables
    monkeypatch.setattr(
        waves.WavePrograms,
        "__init__",
        lambda *given: alive.append(len(programs())) or build(*given),
    )
    settings = dials([1.0], halving=True, halving_rounds=2)
    settings["sweep"]["grid"] |= {"env": {"num_envs": [1, 2, 4]}}
    details = swept(settings)
    assert alive == [alive[0]] * 4
    assert details["best"]["score"] == dial_score(1, 36)

    alive.clear()
    for size in (3, 6):
        run(config(Scored, 36, size, {"kind": Dial}, f"of-{size}"))
        gc.collect()
        alive.append(len(programs()))
    assert alive[0] == alive[1]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("halving", [False, True])
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_an_interrupted_sweep_goes_on_and_repeats_no_finished_trial(
    how, halving, monkeypatch, one_update_per_chunk
):
    goals = [5.0, 1.0, 9.0, 3.0, 7.0, 2.0, 8.0, 4.0, 6.0]
    settings = dials(goals, wave=4, seeds=4, halving=halving)
    whole = swept(settings | {"model": "whole"})
    if halving:
        monkeypatch.setattr("rlexec_jax.executors.pacing.BYTES_IN_PLACE", 0)
    monkeypatch.setattr(wave_run, "SECONDS_BETWEEN_SAVES", 0.0)
    monkeypatch.setattr(wave_run, "SHARE_OF_RUN", float("inf"))
    report, taken = rounds.Rounds._report, []

    def interrupt_now_and_then(self, new_steps, means):
        report(self, new_steps, means)
        taken.append(new_steps)
        if len(taken) % 7 == 0:
            if how == "kill":
                taken[-1] = 0
                raise Killed
            executor.request_stop()

    monkeypatch.setattr(rounds.Rounds, "_report", interrupt_now_and_then)
    monkeypatch.setattr("rlexec_jax.executors.sweep.tables.write", lambda *_: {})
    finishes = []
    while finishes[-1:] != ["limit"]:
        executor = SweepExecutor(settings, display=False)
        try:
            finishes.append(executor.run().finish)
        except Killed:
            finishes.append("stopped")
    assert set(finishes[:-1]) == {"stopped"}
    assert executor.result.details["trials"] == whole["trials"]
    assert sum(taken) == sum(trial["steps"] for trial in whole["trials"])
    logged = [(line["trial"], line["steps"]) for line in json_lines("models/m/sweep/metrics.jsonl")]
    assert len(logged) == len(set(logged))


def test_a_later_sweep_keeps_the_trials_of_an_earlier_one():
    settings, told = dials([1.0, 2.0], seeds=2), Notices()
    swept(settings)
    later = swept(settings, [{"agent.goal": np.float64(4)}, {"agent.goal": 3}], display=told)
    assert ([trial["trial"] for trial in later["trials"]], told) == ([4, 5, 6, 7], [])
    assert trial_config(settings, 2).agent.model_extra == {"goal": 2.0}
    assert trial_config(settings, "Best").model == "m-trial-4"
    for which, words in (("8", "no such"), ("worst", "'best'")):
        with pytest.raises(BadInput, match=words):
            trial_config(settings, which)

    Path("models/m").rename("elsewhere")
    swept(settings)
    with pytest.raises(BadInput, match="not this trial's"):
        trial_config(settings, 2)


def test_a_group_that_does_not_fit_in_memory_runs_in_narrower_waves(monkeypatch):
    widths, train = [], waves.WavePrograms.train
    monkeypatch.setattr(
        waves.WavePrograms, "train", lambda *given: widths.append(given[0].width) or train(*given)
    )
    monkeypatch.setattr(waves, "free_memory", lambda devices: 4 * 10**6)
    monkeypatch.setattr(waves, "bytes_needed", lambda program: 10**6)
    details = swept(dials([1.0, 2.0, 3.0], seeds=4))
    assert widths == [4, 4, 4]
    assert details["best"]["score"] == dial_score(3, 9)


def test_a_problem_is_ranked_by_its_success_rate():
    problem = {
        "world": lambda p: {"y": p["x"]},
        "parameters": {"x": {"min": 0, "max": 1}},
        "targets": {"y": {"min": 0.5}},
    }
    settings = dials([-1.0, 1.0]) | {
        "problem": problem,
        "env": {"num_envs": 4, "actions": "direct"},
    }
    settings["sweep"]["grid"]["problem.targets.y.min"] = [0.6, 0.99]
    details = swept(settings)
    assert [trial["score"] for trial in details["trials"]] == [0, 0, 1, 0]
    assert details["metric"] == "success_rate"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"grid": {"agent.learning_rat": [1.0]}}, "learning_rate"),
        ({"grid": {"agnt.gamma": [1.0]}}, "cannot be swept"),
        ({"grid": {"eval.episodes": [1, 2]}}, "cannot be swept"),
        ({"grid": {"env.params.gaol": [1.0]}}, "goal"),
        ({"grid": {"agent.gamma": []}}, "empty list"),
        ({"grid": {"agent.gamma": 0.5}}, "should be a list"),
        ({"grid": {"agent.gamma": [0.5, 2.0]}}, "agent.gamma = 2"),
        ({"grid": {f"agent.k{n}": list(range(100)) for n in range(50)}}, "16,384"),
        ({"seeds": 0}, "sweep.seeds"),
        ({"random": {"agent.gamma": {"min": 0, "max": 1, "scale": "log"}}}, "above zero"),
        ({"random": {"agent.gamma": {"choices": []}}}, "empty list"),
        ({"random": {"agent.gamma": {"min": 0.5}}}, "needs min and max"),
        ({"random": {"agent.gamma": [0.5, 0.9]}}, "agent.gamma"),
        ({"grid": {"seed": [1]}, "random": {"seed": {"choices": [1]}}}, "both"),
        (None, r"no \[sweep\]"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(table, words, caplog):
    with jax.log_compiles(), pytest.raises(BadInput, match=words):
        swept(config(Walk, 64, agent=small_ppo()) | {"sweep": table})
    assert "jit(chunk)" not in caplog.text
    assert not Path("models").exists()


def test_random_settings_follow_their_distributions():
    draws = {
        "agent.gamma": {"min": 0.5, "max": 1},
        "agent": {"learning_rate": {"min": 1e-5, "max": 0.1, "scale": "log"}},
        "agent.hidden": {"choices": [[8], [8, 8]]},
        "agent.num_epochs": {"min": 2, "max": 8, "step": 2},
    }
    changes = parse_overrides(['sweep.grid."agent.clip_range"=[0.1, 0.2]'])
    table = load_config(config(Walk) | {"sweep": {"random": draws, "samples": 1000}}, changes).sweep
    settings = settings_of(table, 0, None)
    values = {key: [setting[key] for setting in settings[:1000]] for key in settings[0]}
    assert (len(settings), set(values["agent.clip_range"])) == (2000, {0.1})
    assert stats.kstest(values["agent.gamma"], stats.uniform(0.5, 0.5).cdf).pvalue > 0.01
    assert (
        stats.kstest(values["agent.learning_rate"], stats.loguniform(1e-5, 0.1).cdf).pvalue > 0.01
    )
    assert 450 < values["agent.hidden"].count([8]) < 550
    assert all(200 < values["agent.num_epochs"].count(n) < 300 for n in (2, 4, 6, 8))
    assert settings_of(table.model_copy(update={"samples": 3}), 0, None)[:3] == settings[:3]


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30))
def test_the_interquartile_mean_is_scipys(scores):
    assert ranking.interquartile_mean(scores) == pytest.approx(
        stats.trim_mean(scores, 0.25), abs=1e-6
    )


@pytest.mark.parametrize("seeds", [2, 3, 5, 8, 20])
def test_the_interval_holds_the_true_value_19_times_in_20(seeds):
    samples = np.random.default_rng(0).normal(3, 2, (2000, seeds))
    intervals = np.array([ranking.confidence_interval(list(sample)) for sample in samples])
    assert 0.91 < ((intervals[:, 0] <= 3) & (intervals[:, 1] >= 3)).mean() < 0.98


def test_a_seed_that_diverged_counts_as_the_worst_score():
    def trials(*scores):
        return [Trial(0, {}, 0, "limit" if s else "error", scores=[s] if s else []) for s in scores]

    ranked = ranking.standings([trials(9, None), trials(None, None), trials(6, 6), trials(1, 3)], 1)
    assert [(row.setting, row.score) for row in ranked] == [(2, 6), (0, 5), (3, 2), (1, None)]
