"""What makes a short run start and end sooner. Only the command, which owns its process, may."""

import atexit
import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_UNUSED = {
    # For `render`. They take longer than all the rest of the start.
    "gymnax": ("seaborn", "matplotlib", "matplotlib.pyplot", "matplotlib.colors"),
    # JAX takes its QR from SciPy, which copies every name in NumPy.
    "scipy.linalg": ("numpy.f2py", "numpy.testing"),
}


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Spare the collector what will never be garbage: modules, and all that is left at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # A trace, or a result for each of many rows, is millions of objects that all stay.
        gc.set_threshold(100_000)
        gc.enable()
        atexit.register(gc.freeze)


class _Deferred(ModuleType):
    """Imports the real module on first use. `LazyLoader` would, on any `import` statement."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw() -> None:
    for name, module in list(sys.modules.items()):
        if isinstance(module, _Deferred):
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if parent in sys.modules and not isinstance(sys.modules[parent], _Deferred):
                delattr(sys.modules[parent], child)


def import_libraries() -> None:
    """Each without the slow modules that it imports and a run does not use."""
    for library, unused in _UNUSED.items():
        if any(name in sys.modules for name in (library, *unused)):
            continue
        for name in unused:
            sys.modules[name] = _Deferred(name)
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(importlib.import_module(parent), child, sys.modules[name])
        try:
            importlib.import_module(library)
        finally:
            _withdraw()
