"""Numbers as SPICE writes them: 10u, 2.2Meg, 10pF."""

import re
from decimal import Decimal

_SCALES = {
    "t": "1e12",
    "g": "1e9",
    "meg": "1e6",
    "k": "1e3",
    "": "1",
    "m": "1e-3",
    "mil": "25.4e-6",
    "u": "1e-6",
    "\N{GREEK SMALL LETTER MU}": "1e-6",
    "n": "1e-9",
    "p": "1e-12",
    "f": "1e-15",
    "a": "1e-18",
}
_UNITS = (
    "",
    "f",
    "h",
    "hz",
    "v",
    "a",
    "w",
    "s",
    "m",
    "ohm",
    "ohms",
    "\N{GREEK SMALL LETTER OMEGA}",
)
# Where a suffix can be read two ways, the scale wins, as in SPICE: "m" is not metres.
_SUFFIXES = {scale + unit: scale for scale in sorted(_SCALES, key=len) for unit in _UNITS}
_NUMBER = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?)([^\W\d_]*)")


class Ambiguous(ValueError):
    """SPICE would read it otherwise than its writer may have meant."""


def spice_number(text: str) -> float:
    """The nearest float, so "10u" equals 10e-6. Raises a ValueError that says what to write."""
    match = _NUMBER.fullmatch(text.strip().replace("\N{MINUS SIGN}", "-"))
    if not match or match[2].casefold() not in _SUFFIXES:
        raise ValueError('should be a number, such as 2e-6 or "2u"')
    digits, suffix = match.groups()
    scale = _SUFFIXES[suffix.casefold()]
    if scale == "m" and (suffix[0] == "M" or suffix == "mhz"):
        raise Ambiguous(
            f"is ambiguous, as SPICE reads M as milli: write {digits}Meg for millions, "
            f"or {digits}m for thousandths"
        )
    if suffix == "F":
        raise Ambiguous(
            f"is ambiguous, as SPICE reads F as femto: write {digits}f for that, "
            f"or {digits} for farads"
        )
    if suffix in ("a", "A"):
        raise Ambiguous(f"is ambiguous, as A may mean atto: write {digits} for amperes")
    return float(Decimal(digits) * Decimal(_SCALES[scale]))
