"""From what ngspice printed to measurements. Its exit status says nothing."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from rlexec_jax.simulators.spice.script import Definition
from rlexec_jax.simulators.world import Answer, CallFailed

# After any of these, what was simulated is not the design, or was not simulated to its end.
_FATAL = (
    "simulation(s) aborted",
    "simulation interrupted",
    "error on line",
    "fatal error",
    "no such device",
    "no such parameter",
    "no such command",
    "no circuit",
    "any circuits loaded",
    "not found,",
    "cannot open file",
)
_FALLBACK = "transient op started"
_EVENT = re.compile(
    r"^(?:(?:(?P<part>length|mean)\()?(?P<name>[\w.-]+)\)? *=\s*"
    r"(?:\((?P<vector>[^)]*)\)|(?P<value>\S+))"
    r"| *\.?meas\w* +\w+ +(?P<failed>\S+).* failed!"
    r"|(?P<absent>warning from checkvalid)"
    r"|(?P<error>(?:pp)?error).*)",
    re.MULTILINE,
)
_CHATTER = re.compile(
    r"\s*(?:$|note|circuit:|doing analysis|no\. of data|trying gmin|supplies red|reference value"
    r"|warning: (?:further|\w* ?gmin|source step)|measurements for|using |ngspice \d+ ->|---"
    r"|.*(?:graphics interface|x-server|compiled properly|y/n \?)|[\w.()]+ *=)",
    re.IGNORECASE,
)
_MOST_LINES = 8


def check(printed: str, trusts_fallback: bool) -> None:
    text = printed.lower()
    if any(words in text for words in _FATAL):
        raise CallFailed(complaint(printed))
    # Where DC analysis fails, ngspice reports the end of a short transient as the operating point.
    if _FALLBACK in text and (not trusts_fallback or "singular matrix" in text):
        raise CallFailed(
            f"{complaint(printed)}\nThere is no DC operating point. Does a node lack a DC path?"
        )


def complaint(printed: str) -> str:
    """ngspice's own words, without its progress."""
    lines = dict.fromkeys(line.strip() for line in printed.splitlines() if not _CHATTER.match(line))
    return "\n".join(["ngspice:", *list(lines)[:_MOST_LINES]]).replace("\n", " ", 1)


def read(printed: str, definitions: Mapping[str, Definition], required: Collection[str]) -> Answer:
    """A `let` or `meas` that fails leaves the older value in place; here it gives NaN."""
    found: dict[str, Any] = {}
    failed: set[str] = set()
    after_error, length, remarks = False, 1.0, []
    for event in _EVENT.finditer(printed.lower()):
        name = event["name"] or event["failed"]
        if name not in definitions:
            is_explained = event["absent"] or event["failed"]
            after_error = bool(event["error"] or (after_error and not is_explained))
        elif event["part"] == "length":
            length = _real(event["value"] or "")
        else:
            texts = (event["vector"] or event["value"] or "nan").split()
            values = list(map(_real, texts))
            if after_error or event["failed"] or failed & definitions[name].uses:
                failed.add(name)
                values = [math.nan] * len(values)
            else:
                failed.discard(name)
                if name in required and "," in texts[0] and any(map(math.isnan, values)):
                    remarks.append(f"{name} is complex: take its mag(), db() or real()")
            found[name] = values if event["vector"] else values[0]
            if event["part"] and length != 1:
                del found[name]
            after_error = False
    for name, definition in definitions.items():
        if name in required or not definition.is_let:
            found.setdefault(name, math.nan)
    is_whole = all(_is_finite(found[name]) for name in required)
    return Answer(found, "" if is_whole else "\n".join(remarks or [complaint(printed)]))


def _real(text: str) -> float:
    real, _, imaginary = text.partition(",")
    try:
        return math.nan if imaginary and float(imaginary) else float(real)
    except ValueError:
        return math.nan


def _is_finite(value: float | list[float]) -> bool:
    return all(map(math.isfinite, value)) if isinstance(value, list) else math.isfinite(value)
