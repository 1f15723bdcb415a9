"""The contract that every built-in agent keeps, on one probe, so that little compiles."""

import re
import threading
import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from gymnax.environments import spaces
from support import (
    ROOT,
    StopsAt,
    assert_same_bits,
    config,
    json_lines,
    ppo_then_slow,
    run,
    saved,
    saved_steps,
)
from test_device import lowered_for
from toys import Probe, ProbeParams, State

from rlexec_jax import PPO, PQN, SAC, BadInput, RLExecutor
from rlexec_jax.bench.peers import rejax_agents
from rlexec_jax.config.agents import choose_agent
from rlexec_jax.config.loading import load_config
from rlexec_jax.config.tasks import build_task
from rlexec_jax.executors import pacing, run_record
from rlexec_jax.networks import fused

# Four devices divide neither these environments nor SAC's minibatch.
ENVS = 14
ROLLOUT = 8 * ENVS


@struct.dataclass
class TaskParams(ProbeParams):
    terminates_after: int = 1
    always_one: float = 0.0
    broken: float = 0.0
    spread: float = 1.0


class Task(Probe):
    """The best action depends on the number, and pays 0. One outside the space gives NaN."""

    @property
    def default_params(self):
        return TaskParams()

    def reset_env(self, key, params):
        state = State(0, params.spread * jax.random.uniform(key))
        return jnp.where(state.position < params.broken, jnp.nan, self.view(state)), state

    def step_env(self, key, state, action, params):
        observation, state, reward, terminated, info = super().step_env(key, state, action, params)
        observation = jnp.where(state.position > 1 - params.broken, jnp.nan, observation)
        reward = jnp.where(abs(state.position - 0.5) < params.broken, jnp.inf, reward)
        return observation, state, jnp.where(params.always_one, 1.0, reward), terminated, info


class Dials(Task):
    low, high = np.float32([-1, 10, 0]), np.float32([0, 50, 1e-3])
    actions = spaces.Box(low, high, (3,))

    def pay(self, state, action):
        share = (action - self.low) / (self.high - self.low)
        inside = ((action >= self.low) & (action <= self.high)).all()
        miss = jnp.square(share - jnp.array([0.2, 0.9, state.position])).sum()
        return jnp.where(inside, -miss, jnp.nan)


class Switches(Task):
    actions = spaces.Dict({"half": spaces.Discrete(2), "level": spaces.Discrete(5)})

    def pay(self, state, action):
        miss = (action["half"] != (state.position >= 0.5)) + abs(action["level"] - 3)
        return jnp.where(self.actions.contains(action), -miss / 4, jnp.nan)


def probed(base):
    class Probed(base):
        raw: float = 0.0
        """Descend the gradient itself: Adam would hide one scaled by the number of devices."""

        def metrics(self, state):
            return super().metrics(state) | {"value": self.value(state.weights, jnp.full(1, 0.5))}

        @property
        def _direction(self):
            usual = super()._direction

            def update(gradient, state):
                direction, state = usual.update(gradient, state)
                return jnp.where(self.raw, gradient, direction), state

            return optax.GradientTransformation(usual.init, update)

    return Probed


SHARED = {"num_steps": 8, "hidden": [32], "learning_rate": 0.01, "learning_rate_schedule": "linear"}
AGENTS = {
    "ppo": (Dials, {"kind": probed(PPO), "num_minibatches": 2, "entropy_coefficient": 0}),
    "sac": (
        Dials,
        {"kind": probed(SAC), "batch_size": 62, "buffer_size": 500, "warmup_steps": 200},
    ),
    "pqn": (Switches, {"kind": probed(PQN), "num_minibatches": 2}),
}
every_agent = pytest.mark.parametrize("kind", AGENTS)


def task(kind, rollouts, model="m", devices=1, params=None, **changes):
    env, agent = AGENTS[kind]
    agent = SHARED | agent | changes
    return config(env, rollouts * ROLLOUT, ENVS, agent, model, params, devices=devices)


def weights(model="m"):
    return {name: array for name, array in saved(model).items() if name.startswith("weights")}


@every_agent
def test_it_learns_within_bounds_that_differ_by_dimension(kind):
    settings = task(kind, 200)
    assert run(settings).failed_evaluations == 0
    assert -0.01 < run(settings, "eval").mean_return <= 0


@every_agent
def test_inference_is_greedy_and_changes_nothing(kind):
    """Every episode is the same, so only exploration could vary the reward."""
    settings = task(kind, 4, params={"spread": 0}, **{"epsilon_end": 1} if kind == "pqn" else {})
    run(settings)
    before = saved()
    settings["env"]["termination"] = "failure"
    settings["executor"]["maximum_inference_steps"] = 100
    result = run(settings, "infer", trace="trace.jsonl")
    assert (result.finish, result.episodes) == ("limit", 100)
    assert len({line["reward"] for line in json_lines("trace.jsonl")}) == 1
    assert_same_bits(saved(), before)


@every_agent
@pytest.mark.parametrize(
    ("limit", "terminates_after", "value"),
    [(3, 1000, 1 / (1 - 0.8)), (3, 1, 1), (1, 1, 1)],
    ids=["truncated", "terminated", "both"],
)
def test_a_time_limit_is_no_termination(kind, limit, terminates_after, value):
    params = {"max_steps_in_episode": limit, "terminates_after": terminates_after, "always_one": 1}
    no_entropy_bonus = {"initial_temperature": 1e-30} if kind == "sac" else {}
    run(task(kind, 400, params=params, gamma=0.8, **no_entropy_bonus))
    assert json_lines("models/m/metrics.jsonl")[-1]["value"] == pytest.approx(value, rel=0.02)


@every_agent
def test_an_environment_that_gives_nan_is_counted_and_reaches_no_weight(kind):
    result = run(task(kind, 200, params={"broken": 0.05}))
    assert result.failed_evaluations / result.steps == pytest.approx(0.2, abs=0.015)
    assert all(np.isfinite(array).all() for array in weights().values())
    assert weights()["weights/normaliser/0/mean"] == pytest.approx(0.5, abs=0.02)
    assert run(task(kind, 200), "eval").mean_return > -0.02


@every_agent
def test_diverged_weights_end_the_run_and_replace_no_checkpoint(kind):
    run(task(kind, 4))
    before = saved()
    overrides = {"agent.learning_rate": 1e38, "executor.checkpoint_every_episodes": 10**9}
    result = RLExecutor(task(kind, 8), overrides=overrides, display=False).run()
    assert (result.finish, "no longer finite" in result.message) == ("error", True)
    assert_same_bits(saved(), before)


@every_agent
def test_a_stopped_run_goes_on_bit_for_bit(kind, one_update_per_chunk):
    params = {"max_steps_in_episode": 5, "terminates_after": 1000}
    run(task(kind, 12, "whole", params=params))
    assert StopsAt(task(kind, 12, params=params), 5 * ROLLOUT).run().finish == "stopped"
    assert run(task(kind, 12, params=params)).details["run"] == 1
    assert_same_bits(saved(), saved("whole"))


@pytest.mark.parametrize("devices", [pytest.param(1, marks=pytest.mark.slow), 4])
def test_a_state_that_is_updated_in_place_is_saved_as_it_was(devices, monkeypatch):
    monkeypatch.setattr(pacing, "BYTES_IN_PLACE", 0)
    monkeypatch.setattr(pacing, "SECONDS_PER_CHUNK", 0.0)
    run(task("sac", 12, "whole", devices))
    save, over = run_record.RunRecord._save, threading.Event()

    def late(self, state, progress):
        assert over.wait(300)
        save(self, state, progress)

    def close_without_saving(self, state, progress):
        over.set()
        self._saver.wait()

    with monkeypatch.context() as patch:
        patch.setattr(run_record.RunRecord, "_save", late)
        patch.setattr(run_record.RunRecord, "close", close_without_saving)
        settings = task("sac", 12, "m", devices)
        settings["executor"]["checkpoint_every_episodes"] = 1
        StopsAt(settings, 8 * ROLLOUT).run()
    assert saved_steps() == ROLLOUT
    assert run(settings).details["run"] == 1
    assert_same_bits(saved(), saved("whole"))


@every_agent
def test_a_new_run_starts_from_the_saved_weights(kind):
    run(task(kind, 200))
    assert run(task(kind, 3, learning_rate=1e-4)).details["run"] == 2
    assert run(task(kind, 3), "eval").mean_return > -0.01


@pytest.mark.parametrize("kind", ppo_then_slow(AGENTS))
def test_four_devices_learn_what_one_does_and_stay_equal(kind, monkeypatch, one_update_per_chunk):
    states, save = [], run_record.RunRecord._save

    def keep(self, state, progress):
        states.append(state)
        save(self, state, progress)

    def descent(model, devices, learning_rate=0.05):
        params = {"max_steps_in_episode": 5, "terminates_after": 1000, "broken": 0.02}
        return task(kind, 6, model, devices, params, raw=1, learning_rate=learning_rate)

    monkeypatch.setattr(run_record.RunRecord, "_save", keep)
    run(descent("untrained", 1, learning_rate=0))
    run(descent("one", 1))
    for devices, rollouts in ((4, 2), (1, 4)):
        StopsAt(descent("moved", devices), rollouts * ROLLOUT).run()
    assert run(descent("moved", 4)).details["run"] == 1
    run(descent("four", 4))

    one, untrained = weights("one"), weights("untrained")
    assert max(abs(one[name] - untrained[name]).max() for name in one if "kernel" in name) > 0.01
    for found in (weights("four"), weights("moved")):
        for name in one:
            np.testing.assert_allclose(found[name], one[name], rtol=1e-4, atol=1e-5, err_msg=name)
    for leaf in jax.tree.leaves(states[-1].agent.weights):
        assert len(leaf.addressable_shards) == 4
        assert len({np.asarray(shard.data).tobytes() for shard in leaf.addressable_shards}) == 1


@pytest.mark.parametrize(
    ("kind", "env", "network", "covered"),
    [
        ("sac", "Pendulum-v1", "auto", True),
        ("pqn", "Breakout-MinAtar", "auto", False),
        ("pqn", "Breakout-MinAtar", "fused", True),
    ],
)
def test_training_lowers_for_a_gpu_and_pqn_takes_the_kernel_on_request(
    kind, env, network, covered, monkeypatch
):
    monkeypatch.setattr(fused, "device_problem", lambda device: None)
    settings = config(env, 4096, 64, {"kind": kind}, network=network, devices=1)
    lowered = lowered_for("cuda", settings, monkeypatch)
    assert not any(word in lowered for word in ("callback", "infeed", "outfeed", ".sort"))
    assert ("mosaic_gpu" in lowered) == covered


class Unbounded(Probe):
    actions = spaces.Box(np.float32([0, 0]), np.float32([1, np.inf]), (2,))


class Mixed(Probe):
    actions = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])


class Countless(Probe):
    actions = spaces.Tuple([spaces.Discrete(300)] * 2)


@pytest.mark.parametrize(
    ("env", "agent", "words"),
    [
        (Switches, {"kind": "sac"}, "only Box actions"),
        (Mixed, {"kind": "SAC"}, "only Box actions"),
        (Unbounded, {"kind": "sac"}, "finite bounds"),
        (Dials, {"kind": "pqn"}, "only Discrete actions"),
        (Mixed, {"kind": "pqn"}, "only Discrete actions"),
        (Countless, {"kind": "pqn"}, "at most 65,536 actions"),
        (Dials, {"kind": "ppo", "num_minibatches": 7}, "must divide"),
        (Switches, {"kind": "pqn", "num_minibatches": 7}, "must divide"),
        (Switches, {"kind": "pqn", "exploration_fraction": 0}, "exploration_fraction"),
        (Dials, {"kind": "sac", "target_entropy": 1}, "target_entropy"),
        (Dials, {"kind": "sac", "batch_size": 2**24, "updates_per_step": 9}, "batch_size"),
        (Dials, {"kind": "sac", "clip_range": 0.2}, "unknown key"),
    ],
)
def test_what_an_agent_cannot_do_is_refused(env, agent, words, monkeypatch):
    monkeypatch.setattr(env, "pay", lambda *_: 0.0)
    with pytest.raises(BadInput, match=words):
        run(config(env, 64, agent=agent))


@pytest.mark.parametrize(("kind", "cls"), [("ppo", PPO), ("sac", SAC), ("pqn", PQN)])
def test_the_manual_states_the_defaults_that_a_run_gets(kind, cls):
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    section = page.split(f"\n### {cls.__name__}\n")[1].split("\n#")[0]
    header, *rows = (
        [cell.strip(" `") for cell in row.split("|")]
        for row in re.findall(r"^\| ((?:Key|`).*)", section, re.MULTILINE)
    )

    def stated(column):
        cells = {row[0]: row[header.index(column)] for row in rows if column in header}
        return tomllib.loads("\n".join(f"{key} = {cell}" for key, cell in cells.items() if cell))

    choice = choose_agent(load_config(config("x", agent={"kind": kind})))
    defaults = {key: list(x) if isinstance(x, tuple) else x for key, x in choice.settings.items()}
    assert stated("Default") | {"kind": kind} == defaults
    assert stated("For a problem") == cls.defaults_for_problems
    traced = {path[0].name for path, _ in jax.tree.leaves_with_path(choice.agent)}
    assert {row[0] for row in rows if row[header.index("Traced")]} == traced


@pytest.mark.parametrize(("kind", "env"), [("sac", "Pendulum-v1"), ("pqn", "CartPole-v1")])
def test_the_benchmark_gives_rejax_networks_of_the_same_size(kind, env):
    loaded = load_config(config(env, agent={"kind": kind, "hidden": [7, 9, 11]}))
    choice, data = choose_agent(loaded), build_task(loaded).env_data
    ours = choice.agent.replace(
        observation_space=data.observation_space, action_space=data.action_space
    )
    peer = rejax_agents.build(data, choice.settings, 4, 4096).algorithm

    def theirs(key):
        state = vars(peer.init_state(key))
        return [part.params for name, part in state.items() if name.endswith("_ts")]

    def size(params_for):
        return sum(x.size for x in jax.tree.leaves(jax.eval_shape(params_for, jax.random.key(0))))

    assert size(theirs) == size(lambda key: ours.init(key).weights.params)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "score"),
    [("pendulum_sac", -200), ("reacher_sac", 50), ("cartpole_pqn", 475), ("acrobot_pqn", -100)],
)
def test_a_tuned_configuration_reaches_its_score(name, score):
    path, scores = ROOT / "configs" / f"{name}.toml", []
    for seed in range(3):
        options = {"overrides": {"seed": seed}, "models": f"seed{seed}"}
        run(path, **options)
        scores.append(run(path, "eval", **options).mean_return)
    print(name, scores)
    assert min(scores) >= score


@pytest.mark.slow
def test_sac_sizes_an_op_amp_with_its_defaults():
    """86.5% of the drawn sets of targets are feasible."""
    path = ROOT / "configs" / "opamp.toml"
    overrides = {"agent.kind": "sac", "eval.num_envs": 1000}
    steps = run(path, overrides=overrides).steps
    rate = run(path, "eval", overrides=overrides).details["success_rate"]
    print(steps, rate)
    assert rate >= 0.8
    assert run(path, "infer", overrides=overrides).finish == "satisfied"
