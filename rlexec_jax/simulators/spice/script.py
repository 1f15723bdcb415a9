"""What a netlist measures, and the commands that make ngspice take and print it."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rlexec_jax.simulators.spice.cards import Card

ANALYSES = {"op", "dc", "ac", "tran", "noise", "tf", "pz", "sens", "disto", "sp", "pss"}
_NEEDS_A_PERSON = {"plot", "iplot", "asciiplot", "gnuplot", "hardcopy", "edit", "help", "rusage"}
_ONLY_WRITES = {
    "write",
    "wrdata",
    "wrs2p",
    "print",
    "echo",
    "display",
    "listing",
    "show",
    "showmod",
}
_READS_FILES = {"shell", "load", "source"}
_OPENS_A_BLOCK = {"if", "while", "dowhile", "repeat", "foreach"}
_CONSTANTS = {"pi", "e", "c", "i", "kelvin", "echarge", "boltz", "planck", "yes", "no"}
_OUR_SETTING = re.compile(r"\b(?:numdgt|num_threads)\s*=\s*\S+", re.IGNORECASE)
_LET = re.compile(r"let\s+([a-z_]\w*)\s*(?:\[[^=]*\]\s*)?=(.*)", re.ASCII)
_MEAS = re.compile(r"\.?meas\w*\s+(\w+)\s+([\w.-]+)\s+(.*)", re.ASCII)
_NAME = re.compile(r"(?<![\w@#])(?<!\b[vi]\()[a-z_]\w*", re.ASCII)
_END = "rlexec_end"


class Definition(NamedTuple):
    is_let: bool
    uses: frozenset[str]


def is_analysis(card: Card) -> bool:
    return card.word.startswith(".") and card.word[1:] in ANALYSES


def is_measurement(card: Card) -> bool:
    return card.word.startswith(".meas")


class Script:
    """Names are in lower case. Only the `required` may be vectors."""

    def __init__(self, cards: Sequence[Card], required: Collection[str]) -> None:
        self._cards = cards
        self._required = required
        self._commands = list(_until_quit(card for card in cards if card.is_command))
        self._words = {command.word for command in self._commands}
        self._analyses = {card.word[1:] for card in cards if is_analysis(card)}

    def definitions(self) -> dict[str, Definition]:
        found: dict[str, Definition] = {}
        for card in [*filter(is_measurement, self._cards), *self._commands]:
            if let := _LET.match(card.text.lower()):
                name, expression = let.groups()
            elif (meas := _MEAS.match(card.text.lower())) and (
                card.is_command or meas[1] in self._analyses | self._words
            ):
                name, expression = meas[2], " ".join(re.findall(r"=\s*(\S+)", meas[3]))
            else:
                continue
            before = found.get(name, Definition(False, frozenset()))
            uses = before.uses.union(_NAME.findall(expression))
            found[name] = Definition(before.is_let or bool(let), uses)
        return found

    def decks(self) -> list[str]:
        """Without a title. `run` measures only its last analysis, so each kind gets a deck."""
        measured = (_MEAS.match(card.text.lower()) for card in filter(is_measurement, self._cards))
        kinds = {meas[1] for meas in measured if meas} & self._analyses - self._words
        commands = list(self._instrumented())
        # As in batch mode, a `.save` must not hide what a `.meas` reads.
        run = ["save all"] * any(card.word == ".save" for card in self._cards) + ["run"]
        if not self._words & (ANALYSES | {"run"}):
            runs = [self._deck([*commands, *run], {kind}) for kind in sorted(kinds)]
            return runs or [self._deck(commands, set())]
        if "run" in self._words and len(self._analyses) == 1:
            kinds = set()
        set_up = [command.text for command in self._set_up()]
        extra = [self._deck([*set_up, *run], {kind}) for kind in sorted(kinds)]
        return [*extra, self._deck(commands, self._analyses)]

    def clean_up(self, start_up: Sequence[Card]) -> list[str]:
        """Commands after which the next design finds nothing of this one."""
        # Vectors made outside an analysis go among the constants, which `destroy` spares.
        strays = self._words & {"setplot", "destroy", "compose", "goto", *_OPENS_A_BLOCK}
        early = self._commands if strays else self._set_up()
        vectors = {let[1] for command in early if (let := _LET.match(command.text.lower()))}
        vectors |= _CONSTANTS & self.definitions().keys()
        variables = set().union(*map(_variables, self._commands))
        forget = {"unlet": vectors, "unset": variables}
        extra = [f"{word} {' '.join(sorted(names))}" for word, names in forget.items() if names]
        restore = [command.text for command in start_up if _variables(command) & variables]
        return ["destroy all", *extra, *restore]

    def _set_up(self) -> list[Card]:
        """The commands before the first analysis or block."""
        ends = ANALYSES | _OPENS_A_BLOCK | {"run"}
        stops = (index for index, command in enumerate(self._commands) if command.word in ends)
        return [one for one in self._commands[: next(stops, None)] if self._is_needed(one)]

    def _is_needed(self, command: Card) -> bool:
        if command.word in _ONLY_WRITES:
            return bool(self._words & _READS_FILES) and (
                command.word.startswith("wr") or ">" in command.text
            )
        return command.word not in _NEEDS_A_PERSON

    def _instrumented(self) -> Iterator[str]:
        """A value is printed where it is made: a later analysis would hide it."""
        # What `meas` looks into is a waveform, and no measurement.
        scanned = " ".join(one.text.lower() for one in self._commands if one.word == "meas")
        waveforms = {*re.findall(r"\s(?:find|when|trig|targ)\s+(\w+)", scanned)} - {*self._required}
        # A `quit` in a branch becomes a jump to the end, which works only within a block.
        quits = self._words & {"quit", "exit"}
        yield from ["repeat 1"] if quits else []
        for command in filter(self._is_needed, self._commands):
            if command.word in ("quit", "exit"):
                if command.text.split()[1:] not in ([], ["0"]):
                    yield "echo Error: the control block quit with a fatal error"
                yield f"goto {_END}"
            elif (text := _without_our_settings(command)).lower() != "set":
                yield text
            if (let := _LET.match(command.text.lower())) and (name := let[1]) not in waveforms:
                whole = name in self._required
                yield f"print line {name}" if whole else f"print line length({name}) mean({name})"
        yield from [f"label {_END}", "end"] if quits else []

    def _deck(self, commands: list[str], analyses: set[str]) -> str:
        lines = [
            card.raw
            for card in self._cards
            if card.text and not card.is_command and card.word not in (".control", ".endc")
            if not is_analysis(card) or card.word[1:] in analyses
        ]
        return "\n".join([*lines, ".control", *commands, ".endc", ".end", ""])


def _until_quit(commands: Iterator[Card]) -> Iterator[Card]:
    depth = 0
    for command in commands:
        depth += (command.word in _OPENS_A_BLOCK) - (command.word == "end")
        if command.word in ("quit", "exit") and depth < 1:
            return
        yield command


def _without_our_settings(command: Card) -> str:
    return _OUR_SETTING.sub("", command.text).strip() if command.word == "set" else command.text


def _variables(command: Card) -> set[str]:
    if command.word not in ("set", "setcs"):
        return set()
    names = re.sub(r"""\s*=\s*("[^"]*"|\([^)]*\)|\S+)""", "", _without_our_settings(command))
    return set(names.lower().split()[1:])
