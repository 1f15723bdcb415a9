"""A training run on the host: compile, start, run in chunks, finish."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import jax
import numpy as np
from jax.stages import Lowered

from rlexec_jax.core.count import Count
from rlexec_jax.core.errors import Interrupted, describe
from rlexec_jax.core.finish import Finish
from rlexec_jax.core.host import HostSide
from rlexec_jax.core.progress import Progress
from rlexec_jax.executors import hosts, pacing
from rlexec_jax.executors.compiling import compile_all, jitted, tracing
from rlexec_jax.executors.context import OptimizationContext, evaluations_message
from rlexec_jax.executors.loggers import open_loggers
from rlexec_jax.executors.memory import bytes_needed, require_memory, size_in_bytes
from rlexec_jax.executors.plan import Plan, checkpoint_items, first_state, seed_of
from rlexec_jax.executors.reporting import Reporter, trace_rows
from rlexec_jax.executors.result import DIVERGED_MESSAGE, STOPPED_MESSAGE
from rlexec_jax.executors.run_record import RunRecord
from rlexec_jax.executors.saved import WeightsChoice, saved_best
from rlexec_jax.loop.host_driver import HostDriver
from rlexec_jax.loop.packing import Packed
from rlexec_jax.loop.placement import placed_chunk, placed_zeros, room_shapes
from rlexec_jax.loop.training import Room, TrainingState
from rlexec_jax.store.checkpoints import import_orbax

# The state itself, and the copies that a checkpoint makes on the host.
_STATES_WHILE_SAVING = 4
Advance = Callable[[TrainingState, int], tuple[TrainingState, Packed]]


class Diverged(ArithmeticError):
    pass


class Training:
    def __init__(
        self, context: OptimizationContext, plan: Plan, weights: WeightsChoice, trace: Path | None
    ) -> None:
        self._context = context
        self._plan = plan
        self._weights = weights
        self._trace = trace if hosts.is_first() else None
        self._trace_rows = trace_rows(trace, plan.pairing.agent.steps_per_update)
        label = plan.checkpoint.label if plan.checkpoint else None
        self._progress = Progress()
        if label and plan.resumes:
            self._progress = Progress(steps=label.steps, episodes=label.episodes)
        start = plan.run, plan.limit, self._progress.steps, self._trace_rows
        hosts.require_agreement([plan.settings, start, weights.best, label and label.updates])
        self._fixed = plan.placement.put((plan.pairing, Count.of(plan.limit)))
        self._record = RunRecord(context, plan, self._progress)

    def run(self, fresh: bool, details: dict[str, object]) -> None:
        """`details` join the result's."""
        context, plan = self._context, self._plan
        if plan.notice:
            context.notify(plan.notice)
        context.update_display(phase="compiling", limit=plan.limit * plan.num_envs)
        with ExitStack() as stack:
            loggers = open_loggers(context, stack)
            advance, state = self.prepare()
            reporter = Reporter(context, stack, plan.num_envs, self._trace, self._steps_done)
            if fresh:
                context.move_aside()
            self._record.begin(stack, loggers)
            context.update_display(phase="training")
            try:
                with hosts.noticing_losses():
                    self._train(advance, state, reporter)
            except hosts.Lost:
                raise  # With no finish in its history, the run can be continued.
            except Exception as error:
                with suppress(OSError):
                    self._record.end(Finish.ERROR, describe(error), self._progress)
                raise
        finish, message = self._finish()
        self._record.end(finish, message, self._progress)
        context.finish_optimization(
            finish,
            message,
            **context.effort_details(plan.num_envs) | details,
            run=plan.run,
            num_envs=plan.num_envs,
            steps_per_update=plan.pairing.agent.steps_per_update,
            devices=len(plan.placement.devices),
            network=plan.pairing.agent.network_path,
            peak_device_bytes=(jax.local_devices()[0].memory_stats() or {}).get(
                "peak_bytes_in_use"
            ),
        )

    def lower(self) -> Lowered:
        plan = self._plan
        pairing, limit = self._fixed
        shapes, steps = plan.placement.abstract((plan.shapes, np.int32(0)))
        in_place, room = pacing.is_in_place(shapes), self._room_shapes()
        chunk = jitted(placed_chunk, in_place, "placement", "trace_rows", scratch=("room",))
        with tracing(plan.pairing.agent):
            return chunk.lower(
                pairing, shapes, limit, steps, room, plan.placement, self._trace_rows
            )

    def _room_shapes(self) -> Room | None:
        """A CPU takes large arrays from the system for each chunk, at a fault for each page."""
        plan = self._plan
        room = room_shapes(plan.placement, plan.shapes, plan.pairing.agent.steps_per_update)
        return room if plan.pairing.agent.platform == "cpu" and pacing.is_in_place(room) else None

    def prepare(self) -> tuple[Advance, TrainingState]:
        """The compiled chunk, as a function of a state and a number of steps; the first state."""
        plan, seed = self._plan, seed_of(self._context, self._plan)
        require_memory(_STATES_WHILE_SAVING * size_in_bytes(plan.shapes), (), plan.size)
        if side := self._context.task.host:
            import_orbax()
            return self._prepare_on_host(side, seed)
        devices = plan.placement.devices
        initialise, program = compile_all(
            lambda: first_state.lower(plan.pairing, seed),
            self.lower,
            devices=len(devices),
            meanwhile=import_orbax,
        )
        require_memory(bytes_needed(program) * len(devices), devices, plan.size)
        pairing, limit = self._fixed
        room, shapes = None, self._room_shapes()

        def advance(state: TrainingState, steps: int) -> tuple[TrainingState, Packed]:
            nonlocal room
            room = room or jax.tree.map(placed_zeros, shapes)
            length = plan.placement.put(np.int32(steps))
            state, packed, room = program(pairing, state, limit, length, room)
            return state, packed

        return advance, plan.placement.put(self._with_saved(initialise(plan.pairing, seed)))

    def _prepare_on_host(self, side: HostSide, seed: np.ndarray) -> tuple[Advance, TrainingState]:
        plan = self._plan
        pairing, limit = jax.device_put((plan.pairing, Count.of(plan.limit)))
        driver = HostDriver(side, self._context.must_end, self._trace_rows)
        state = jax.device_put(self._with_saved(first_state(pairing, seed)))
        with tracing(plan.pairing.agent):
            driver.rehearse(pairing, state, limit)
        if side.has_state or not plan.resumes:
            with suppress(Interrupted):  # Then the run ends before its first step.
                state = state._replace(batch=driver.begin(pairing, state.batch))
        return lambda state, steps: driver.train(pairing, state, limit, steps), state

    @property
    def _steps_done(self) -> int:
        return self._progress.steps // self._plan.num_envs

    def _with_saved(self, state: TrainingState) -> TrainingState:
        plan, checkpoint = self._plan, self._plan.checkpoint
        if checkpoint is None:
            return state
        agent = plan.pairing.agent
        like = agent.weights(state.agent)
        best = saved_best(checkpoint, like)
        if plan.resumes:
            rest = checkpoint_items(plan.pairing, state)["state"]
            state = checkpoint.restore("state", rest)._replace(best=best)
            del checkpoint.arrays["state"]  # The plan would keep it for the whole run.
            return state
        weights = self._weights.take(checkpoint, like)
        state = state._replace(agent=agent.with_weights(state.agent, weights))
        # Returns can be compared only within one environment.
        before, now = (
            s["env"] | {"num_envs": 0} for s in (checkpoint.label.settings, plan.settings)
        )
        return state._replace(best=best) if before == now else state

    def _train(self, advance: Advance, state: TrainingState, reporter: Reporter) -> None:
        plan, record = self._plan, self._record
        if plan.resumes:
            state, packed = advance(state, 0)
            reporter.report(packed.read())
        first_step = self._steps_done
        diverged = False
        for reached, summary in pacing.run_chunks(
            advance,
            state,
            plan.limit - first_step,
            plan.pairing.agent.steps_per_update,
            self._trace_rows or 2**30,
            self._context.must_end,
        ):
            progress = reporter.report(summary)
            record.log(progress)
            diverged = bool(summary.halted)
            if not diverged:
                state, self._progress = reached, progress
                if self._steps_done < plan.limit:
                    record.save_if_due(state, progress)
        # The last chunk before a divergence may hold weights that are finite but already useless.
        worth_saving = self._steps_done > first_step and not diverged
        record.close(state if worth_saving else None, self._progress)
        reporter.finish()
        if diverged:
            raise Diverged(DIVERGED_MESSAGE)

    def _finish(self) -> tuple[Finish, str]:
        context, plan = self._context, self._plan
        if self._steps_done >= plan.limit:
            return (
                Finish.LIMIT,
                f"reached the limit of {plan.limit * plan.num_envs:,} training steps",
            )
        if context.out_of_evaluations:
            return Finish.LIMIT, evaluations_message(context.config)
        return Finish.STOPPED, f"{STOPPED_MESSAGE}; train again to continue"
