"""The keys of a configuration. An agent's keys and an environment's parameters are their own."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, PrivateAttr

from rlexec_jax.config.validation import Table
from rlexec_jax.core.errors import suggestion
from rlexec_jax.store.model import name_problem

Size = Annotated[int, Field(ge=1, lt=2**31)]
Limit = Annotated[int, Field(ge=1, lt=2**63)]


def _model_name(name: str) -> str:
    if problem := name_problem(name):
        raise ValueError(problem)
    return name


class EnvConfig(Table):
    id: Any
    """A gymnax task or `"file.py:Class"`; from Python also a class or an instance."""
    params: dict[str, Any] = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)
    num_envs: Size | None = None
    termination: Literal["success", "failure"] | None = None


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


class EvalConfig(Table):
    num_envs: Size = 128
    episodes: Size = 2
    maximum_steps: Limit = 1_000_000


class Config(Table):
    model: Annotated[str, AfterValidator(_model_name)]
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    env: EnvConfig
    agent: AgentConfig = AgentConfig()
    executor: RLExecutorConfig = RLExecutorConfig()
    eval: EvalConfig = EvalConfig()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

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
