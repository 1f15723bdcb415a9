"""The HTML of the page and of a report. Both are put together from the same files."""

import base64
import hashlib
import html
from importlib.resources import files
from typing import Any

from rlexec_jax.store.files import strict_json

_SHARED_SCRIPTS = ("text.js", "charts.js", "panels.js")
_OWN_SCRIPTS = {"page": ("form.js", "page.js"), "report": ("report.js",)}


def plotly_script() -> str:
    return files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")


def document(kind: str, title: str, data: Any, plotly_url: str | None = None) -> str:
    """`kind` names a body and its scripts. Without an address for it, Plotly is in the document."""
    own = "\n".join(map(_asset, (*_SHARED_SCRIPTS, *_OWN_SCRIPTS[kind])))
    scripts = [own] if plotly_url else [plotly_script(), own]
    reach = "'self'" if plotly_url else "'none'"
    sources = " ".join([*map(_digest, scripts), *[reach] * bool(plotly_url)])
    policy = (
        f"default-src 'none'; script-src {sources}; connect-src {reach}; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    # With no "<" in it, no name can end the element.
    embedded = strict_json(data).replace("<", "\\u003c")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<title>{html.escape(title)}</title><link rel="icon" href="data:,">',
            f"<style>{_asset('style.css')}</style></head><body>",
            _asset(f"{kind}.html"),
            f'<script type="application/json" id="data">{embedded}</script>',
            f'<script src="{html.escape(plotly_url)}"></script>' if plotly_url else "",
            *(f"<script>{script}</script>" for script in scripts),
            "</body></html>\n",
        ]
    )


def _asset(name: str) -> str:
    return files("rlexec_jax.web").joinpath("assets", name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
