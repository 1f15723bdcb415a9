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

from rlexec_jax.config.problem_schema import ProblemConfig
from rlexec_jax.config.surrogate_schema import SurrogateConfig
from rlexec_jax.config.sweep_schema import SweepConfig
from rlexec_jax.config.validation import Table, key_error
from rlexec_jax.core.errors import suggestion
from rlexec_jax.store.model import name_problem

Size = Annotated[int, Field(ge=1, lt=2**31)]
Limit = Annotated[int, Field(ge=1, lt=2**63)]


def _model_name(name: str) -> str:
    if problem := name_problem(name):
        raise ValueError(problem)
    return name


class RewardConfig(Table):
    miss: NonNegativeFloat = 1.0
    success: NonNegativeFloat = 2.0
    failure: NonNegativeFloat = 1.0


class EnvConfig(Table):
    id: Any = None
    """A gymnax task or `"file.py:Class"`; from Python also a class or an instance."""
    gymnasium: Any = None
    """Likewise, for an environment on the host."""
    params: dict[str, Any] = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)
    num_envs: Size | None = None
    termination: Literal["success", "failure"] | None = None
    actions: Literal["clipped_additive", "additive", "direct"] = "clipped_additive"
    n_action_intervals: Annotated[float, Field(ge=1)] = 10
    episode_maximum_steps: Size | None = None
    reward: RewardConfig = RewardConfig()


_FOR_TASKS = {"id", "gymnasium", "params", "options", "termination"}
_FOR_PROBLEMS = {"actions", "n_action_intervals", "episode_maximum_steps", "reward"}


class AgentConfig(Table):
    model_config = ConfigDict(extra="allow")

    kind: Any = "ppo"
    """`"ppo"` or `"file.py:Class"`; from Python also a class."""


class RLExecutorConfig(Table):
    """The `[executor]` table: limits, checkpoints and devices."""

    kind: Any = "rl"
    maximum_training_steps: Limit | None = None
    maximum_inference_steps: Limit = 1_000
    maximum_evaluations: Limit = 10_000
    attempts: Size = 1
    checkpoint_every_episodes: Limit = 100
    keep_checkpoints: Size = 3
    devices: Size | None = None
    network: Literal["xla", "fused"] = "xla"
    population: Annotated[int, Field(ge=4, le=2**16)] | None = None
    train_on: Literal["surrogate", "world"] = "surrogate"
    loggers: list[Any] = Field(default_factory=list)
    options: dict[str, Any] = Field(default_factory=dict)


class EvalConfig(Table):
    num_envs: Size = 128
    episodes: Size = 2
    maximum_steps: Limit = 1_000_000


class Config(Table):
    model: Annotated[str, AfterValidator(_model_name)]
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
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
        for key in sorted(
            self.env.model_fields_set & (_FOR_TASKS if self.problem else _FOR_PROBLEMS)
        ):
            problem = f"{'does not apply' if self.problem else 'applies only'} to a [problem]"
            raise key_error(f"env.{key}", getattr(self.env, key), problem)
        return self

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
