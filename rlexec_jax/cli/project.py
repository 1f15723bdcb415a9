"""The verbs around runs. What they need is imported once they run."""

import typer

app = typer.Typer()
