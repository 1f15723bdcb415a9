"""Putting a design's values into a netlist's cards."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rlexec_jax.core.errors import BadInput
from rlexec_jax.simulators.spice.cards import Card, assignments

TEMPERATURES = ("temperature", "temp")
_ABSOLUTE_ZERO = -273.15
# No netlist has this character, so it can mark the places for values.
_MARK = "\0"


def defined_by(card: Card) -> list[str]:
    is_parameter = card.word in (".param", ".params", ".parameter") and card.is_global
    return [one.name for one in assignments(card.text)] if is_parameter else []


def sets_temperature(card: Card) -> bool:
    if card.word == ".temp":
        return True
    is_option = card.word.startswith(".opt") or card.word in ("set", "option", "options")
    return is_option and any(one.name == "temp" for one in assignments(card.text))


def with_places(cards: Iterable[Card], names: Iterable[str]) -> list[Card]:
    """The cards, with a marked place for the value of each name (in lower case)."""
    names = set(names)
    places = {name: name for name in names}
    marked = [_marked(card, places) if names & {*defined_by(card)} else card for card in cards]
    for name in names.intersection(TEMPERATURES):
        # A netlist that has its own `.temp {temp + 10}` keeps it.
        own = re.compile(rf"(?:^\.temp\s|\btemp\s*=)[^=]*\b{name}\b", re.IGNORECASE)
        if not any(sets_temperature(card) and own.search(card.text) for card in marked):
            # The option would win over `.temp`.
            marked = [
                _marked(card, {"temp": name}) if card.word.startswith(".opt") else card
                for card in marked
                if card.word != ".temp"
            ]
            marked.append(Card("", "").saying(f".temp {_MARK}{name}{_MARK}"))
    return marked


def _marked(card: Card, places: Mapping[str, str]) -> Card:
    text = card.text
    for name, start, end in reversed(assignments(text)):
        if name in places:
            # An option's value is one word, and flags may follow it.
            is_word = card.word.startswith(".opt") and text[start : start + 1] not in "{'"
            end = start + len(text[start:end].partition(" ")[0]) if is_word else end
            text = f"{text[:start]}{_MARK}{places[name]}{_MARK}{text[end:]}"
    return card if text == card.text else card.saying(text)


def filled(template: str, values: Mapping[str, Any]) -> bytes:
    """Nothing but the digits of a finite number is ever written."""
    digits = {name.lower(): _digits(name, value) for name, value in values.items()}
    parts = template.split(_MARK)
    parts[1::2] = (digits[name] for name in parts[1::2])
    return "".join(parts).encode(errors="surrogateescape")


def _digits(name: str, value: Any) -> str:
    if not (isinstance(value, float | numbers.Real) and math.isfinite(value)):
        raise BadInput(f"{name} = {value!r}: a netlist takes one finite number")
    if name.lower() in TEMPERATURES and value <= _ABSOLUTE_ZERO:
        raise BadInput(f"{name} = {value!r}: is in degrees Celsius, and below absolute zero")
    return repr(float(value)).removesuffix(".0")
