"""What crosses to the host, what compiles, and what devices change."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import array
from support import Notices, StopsAt, assert_same_bits, config, json_lines, run, saved, small_ppo
from toys import Probe, Scripted, State, Walk

from rlexec_jax import PPO, RLExecutor
from rlexec_jax.core.count import Count
from rlexec_jax.executors import pacing, run_record, training
from rlexec_jax.loop.packing import Packed, pack
from rlexec_jax.networks import fused


def walking(model="m", steps=2048, **executor):
    return config(Walk, steps, 16, small_ppo(), model, **executor)


@pytest.mark.parametrize("mode", ["train", "infer", "eval"])
def test_a_chunk_costs_one_small_transfer_and_there_is_no_other(
    mode, monkeypatch, one_update_per_chunk
):
    settings = config(Walk, 2048, 16, small_ppo(), params={"goal": 99})
    settings["executor"] |= {"checkpoint_every_episodes": 10**9, "maximum_inference_steps": 20}
    run(settings)
    events, run_chunks = [], pacing.run_chunks

    def watched(dispatch, *arguments):
        def counted(*arguments):
            events.append("chunk")
            return dispatch(*arguments)

        # On a CPU the transfer guard sees nothing, so every way out of an array is watched.
        with monkeypatch.context() as patch, jax.transfer_guard_host_to_device("disallow"):
            for name in ("__array__", "__buffer__", "__dlpack__", "_value"):
                if hasattr(array.ArrayImpl, name):
                    patch.setattr(array.ArrayImpl, name, spy(getattr(array.ArrayImpl, name)))
            yield from run_chunks(counted, *arguments)

    def spy(original):
        def read(self, *arguments, **options):
            events.append(self.nbytes)
            return getattr(original, "fget", original)(self, *arguments, **options)

        return property(read) if isinstance(original, property) else read

    monkeypatch.setattr(pacing, "run_chunks", watched)
    run(settings, mode)
    assert len(events) >= 20
    assert set(events[::2]) == {"chunk"}
    assert len(events[1::2]) == len(events[::2])
    assert all(size <= 128 for size in events[1::2])


def test_the_next_chunk_runs_while_the_host_reads_the_last():
    events = []

    class Watched(Packed):
        def read(self):
            events.append("read")
            return type("Summary", (), {"halted": False})

    def dispatch(state, steps):
        events.append("dispatch")
        return state + steps, Watched(None, None, ())

    *_, (total, _) = pacing.run_chunks(dispatch, np.int64(0), 1003, 4, 40, lambda: False)
    assert total == 1003
    assert events[:7] == ["dispatch", "read", "dispatch", "dispatch", "read", "dispatch", "read"]


def test_the_length_of_chunks_changes_no_result(monkeypatch):
    run(walking("long", 5000))
    monkeypatch.setattr(pacing, "SECONDS_PER_CHUNK", 0.0)
    run(walking("short", 5000), trace="trace.jsonl")
    assert_same_bits(saved("long"), saved("short"))


@pytest.mark.parametrize("devices", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_a_rollouts_room_that_lasts_from_chunk_to_chunk_changes_no_result(
    devices, monkeypatch, one_update_per_chunk
):
    run(walking("new", 1000, devices=devices))
    rooms, zeros = [], training.placed_zeros
    monkeypatch.setattr(pacing, "is_in_place", lambda tree: isinstance(tree, training.Room))
    monkeypatch.setattr(training, "placed_zeros", lambda x: rooms.append(zeros(x) + 7) or rooms[-1])
    run(walking("lasting", 1000, devices=devices))
    assert_same_bits(saved("new"), saved("lasting"))
    assert [room.is_deleted() for room in rooms] == [True, True]


def test_many_chunks_and_other_traced_settings_compile_nothing(one_update_per_chunk, caplog):
    def compiles(**overrides):
        caplog.clear()
        with jax.log_compiles():
            run(config("CartPole-v1", 2048, 16, small_ppo(hidden=[7])), overrides=overrides)
        return [r.getMessage().split()[1] for r in caplog.records if "Compiling" in r.getMessage()]

    assert compiles().count("jit(placed_chunk)") == 1
    changes = {"seed": 5, "agent.learning_rate": 1, "agent.gamma": 0.5, "env.params.gravity": 3}
    assert compiles(**changes, **{"executor.maximum_training_steps": 999}) == []


def lowered_for(platform, settings, monkeypatch):
    lowered, chunk = [], training.jitted(training.placed_chunk, False, "placement", "trace_rows")

    class Elsewhere:
        def lower(self, pairing, *rest):
            traced = chunk.trace(pairing.with_agent(platform=platform), *rest)
            lowered.append(traced.lower(lowering_platforms=(platform,)).as_text())
            raise SystemExit

    monkeypatch.setattr(training, "jitted", lambda *_, **__: Elsewhere())
    monkeypatch.setattr(training, "compile_all", lambda first_state, chunk, **_: chunk())
    with pytest.raises(SystemExit):
        run(settings)
    return lowered[0]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "Breakout-MinAtar"])
def test_the_training_chunk_lowers_for_accelerators(platform, task, monkeypatch):
    lowered = lowered_for(platform, config(task, 4096, 64), monkeypatch)
    assert "stablehlo.while" in lowered
    assert not any(word in lowered for word in ("callback", "infeed", "outfeed", ".sort"))


@pytest.mark.parametrize(
    ("hidden", "executor", "precision", "path"),
    [
        ([64, 64], {}, None, "fused"),
        ([64, 64], {"network": "fused"}, None, "fused"),
        ([256], {"network": "fused"}, None, "xla"),
        ([64, 64], {"network": "xla"}, None, "xla"),
        ([64, 64], {}, "highest", "xla"),
    ],
)
def test_training_lowers_with_the_fused_kernel_where_it_applies(
    hidden, executor, precision, path, monkeypatch
):
    monkeypatch.setattr(fused, "device_problem", lambda device: None)
    settings = config("CartPole-v1", 4096, 64, {"hidden": hidden}, **executor)
    with jax.default_matmul_precision(precision):
        assert ("mosaic_gpu" in lowered_for("cuda", settings, monkeypatch)) == (path == "fused")


def test_without_a_hopper_gpu_the_result_says_that_xla_ran(monkeypatch):
    monkeypatch.setattr(fused, "device_problem", lambda device: "no such GPU")
    told = Notices()
    assert run(walking(steps=128, network="fused"), display=told).details["network"] == "xla"
    assert "no such GPU" in told[0]
    for mode in ("infer", "eval"):
        assert run(walking(network="fused"), mode).details["network"] == "xla"


class PlainDescent(PPO):
    """Adam and clipping would hide a gradient that is scaled by the number of devices."""

    @property
    def _direction(self):
        import optax

        return optax.identity()


@pytest.mark.parametrize("num_envs", [pytest.param(16, marks=pytest.mark.slow), 13])
def test_four_devices_learn_what_one_does_and_stay_equal(num_envs, monkeypatch):
    states, save = [], run_record.RunRecord._save

    def keep(self, state, progress):
        states.append(state)
        save(self, state, progress)

    monkeypatch.setattr(run_record.RunRecord, "_save", keep)
    agent, results = small_ppo(kind=PlainDescent, learning_rate=0.1), []
    for devices in (1, 4):
        settings = config(
            "Pendulum-v1", 16 * num_envs, num_envs, agent, f"on{devices}", devices=devices
        )
        results.append(run(settings, overrides={"env.params.max_steps_in_episode": 5}))
    for key in ("episodes", "mean_return", "satisfaction_quality", "step_quality"):
        assert getattr(results[1], key) == pytest.approx(getattr(results[0], key), abs=1e-4)
    one, four = saved("on1"), saved("on4")
    for name in one:
        np.testing.assert_allclose(four[name], one[name], rtol=1e-3, atol=1e-5, err_msg=name)
    for leaf in jax.tree.leaves(states[-1].agent.weights):
        assert len(leaf.addressable_shards) == 4
        assert len({np.asarray(shard.data).tobytes() for shard in leaf.addressable_shards}) == 1


def test_a_run_goes_on_with_another_number_of_devices(one_update_per_chunk):
    whole = run(walking("whole", 512, devices=1))
    StopsAt(walking(steps=512, devices=4), 128).run()
    StopsAt(walking(steps=512, devices=1), 256).run()
    rest = run(walking(steps=512, devices=4))
    assert (rest.details["run"], rest.episodes) == (1, whole.episodes)
    name = "weights/params/actor/kernel_0"
    np.testing.assert_allclose(saved()[name], saved("whole")[name], atol=1e-5)


@pytest.mark.parametrize("start", [2**24 - 4, 2**31 - 8, 2**32 - 8, 2**40])
def test_counters_and_schedules_are_right_beyond_32_bits(start, monkeypatch, one_update_per_chunk):
    """The run is put `start` steps of the batch ahead, just before it is saved."""
    start -= start % 8
    save = run_record.RunRecord._save

    def save_ahead(self, state, progress):
        totals = type(state.totals)(*[Count.of(start)] * 3)
        ahead = type(progress)(steps=4 * start, episodes=start)
        save(self, state._replace(totals=totals), ahead)

    settings = config(Probe, 8 * start, agent=small_ppo(learning_rate_schedule="linear"))
    with monkeypatch.context() as patch:
        patch.setattr(run_record.RunRecord, "_save", save_ahead)
        StopsAt(settings, 32).run()
    result = StopsAt(settings, 4 * (start + 16)).run()
    assert (result.steps, result.episodes) == (4 * (start + 16), start + 64)
    assert json_lines("models/m/metrics.jsonl")[-1]["learning_rate"] == pytest.approx(5e-4, 1e-4)


class Tenths(Probe):
    def pay(self, state, action):
        return jnp.where(state.time == 1, 2.0**24, 0.125)


class Idle(Scripted):
    def compute_action(self, weights, observation, info, key, greedy):
        return 0, None


def test_a_return_beyond_2_to_the_24_loses_no_small_rewards():
    settings = config(Tenths, agent={"kind": Idle}, params={"max_steps_in_episode": 801})
    settings["eval"] = {"num_envs": 1, "episodes": 1}
    assert run(settings, "eval").mean_return == 2**24 + 100


def test_a_packed_summary_reads_back_exactly():
    tree = {"a": np.uint32(2**32 - 1), "b": np.float32([np.nan, -0.1]), "c": (True, np.int32(-7))}
    np.testing.assert_equal(jax.jit(pack)(tree).read(), tree)


def test_a_blocked_display_holds_up_no_chunk_and_shows_the_compile(monkeypatch):
    phases, compiling_shown, trained = [], threading.Event(), threading.Event()

    class Blocked:
        def show(self, progress):
            phases.append(progress.phase)
            if progress.phase == "compiling":
                compiling_shown.set()
                assert trained.wait(300)

        def close(self):
            pass

    class Watched(RLExecutor):
        def update_display(self, **figures):
            super().update_display(**figures)
            if figures.get("phase") == "compiling":
                assert compiling_shown.wait(300)
            if figures.get("phase") == "limit":
                trained.set()

    assert Watched(walking(), display=Blocked()).run().finish == "limit"
    assert "training" not in phases
    assert phases[-1] == "limit"


class WithEmptyArrays(Probe):
    """Empty constants and states, as slicing by a mask makes them, have crashed XLA's compiler."""

    def reset_env(self, key, params):
        observation, state = super().reset_env(key, params)
        return observation, State(state.time, (state.position, jnp.zeros((0, 2))))

    def view(self, state):
        number = jnp.stack(jax.tree.leaves(state.position)[:1])
        return jnp.concatenate([number, number[np.array([False])]])

    def pay(self, state, action):
        return 1.0


def test_empty_arrays_compile_for_several_devices():
    assert run(config(WithEmptyArrays, 256, 32, small_ppo(), devices=4)).mean_return == 1
