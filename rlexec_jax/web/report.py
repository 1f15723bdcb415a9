"""A model's runs as one HTML file, which needs no server and no network."""

from pathlib import Path

from rlexec_jax.core.errors import BadInput, describe
from rlexec_jax.store.files import replacing
from rlexec_jax.store.model import Model
from rlexec_jax.web.archive import Archive
from rlexec_jax.web.document import document

MOST_RUNS = 100


def report_text(model: Model) -> str:
    archive = Archive()
    model.require_readable()
    try:
        # Newest first; of those begun in one second, the higher number.
        views = sorted(archive.runs(model), key=lambda view: view["started"])[::-1]
        runs = [archive.with_charts(model, view) for view in views[:MOST_RUNS]]
    except (KeyError, TypeError) as error:
        raise BadInput(f"{model.path} is damaged: {describe(error)}") from error
    if not runs:
        raise BadInput(f"model = {model.name!r}: it has no training run or sweep to report")
    return document("report", f"{model.name} · rlexec", {"model": model.name, "runs": runs})


def write_report(model: Model) -> Path:
    path, text = model.path / "report.html", report_text(model)
    try:
        with replacing(path) as file:
            file.write(text)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from error
    return path
