"""A training run on the host: compile, start, save on cadence, finish."""

import functools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.stages import Lowered

from rlexec_jax.core.count import Count
from rlexec_jax.core.errors import blame, describe
from rlexec_jax.core.progress import Progress
from rlexec_jax.executors import pacing
from rlexec_jax.executors.compiling import bytes_needed, compile_all, require_memory
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.plan import Plan, checkpoint_items, first_state, seed_of
from rlexec_jax.executors.reporting import Reporter, trace_rows
from rlexec_jax.executors.result import STOPPED_MESSAGE, Finish
from rlexec_jax.executors.saved import WeightsChoice, as_stored, fit_of, saved_best
from rlexec_jax.loop.packing import Packed
from rlexec_jax.loop.placement import placed_chunk
from rlexec_jax.loop.training import TrainingState
from rlexec_jax.store.checkpoints import Checkpoints, Label, layout_of
from rlexec_jax.store.metrics import MetricsLog
from rlexec_jax.store.saver import Saver

chunk = jax.jit(placed_chunk, static_argnames=("placement", "trace_rows"))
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
        self._trace = trace
        self._trace_rows = trace_rows(trace, plan.pairing.agent.steps_per_update)
        self._fixed = plan.placement.put((plan.pairing, Count.of(plan.limit)))
        label = plan.checkpoint.label if plan.checkpoint else None
        self._progress = Progress()
        if label and plan.resumes:
            self._progress = Progress(steps=label.steps, episodes=label.episodes)
        self._earlier_updates = (label.updates if label else 0) - self._updates(self._progress)

    def run(self, fresh: bool) -> None:
        context, plan = self._context, self._plan
        if plan.notice:
            context.notify(plan.notice)
        context.update_display(phase="compiling", limit=plan.limit * plan.num_envs)
        advance, state = self.prepare()
        with ExitStack() as stack:
            reporter = Reporter(context, stack, plan.num_envs, self._trace, self._steps_done)
            if fresh and (aside := context.model.move_aside()):
                context.notify(f"Moved the model's earlier state to {aside}.")
            context.model.begin_run(plan.run, self._resolved_config())
            context.update_display(phase="training")
            try:
                self._train(advance, state, reporter, stack)
            except Exception as error:
                with suppress(OSError):
                    self._record(Finish.ERROR, describe(error))
                raise
        if self._steps_done >= plan.limit:
            finish, message = Finish.LIMIT, f"reached the limit of {self._limit_text}"
        else:
            finish, message = Finish.STOPPED, f"{STOPPED_MESSAGE}; train again to continue"
        self._record(finish, message)
        context.finish_optimization(
            finish,
            message,
            **context.effort_details(plan.num_envs),
            run=plan.run,
            num_envs=plan.num_envs,
            steps_per_update=plan.pairing.agent.steps_per_update,
            devices=len(plan.placement.devices),
            network=plan.pairing.agent.network_path,
            peak_device_bytes=(plan.placement.devices[0].memory_stats() or {}).get(
                "peak_bytes_in_use"
            ),
        )

    def lower(self) -> Lowered:
        plan = self._plan
        pairing, limit = self._fixed
        shapes, steps = plan.placement.abstract((plan.shapes, np.int32(0)))
        with blame(f"{type(pairing.agent).__name__} cannot be traced by JAX"):
            return chunk.lower(pairing, shapes, limit, steps, plan.placement, self._trace_rows)

    @property
    def _steps_done(self) -> int:
        return self._progress.steps // self._plan.num_envs

    @property
    def _limit_text(self) -> str:
        return f"{self._plan.limit * self._plan.num_envs:,} training steps"

    def _updates(self, progress: Progress) -> int:
        return progress.steps // (self._plan.num_envs * self._plan.pairing.agent.steps_per_update)

    def prepare(self) -> tuple[Advance, TrainingState]:
        """The compiled chunk, as a function of a state and a number of steps; the first state."""
        plan, seed = self._plan, seed_of(self._context, self._plan)
        initialise, program = compile_all(lambda: first_state.lower(plan.pairing, seed), self.lower)
        devices = plan.placement.devices
        require_memory(bytes_needed(program) * len(devices), devices, plan.size)
        pairing, limit = self._fixed

        def advance(state: TrainingState, steps: int) -> tuple[TrainingState, Packed]:
            return program(pairing, state, limit, plan.placement.put(np.int32(steps)))

        return advance, plan.placement.put(self._with_saved(initialise(plan.pairing, seed)))

    def _with_saved(self, state: TrainingState) -> TrainingState:
        plan, checkpoint = self._plan, self._plan.checkpoint
        if checkpoint is None:
            return state
        agent = plan.pairing.agent
        like = agent.weights(state.agent)
        best = saved_best(checkpoint, like)
        if plan.resumes:
            rest = checkpoint_items(plan.pairing, state)["state"]
            return checkpoint.restore("state", rest)._replace(best=best)
        weights = self._weights.take(checkpoint, like)
        state = state._replace(agent=agent.with_weights(state.agent, weights))
        # Returns can be compared only within one environment.
        before, now = (
            s["env"] | {"num_envs": 0} for s in (checkpoint.label.settings, plan.settings)
        )
        return state._replace(best=best) if before == now else state

    def _train(
        self, advance: Advance, state: TrainingState, reporter: Reporter, stack: ExitStack
    ) -> None:
        context, plan = self._context, self._plan
        metrics = MetricsLog(context.model.metrics_path, plan.run, self._progress.steps)
        stack.callback(metrics.close)
        saver = Saver(context.config.executor.checkpoint_every_episodes, self._progress.episodes)
        stack.callback(saver.close)
        if plan.resumes:
            reporter.report(advance(state, 0)[1].read())
        first_step = self._steps_done
        diverged = False
        for reached, summary in pacing.run_chunks(
            advance,
            state,
            plan.limit - first_step,
            plan.pairing.agent.steps_per_update,
            self._trace_rows or 2**30,
            context.is_stop_requested,
        ):
            progress = reporter.report(summary)
            metrics.log(progress)
            diverged = bool(summary.halted)
            if not diverged:
                state, self._progress = reached, progress
                if self._steps_done < plan.limit:
                    saver.visit(progress.episodes, functools.partial(self._save, state, progress))
        saver.wait()
        # The last chunk before a divergence may hold weights that are finite but already useless.
        if self._steps_done > first_step and not diverged:
            self._save(state, self._progress)
            metrics.log(self._progress, always=True)
        metrics.wait()
        reporter.finish()
        if diverged:
            raise Diverged(
                "the weights are no longer finite, and were not saved. "
                "Lower agent.learning_rate, or scale the rewards and observations."
            )

    def _save(self, state: TrainingState, progress: Progress) -> None:
        plan, context = self._plan, self._context
        items = checkpoint_items(plan.pairing, state)
        label = Label(
            run=plan.run,
            steps=progress.steps,
            episodes=progress.episodes,
            updates=self._earlier_updates + self._updates(progress),
            reached_limit=progress.steps >= plan.limit * plan.num_envs,
            fit=fit_of(context, plan.pairing),
            settings=plan.settings,
            layout={item: layout_of(item, tree) for item, tree in items.items()},
        )
        folder = context.model.checkpoints_path
        try:
            Checkpoints(folder).save(label, items, context.config.executor.keep_checkpoints)
        except Exception as error:
            raise OSError(f"a checkpoint cannot be written to {folder}: {error}") from error

    def _record(self, finish: Finish, message: str) -> None:
        progress = self._progress
        self._context.model.end_run(
            self._plan.run,
            {
                "finish": finish.value,
                "message": message,
                "steps": progress.steps,
                "episodes": progress.episodes,
                "mean_return": progress.mean_return,
            },
        )

    def _resolved_config(self) -> dict[str, Any]:
        config, plan = self._context.config, self._plan
        executor = dict(config.executor) | {
            "maximum_training_steps": plan.limit * plan.num_envs,
            "devices": len(plan.placement.devices),
        }
        tables = {"executor": executor, "eval": dict(config.eval)}
        return as_stored({"model": config.model} | plan.settings | tables)
