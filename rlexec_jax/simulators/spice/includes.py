"""A netlist with the files that it includes, made to run from any folder."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rlexec_jax.core.errors import BadInput, suggestion
from rlexec_jax.simulators.spice.cards import Card, read_cards

START_UP_FILE = ".spiceinit"
MOST_MEBIBYTES = 256
_DEEPEST = 50
_ARGUMENT = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
# What ngspice reads back as it was written. It cuts a library's path at a space, even in quotes.
_PLAIN_PATH = {
    ".include": re.compile(r"[\w/.+@ -]+", re.A),
    ".lib": re.compile(r"[\w/.+@-]+", re.A),
}
_DATA_FILE = re.compile(r"""(\b(?:\w+_)?file\s*=\s*)(?:"([^"]+)"|([^\s")]+))""", re.IGNORECASE)
_LOADS_A_FILE = re.compile(r"^((?:pre_)?(?:osdi|codemodel|source|load)\s+)()(\S+)$", re.IGNORECASE)


class Netlist:
    """An included file is named by its full path, or copied in if a card of it `matters`."""

    def __init__(self, path: Path, search: Sequence[Path], matters: Callable[[Card], bool]) -> None:
        self._folders = [path.parent, *search]
        self._matters = matters
        self._read: dict[Path, list[Card]] = {}
        self._unreadable_to_ngspice: set[Path] = set()
        self._bytes = self._subcircuits = 0
        self._data: list[Path] = []
        self.title, *lines = self._lines(path)
        if re.match(r"\s*\.(?!title)[a-z]", self.title, re.IGNORECASE):
            self.title, lines = f"* {path.stem!a}", [self.title, *lines]
        self._read[path] = list(read_cards(lines))
        self.cards, _ = self._expand(path, None, 0)
        self.start_up = self._start_up(path.parent)
        self.files = tuple(dict.fromkeys([*self._read, *self._data]))

    def _start_up(self, folder: Path) -> list[Card]:
        """The commands that ngspice would run first, if it were started in the netlist's folder."""
        path = self._find(START_UP_FILE, [folder, Path.home()])
        lines = self._lines(path) if path else []
        self._data += [path] if path else []
        commands = list(read_cards([".control", *lines]))[1:]
        return [self._with_full_paths(command) for command in commands if command.text]

    def _lines(self, path: Path) -> list[str]:
        try:
            with path.open("rb") as file:
                data = file.read(MOST_MEBIBYTES * 2**20 + 1)
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from error
        self._count(len(data))
        if b"\0" in data:
            raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8")
        if re.search(rb"\A\xef\xbb\xbf|\r(?!\n)|\xc2\xa0", data):
            self._unreadable_to_ngspice.add(path)
        # Comments in another encoding are common in device models, and do no harm.
        text = data.decode("utf-8-sig", "surrogateescape").replace("\N{NO-BREAK SPACE}", " ")
        return re.split(r"\r\n?|\n", text.rstrip("\r\n\x1a"))

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MOST_MEBIBYTES * 2**20:
            raise BadInput(f"a netlist and its includes may be at most {MOST_MEBIBYTES} MiB")

    def _expand(self, path: Path, section: str | None, depth: int) -> tuple[list[Card], bool]:
        """The cards, and whether ngspice can be left to read the file itself."""
        if depth > _DEEPEST:
            raise BadInput(f"{path} includes itself, or is over {_DEEPEST} includes deep")
        if path in self._read:
            self._count(1_000 + len(self._read[path]))
        else:
            self._read[path] = list(read_cards(self._lines(path)))
        cards, as_it_is = [], path not in self._unreadable_to_ngspice
        for card in _section(self._read[path], section, path):
            word = card.word
            self._subcircuits += (word == ".subckt") - (word == ".ends")
            if word.startswith((".inc", ".lib")):
                included, stays = self._include(card, path, depth)
            elif word == ".end":
                continue
            else:
                included = [self._with_full_paths(card)._replace(is_global=self._subcircuits < 1)]
                stays = included[0].text == card.text and not self._matters(included[0])
            cards += included
            as_it_is &= stays
        return cards, as_it_is

    def _include(self, card: Card, within: Path, depth: int) -> tuple[list[Card], bool]:
        name, *rest = _arguments(card) or [""]
        section = rest[0] if rest and card.word.startswith(".lib") else None
        path = self._find(name, [*self._folders, within.parent])
        if path is None:
            raise BadInput(f"{within}: {card.text}: there is no such file beside it")
        cards, as_it_is = self._expand(path, section, depth + 1)
        word = ".lib" if section else ".include"
        if card.is_command:
            return [one._replace(is_command=bool(one.text)) for one in cards], False
        if not (as_it_is and _PLAIN_PATH[word].fullmatch(str(path))):
            return [Card(f"* {card.text}", ""), *cards], False
        text = f'{word} "{path}" {section or ""}'.strip()
        return [card.saying(text)], path == (within.parent / name)

    @staticmethod
    def _find(name: str, folders: Sequence[Path]) -> Path | None:
        typed = os.path.expanduser(os.path.expandvars(name)).replace("\\", "/")  # noqa: PTH111
        places = (folder / typed for folder in folders)
        return next(filter(os.path.isfile, places), None)

    def _with_full_paths(self, card: Card) -> Card:
        """For the data of a file source, and for compiled device models."""

        def in_full(match: re.Match[str]) -> str:
            path = self._find(match[2] or match[3], self._folders)
            self._data += [path] if path else []
            quote = "'" if card.is_command else '"'
            return f"{match[1]}{quote}{path}{quote}" if path else match[0]

        if not (card.is_command or (card.word == ".model" and "file" in card.text.lower())):
            return card
        text = (_LOADS_A_FILE if card.is_command else _DATA_FILE).sub(in_full, card.text)
        return card if text == card.text else card.saying(text)


def _arguments(card: Card) -> list[str]:
    return ["".join(groups) for groups in _ARGUMENT.findall(card.text)[1:]]


def _section(cards: list[Card], wanted: str | None, path: Path) -> Iterator[Card]:
    """The cards between `.lib wanted` and `.endl`; without a name, those outside all sections."""
    has_sections = any(card.word.startswith(".endl") for card in cards)
    current, names = None, []
    for card in cards:
        if has_sections and card.word == ".lib" and len(arguments := _arguments(card)) == 1:
            names.append(current := arguments[0].lower())
        elif card.word.startswith(".endl"):
            current = None
        elif current == (wanted and wanted.lower()):
            yield card
    if wanted and wanted.lower() not in names:
        raise BadInput(f"{path} has no section {wanted!r}. {suggestion(wanted, names)}")
