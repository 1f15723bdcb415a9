"""Arguments that several verbs take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML configuration.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replace a setting; may be repeated."),
]
Models = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the models.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TraceFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write each step of environment 0 as JSON.")
]
Weights = Annotated[
    str | None,
    typer.Option(metavar="WHICH", help="Which weights: latest (default), best, or a run's number."),
]
TargetsFile = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="A problem's sets of targets, one in a row.")
]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name.")]
Fresh = Annotated[
    bool, typer.Option("--fresh", help="Move the earlier state aside and start anew.")
]
Trial = Annotated[
    str | None,
    typer.Option(metavar="WHICH", help="A trial of the model's sweep: best, or its number."),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="With several processes: where the first listens."),
]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many there are.")]
ProcessId = Annotated[
    int | None, typer.Option(min=0, metavar="I", help="This one's number, from 0.")
]
MODELS = Path("models")
