"""The verbs that write files: a project, a report, a policy."""

import shlex
import sys
from contextlib import ExitStack, redirect_stdout
from importlib.resources import files
from pathlib import Path

from rlexec_jax.cli import startup
from rlexec_jax.cli.managing import existing_model
from rlexec_jax.cli.output import refusals
from rlexec_jax.core.errors import BadInput
from rlexec_jax.store.files import strict_json


def write_project(folder: Path, as_json: bool) -> None:
    template = sorted(files("rlexec_jax.template").iterdir(), key=lambda file: file.name)
    contents = {folder / f.name: f.read_bytes() for f in template if not f.name.startswith("_")}
    with refusals(as_json):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _create_all(contents)
        except FileExistsError as error:
            raise BadInput(f"{error.filename} exists already; nothing was written") from error
        except OSError as error:
            raise BadInput(f"{error.filename or folder}: {error.strerror}") from error
    steps = [f"cd {shlex.quote(str(folder))}", "rlexec train beam.toml", "rlexec infer beam.toml"]
    words = "\n  ".join([f"Wrote {', '.join(map(str, contents))}. Next:\n", *steps])
    print(strict_json({"files": list(map(str, contents))}) if as_json else words)


def _create_all(contents: dict[Path, bytes]) -> None:
    """All of the files or none, and none in the place of another."""
    with ExitStack() as undo:
        for path, content in contents.items():
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(content)
        undo.pop_all()


def report_on(root: Path, name: str, as_json: bool) -> None:
    from rlexec_jax.web.report import write_report

    with refusals(as_json):
        path = write_report(existing_model(root, name))
    print(strict_json({"model": name, "report": str(path)}) if as_json else f"Wrote {path}")


def export_from(
    root: Path,
    name: str,
    weights: str | None,
    config: Path | None,
    output: Path | None,
    as_json: bool,
) -> None:
    with refusals(as_json), redirect_stdout(sys.stderr):
        model = existing_model(root, name)
        with startup.lasting_imports():
            from rlexec_jax.executors.export import export_policy

            startup.import_libraries()
        written = export_policy(model, config, weights or "latest", output)
    paths = {role: str(path) for role, path in written.items()}
    words = "\n".join(f"Wrote {path}" for path in paths.values())
    print(strict_json({"model": name} | paths) if as_json else words)
