"""From a model's folder to its agent again, and from that to files."""

import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import jax

from rlexec_jax.config.loading import ConfigSource, load_config
from rlexec_jax.config.schema import Config, EnvConfig
from rlexec_jax.core.errors import BadInput, blame
from rlexec_jax.executors.acting import load_weights
from rlexec_jax.executors.export import functions
from rlexec_jax.executors.rl import RLExecutor
from rlexec_jax.executors.saved import WeightsChoice
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.store.checkpoints import Checkpoints
from rlexec_jax.store.files import replacing, write_json
from rlexec_jax.store.model import Model

_LOADING = 'jax.export.deserialize(bytearray(open("{}", "rb").read()))'


class _Loader(RLExecutor):
    """It makes no run, and so has no display."""

    def notify(self, text: str) -> None:
        print(text, file=sys.stderr)

    def load(self, choice: WeightsChoice) -> tuple[Pairing, Any]:
        context = self.build_optimization_context()
        pairing = self.pair(context).with_agent(num_envs=self.config.env.num_envs or 64)
        weights = load_weights(context, pairing, choice)
        # The program for a CPU is plain XLA, which every platform runs.
        return pairing.with_agent(platform="cpu", fused=False), weights


def export_policy(
    model: Model,
    config: ConfigSource | None = None,
    weights: str | int = "latest",
    output: Path | None = None,
) -> dict[str, Path]:
    """The files that were written, by role. Without `config`, the model's own is used."""
    choice = WeightsChoice.parse(weights)
    model.require_readable()
    if not Checkpoints(model.checkpoints_path).paths():
        raise BadInput(
            f"model = {model.name!r}: it has no policy to export. "
            'Train one with `rlexec train`, and executor.kind = "rl".'
        )
    pairing, held = _load(model, config, choice) if config else _load_as_stored(model, choice)
    with blame(f"{type(pairing.agent).__name__}.compute_action cannot be exported"):
        made = {"policy": functions.policy(pairing, held)}
        if functions.is_plain_problem(pairing, made["policy"]):
            made["designer"] = functions.designer(pairing, held)
        contents = {name: function.exported.serialize() for name, function in made.items()}

    folder = output or model.path / "export"
    paths = {name: folder / f"{name}.jaxexport" for name in made} | {"note": folder / "policy.json"}
    note = {
        "model": model.name,
        "task": pairing.env_data.name,
        "agent": type(pairing.agent).__name__,
        "weights": str(weights),
        "jax": jax.__version__,
        "platforms": functions.PLATFORMS,
    }
    loading = {name: {"load": f"{name} = {_LOADING.format(paths[name].name)}"} for name in made}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with replacing(paths[name]) as file:
                file.buffer.write(content)
        write_json(paths["note"], note | {n: loading[n] | each.note for n, each in made.items()})
    except OSError as error:
        raise BadInput(f"{folder} cannot be written: {error.strerror}") from error
    return paths


def _load(model: Model, config: ConfigSource, choice: WeightsChoice) -> tuple[Pairing, Any]:
    overrides = {"model": model.name, "executor.network": "xla"}
    with closing(_Loader(config, mode="infer", models=model.root, overrides=overrides)) as loader:
        return loader.load(choice)


def _load_as_stored(model: Model, choice: WeightsChoice) -> tuple[Pairing, Any]:
    faults = []
    for tables, folder in _stored_configurations(model, choice.run):
        try:
            config: Config = load_config(tables)
            config._folder = folder
            return _load(model, config, choice)
        except BadInput as error:
            faults.append(str(error).rstrip("."))
    raise BadInput(
        f"{faults[0] if faults else 'the model has no record of its runs'}. If the model's code "
        "has moved or changed, name its configuration with --config FILE."
    )


def _stored_configurations(model: Model, run: int | None) -> Iterator[tuple[Any, Path]]:
    """As it was given; then as resolved, which names code by its file alone, for a moved one."""
    history = model.history()
    for entry in [entry for entry in history if entry["run"] == run] or history[-1:]:
        if source := entry.get("source"):
            yield source["config"], Path(source["folder"])
        resolved, env = entry["config"], entry["config"]["env"]
        tables = {name: resolved[name] for name in ("model", "agent") if name in resolved}
        tables["env"] = {key: value for key, value in env.items() if key in EnvConfig.model_fields}
        yield tables | ({"problem": env["problem"]} if "problem" in env else {}), Path.cwd()
