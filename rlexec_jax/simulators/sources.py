"""The user's modules that a function reaches, as they were when the run began.

Workers import these copies, so an edit during a run changes neither it nor what it caches.
"""

import contextlib
import dis
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Self

_INSTALLED = (
    Path(__file__).parents[1],
    Path(sysconfig.get_path("stdlib")),
    *map(Path, [*site.getsitepackages(), site.getusersitepackages()]),
)


@dataclass(frozen=True)
class Sources:
    """In a worker, it is the first finder of `sys.meta_path`."""

    modules: dict[str, tuple[str, bytes]]

    @classmethod
    def reached_from(cls, names: Iterable[str], own: str | None) -> Self:
        """Of installed packages, only the function's `own` module counts."""
        modules, waiting, seen = {}, set(names), {"__main__"}
        while waiting := waiting - seen:
            seen.add(name := waiting.pop())
            waiting.add(name.rpartition(".")[0] or name)
            path = _file_of(name)
            if path and (name == own or not any(map(path.is_relative_to, _INSTALLED))):
                modules[name] = str(path), path.read_bytes()
                package = name if path.stem == "__init__" else name.rpartition(".")[0]
                # It may be compiled code, or a broken file that is imported only on some branch.
                with contextlib.suppress(SyntaxError, ValueError):
                    code = compile(modules[name][1], path, "exec")
                    waiting.update(imported_names(list(instructions(code)), package))
        return cls(modules)

    def contents(self) -> list[bytes]:
        return sorted(Path(path).name.encode() + source for path, source in self.modules.values())

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        file, source = self.modules.get(name, ("", b""))
        if not file.lower().endswith(".py"):
            return None
        return importlib.util.spec_from_file_location(name, file, loader=_Copy(name, file, source))


class _Copy(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec")


def is_from_a_path(module: ModuleType) -> bool:
    """Whether it was run from a file, and not imported by name."""
    attributes = getattr(module, "__dict__", {})
    return attributes.get("__spec__") is None and "__file__" in attributes


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def imported_names(steps: Sequence[dis.Instruction], package: str | None) -> Iterator[str]:
    """Every name that the code's import statements may mean as a module."""
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                yield name
                yield from (f"{name}.{member}" for member in members.argval or ())


def _file_of(name: str) -> Path | None:
    if name in sys.modules:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    else:
        spec = _find(name)
        file = spec.origin if spec and spec.has_location else None
    return Path(file).absolute() if file and Path(file).is_file() else None


def _find(name: str) -> ModuleSpec | None:
    """Imports nothing, where `importlib.util.find_spec` would import the packages above."""
    parent, _, last = name.rpartition(".")
    if not parent:
        with contextlib.suppress(ValueError):
            return importlib.util.find_spec(name)
        return None
    above = _find(parent)
    folders = above and above.submodule_search_locations
    return PathFinder.find_spec(last, list(folders)) if folders else None
