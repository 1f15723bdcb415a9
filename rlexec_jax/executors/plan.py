"""What a training run will do: its size, its devices, and what it starts from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from rlexec_jax.config.schema import Config
from rlexec_jax.core import trees
from rlexec_jax.core.agent import Agent
from rlexec_jax.core.errors import BadInput, blame
from rlexec_jax.executors.compiling import require_memory, seed_words, size_in_bytes
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.saved import WeightsChoice, as_stored, dotted, require_fit
from rlexec_jax.loop import training
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.placement import Placement
from rlexec_jax.store.checkpoints import Checkpoint, layout_of

if TYPE_CHECKING:
    from rlexec_jax.config.tasks import Task

first_state = jax.jit(training.first_state)

_FEWEST_DEFAULT_STEPS = 2**21
_DEFAULT_STEPS_PER_ENVIRONMENT = 2**13
_FEWEST_DEFAULT_ENVIRONMENTS = 64
# A problem gets this many times the environments and the steps: its policy must be precise.
_PROBLEM_SCALE = 4
_ENVIRONMENTS_PER_CORE = 16
_ENVIRONMENTS_ON_A_SIMULATOR = 8
_ENVIRONMENTS_PER_ACCELERATOR = 4096


@dataclass(frozen=True)
class Plan:
    pairing: Pairing
    placement: Placement
    shapes: training.TrainingState
    limit: int
    """In steps of the batch."""
    run: int
    settings: dict[str, Any]
    checkpoint: Checkpoint | None
    resumes: bool
    notice: str | None

    @property
    def num_envs(self) -> int:
        return self.pairing.agent.num_envs

    @property
    def size(self) -> str:
        return describe_size(self.pairing)


def checkpoint_items(pairing: Pairing, state: training.TrainingState) -> dict[str, Any]:
    return {
        "weights": pairing.agent.weights(state.agent),
        "best": state.best,
        "state": state._replace(best=None),  # type: ignore[arg-type]
    }


def default_num_envs(platform: str, devices: int, limit: int | None, scale: int = 1) -> int:
    """Enough to fill the devices, but few enough that a short run still makes many updates."""
    each = _ENVIRONMENTS_PER_CORE if platform == "cpu" else _ENVIRONMENTS_PER_ACCELERATOR
    size = max(each * devices, scale * _FEWEST_DEFAULT_ENVIRONMENTS)
    while limit and size * _DEFAULT_STEPS_PER_ENVIRONMENT > limit and size % 2 == 0:
        if size // 2 < _FEWEST_DEFAULT_ENVIRONMENTS:
            break
        size //= 2
    return size


def training_sizes(
    config: Config, task: "Task", agent: Agent, earlier_num_envs: int | None = None
) -> tuple[int, int]:
    """The batch, and the limit in transitions."""
    steps = config.executor.maximum_training_steps
    num_envs = config.env.num_envs or earlier_num_envs or agent.default_num_envs
    if task.host and task.problem:
        calls = config.executor.maximum_evaluations // task.problem.num_corners
        num_envs = num_envs or _ENVIRONMENTS_ON_A_SIMULATOR
        return num_envs, steps or max(calls, num_envs)
    scale = _PROBLEM_SCALE if config.problem else 1
    devices = ("cpu", 1) if task.host else (jax.default_backend(), jax.device_count())
    num_envs = num_envs or default_num_envs(*devices, steps, scale)
    usual = max(scale * _FEWEST_DEFAULT_STEPS, num_envs * _DEFAULT_STEPS_PER_ENVIRONMENT)
    return num_envs, steps or (scale * agent.default_steps if agent.default_steps else usual)


def require_a_step(num_envs: int, steps: int) -> None:
    if steps < num_envs:
        raise BadInput(
            f"executor.maximum_training_steps = {steps}: must be at least "
            f"env.num_envs = {num_envs}, which is one step of the batch"
        )


def run_settings(
    config: Config, task: "Task", num_envs: int, agent_settings: dict[str, Any]
) -> dict[str, Any]:
    env_settings = task.settings | {"num_envs": num_envs}
    return as_stored({"seed": config.seed, "env": env_settings, "agent": agent_settings})


def plan_training(
    context: OptimizationContext,
    pairing: Pairing,
    agent_settings: dict[str, Any],
    weights: WeightsChoice,
    fresh: bool,
) -> Plan:
    """Refuses whatever can be refused without compiling. It writes nothing."""
    config = context.config
    if not fresh:
        context.model.require_unclaimed()
    checkpoint = None if fresh else weights.load(context, "state")
    history = [] if fresh else context.model.history()
    may_resume = checkpoint and weights == WeightsChoice() and _interrupted(checkpoint, history)

    earlier = checkpoint.label.settings["env"]["num_envs"] if checkpoint and may_resume else None
    num_envs, steps = training_sizes(config, context.task, pairing.agent, earlier)
    pairing = pairing.with_agent(num_envs=num_envs)
    placement = _place(context, pairing.agent)
    shapes = state_shapes(pairing, placement)
    require_a_step(num_envs, steps)
    settings = run_settings(config, context.task, num_envs, agent_settings)

    last_run = max([0, *(entry["run"] for entry in history)])
    run, resumes, notice = last_run + 1, False, None
    if checkpoint:
        label = checkpoint.label
        require_fit(context, checkpoint, pairing, pairing.agent.weights(shapes.agent))
        difference = trees.first_difference(
            dotted(label.settings) | label.layout["state"],
            dotted(settings) | layout_of("state", checkpoint_items(pairing, shapes)["state"]),
        )
        resumes = bool(may_resume) and not difference
        run = label.run if resumes else max(last_run, label.run) + 1
        notice = f"Starting a new run ({run}) from the saved weights of run {label.run}."
        if resumes:
            notice = f"Continuing run {run} from step {label.steps:,}."
        elif may_resume and difference:
            name, before, now = difference
            notice += f" That run cannot continue, as {name} was {before} and is now {now}."
    return Plan(
        pairing, placement, shapes, steps // num_envs, run, settings, checkpoint, resumes, notice
    )


def seed_of(context: OptimizationContext, plan: Plan) -> np.ndarray:
    """A run that starts from saved weights does not replay the episodes that made them."""
    updates = plan.checkpoint.label.updates if plan.checkpoint else 0
    return seed_words(context.config.seed, 0, updates)


def _place(context: OptimizationContext, agent: Agent) -> Placement:
    requested = context.config.executor.devices
    if not context.task.host:
        return Placement.choose(agent, requested)
    if (requested or 1) > 1:
        raise BadInput(f"executor.devices = {requested}: an environment on the host feeds one")
    return Placement.choose(agent, 1)


def _interrupted(checkpoint: Checkpoint, history: list[dict[str, Any]]) -> bool:
    label = checkpoint.label
    finish = next((entry["finish"] for entry in history if entry["run"] == label.run), None)
    return finish in (None, "stopped") and not label.reached_limit and "state" in checkpoint.arrays


def describe_size(pairing: Pairing) -> str:
    agent = pairing.agent
    steps = "agent.num_steps" if hasattr(agent, "num_steps") else "steps_per_update"
    sizes = {"env.num_envs": agent.num_envs, steps: agent.steps_per_update}
    for name in ("hidden", "buffer_size", "batch_size"):
        if hasattr(agent, name):
            sizes[f"agent.{name}"] = as_stored(getattr(agent, name))
    return ", ".join(f"{key} = {value}" for key, value in sizes.items())


def state_shapes(pairing: Pairing, placement: Placement) -> training.TrainingState:
    agent = pairing.agent
    if not (isinstance(agent.steps_per_update, int) and agent.steps_per_update >= 1):
        raise BadInput(
            f"{describe_size(pairing)}: steps_per_update must be a static integer, at least 1"
        )
    transitions = agent.num_envs * agent.steps_per_update
    rollout = transitions * size_in_bytes(pairing.layout.start.observation)
    require_memory(rollout, placement.devices, describe_size(pairing))
    if transitions >= 2**31:
        raise BadInput(f"{describe_size(pairing)}: a rollout must hold fewer than 2^31 steps")
    with blame(f"{type(agent).__name__}.init cannot be traced by JAX"):
        shapes = first_state.eval_shape(pairing, seed_words(0))
    require_memory(rollout + 2 * size_in_bytes(shapes), placement.devices, describe_size(pairing))
    return shapes
