"""The keys of a configuration. An agent's keys and an environment's parameters are their own."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PrivateAttr,
    model_validator,
)

from rlexec_jax.config.problem_schema import MOST_WORKERS, ProblemConfig
from rlexec_jax.config.surrogate_schema import SurrogateConfig
from rlexec_jax.config.sweep_schema import SweepConfig
from rlexec_jax.config.validation import Table, key_error
from rlexec_jax.core.errors import suggestion
from rlexec_jax.store.model import name_problem

Size = Annotated[int, Field(ge=1, lt=2**31)]
Limit = Annotated[int, Field(ge=1, lt=2**63)]
MOST_GYMNASIUM_ENVIRONMENTS = 2**16


def _model_name(name: str) -> str:
    if problem := name_problem(name):
        raise ValueError(problem)
    return name


def _executor_kind(kind: Any) -> Any:
    """A built-in's name has no colon, and may be in any letter case."""
    return kind.strip().lower() if isinstance(kind, str) and ":" not in kind else kind


class RewardConfig(Table):
    miss: NonNegativeFloat = 1.0
    """The weight of the fall in ln(1 + the sum of the misses)."""
    success: NonNegativeFloat = 2.0
    """Added when every target holds."""
    failure: NonNegativeFloat = 1.0
    """Taken off for a failed step."""


class EnvConfig(Table):
    id: Any = None
    """A gymnax task or `"file.py:Class"`; from Python also a class or an instance."""
    gymnasium: Any = None
    """In place of `id`: a Gymnasium environment, which runs on the host."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Changes to a gymnax environment's `default_params`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the environment's constructor."""
    num_envs: Size | None = None
    """The batch in training. By default it suits the device."""
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)] | None = None
    """Processes for a Gymnasium batch. By default as many as pay for a stock task, else 1."""
    termination: Literal["success", "failure"] | None = None
    """What a termination means. By default that depends on the task."""
    actions: Literal["clipped_additive", "additive", "direct"] = "clipped_additive"
    """For a problem: how an action moves the design."""
    n_action_intervals: Annotated[float, Field(ge=1)] = 10
    """For a problem: an additive step moves up to one such part of a range."""
    episode_maximum_steps: Size | None = None
    """For a problem: 20 by default, or 1 with direct actions."""
    reward: RewardConfig = RewardConfig()


_FOR_TASKS = {"id", "gymnasium", "params", "options", "termination"}
_FOR_PROBLEMS = {"actions", "n_action_intervals", "episode_maximum_steps", "reward"}


class AgentConfig(Table):
    model_config = ConfigDict(extra="allow")

    kind: Any = "ppo"
    """Or `"sac"`, `"pqn"` or `"file.py:Class"`; from Python also a class."""


class RLExecutorConfig(Table):
    """The `[executor]` table: limits, checkpoints and devices."""

    kind: Annotated[Any, AfterValidator(_executor_kind)] = "rl"
    """Or `"cmaes"`, `"random"`, `"file.py:Class"`, or `"surrogate"`, which is the default for a
    world on the host."""
    maximum_training_steps: Limit | None = None
    """Transitions over the whole batch. By default it follows from the agent and the batch."""
    maximum_inference_steps: Limit = 1_000
    """Steps of the batch, or calls of `step_world`, for each set of targets."""
    maximum_evaluations: Limit = 10_000
    """Calls of a world on the host, in each run. Worlds on the device ignore it."""
    attempts: Size = 1
    """Side by side in inference, for each set of targets."""
    checkpoint_every_episodes: Limit = 100
    """A save falls due each time the episode count passes a multiple of this."""
    keep_checkpoints: Size = 3
    """The newest that are kept, besides each run's final weights."""
    devices: Size | None = None
    """By default as many as pay."""
    network: Literal["auto", "xla", "fused"] = "auto"
    """`auto` takes the fused GPU kernel where it has been checked; `fused`, wherever it can run."""
    population: Annotated[int, Field(ge=4, le=2**16)] | None = None
    """Designs in a step of `cmaes` or `random`. By default it suits the problem."""
    train_on: Literal["surrogate", "world"] = "surrogate"
    """What an agent trains on if the world is on the host: a model of it, or the world itself."""
    loggers: list[Any] = Field(default_factory=list)
    """Where else the metrics go: `"tensorboard"` or `"file.py:Class"`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Free for your own executor."""


class EvalConfig(Table):
    num_envs: Size = 128
    """The batch."""
    episodes: Size = 2
    """Scored in each environment."""
    maximum_steps: Limit = 1_000_000
    """Steps of the batch, after which unfinished episodes are an `error`."""


class Config(Table):
    model: Annotated[str, AfterValidator(_model_name)]
    """The name of the model's folder."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """On one CPU, the same seed gives the same bits."""
    problem: ProblemConfig | None = None
    env: EnvConfig = EnvConfig()
    agent: AgentConfig = AgentConfig()
    executor: RLExecutorConfig = RLExecutorConfig()
    eval: EvalConfig = EvalConfig()
    sweep: SweepConfig | None = None
    surrogate: SurrogateConfig = SurrogateConfig()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _is_a_task_or_a_problem(self) -> Self:
        if self.problem is None and self.env.id is None and self.env.gymnasium is None:
            raise key_error("env.id", None, "is required, unless there is a [problem]")
        if self.env.gymnasium is not None:
            for key in sorted(self.env.model_fields_set & {"id", "params"}):
                problem = "does not go with env.gymnasium, whose arguments are env.options"
                raise key_error(f"env.{key}", getattr(self.env, key), problem)
            self._check_gymnasium_batches()
        elif self.env.workers:
            raise key_error("env.workers", self.env.workers, "applies only to env.gymnasium")
        for key in sorted(
            self.env.model_fields_set & (_FOR_TASKS if self.problem else _FOR_PROBLEMS)
        ):
            problem = f"{'does not apply' if self.problem else 'applies only'} to a [problem]"
            raise key_error(f"env.{key}", getattr(self.env, key), problem)
        return self

    def _check_gymnasium_batches(self) -> None:
        """Each is a Python object, which no check of the free memory sees."""
        batches = {
            "env.num_envs": self.env.num_envs or 0,
            "eval.num_envs": self.eval.num_envs,
            "executor.attempts": self.executor.attempts,
        }
        for key, size in batches.items():
            if size > MOST_GYMNASIUM_ENVIRONMENTS:
                problem = f"at most {MOST_GYMNASIUM_ENVIRONMENTS:,} with env.gymnasium"
                raise key_error(key, size, problem)

    @property
    def on_host(self) -> bool:
        return self.problem.on_host if self.problem else self.env.gymnasium is not None

    @property
    def executor_kind(self) -> Any:
        costly = self.problem and self.on_host and "kind" not in self.executor.model_fields_set
        return "surrogate" if costly else self.executor.kind

    @property
    def folder(self) -> Path:
        """What relative paths start from."""
        return self._folder

    @classmethod
    def _advice(cls, key: str) -> str:
        """A key at the top may have lost its table."""
        tables: dict[str, type[Table]] = {"env": EnvConfig, "executor": RLExecutorConfig}
        homes = [f"{name}.{key}" for name, table in tables.items() if key in table.model_fields]
        return suggestion(homes[0], homes) if homes else super()._advice(key)
