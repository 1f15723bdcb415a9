"""The verbs around runs. What they need is imported once they run."""

from pathlib import Path
from typing import Annotated

import typer

from rlexec_jax.cli.options import MODELS, AsJson, ModelName, Models, Weights

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    as_json: AsJson = False,
) -> None:
    """Write a small working project: a world, a configuration and an agent."""
    from rlexec_jax.cli.writing import write_project

    write_project(folder, as_json)


@app.command()
def serve(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The folder with the configurations.")
    ] = Path(),
    models: Models = MODELS,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8765,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another host name of the page; may be repeated."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the address as JSON.")] = False,
) -> None:
    """Start, watch and stop runs from a web page."""
    from rlexec_jax.cli.serving import serve_page

    serve_page(folder, models, host, port, allow_host or [], as_json)


@app.command()
def report(model: ModelName, models: Models = MODELS, as_json: AsJson = False) -> None:
    """Write a model's runs and sweep as one HTML file."""
    from rlexec_jax.cli.writing import report_on

    report_on(models, model, as_json)


@app.command()
def export(
    model: ModelName,
    models: Models = MODELS,
    weights: Weights = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The model's configuration, if its code has moved."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, export/ in the model's folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a model's policy as a file that JAX alone can run."""
    from rlexec_jax.cli.writing import export_from

    export_from(models, model, weights, config, output, as_json)
