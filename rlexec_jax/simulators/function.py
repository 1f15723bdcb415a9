"""Any Python function of one design as a world."""

import functools
import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cloudpickle

from rlexec_jax.core.errors import blame
from rlexec_jax.simulators.contents import contents_of
from rlexec_jax.simulators.files import data_files, fingerprint
from rlexec_jax.simulators.sources import Sources
from rlexec_jax.simulators.world import Answer, Call, Measured


class FunctionWorld:
    """Workers import a function that has a module; any other is sent with the values it uses."""

    def __init__(self, function: Callable[..., Any], files: Iterable[Path] = ()) -> None:
        self.name = _name(function)
        self.files = data_files(files)
        with blame(f"problem.world: {self.name} cannot be sent to a worker process"):
            pickled = cloudpickle.dumps(function)
            contents, modules = contents_of(function)
        sources = Sources.reached_from(modules, own=getattr(function, "__module__", None))
        self.fingerprint = fingerprint([contents, *sources.contents()], self.files)
        self.start: Callable[[Path], Call] = functools.partial(_load, sources, pickled)

    def present(self, stored: Measured) -> Measured | None:
        return stored


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__name__") else type(function)
    file = getattr(sys.modules.get(getattr(named, "__module__", "")), "__file__", None)
    return f"{Path(file).name}:{named.__name__}" if file else named.__name__


def _load(sources: Sources, pickled: bytes, folder: Path) -> Call:
    sys.meta_path.insert(0, sources)
    function = pickle.loads(pickled)
    return lambda inputs, fresh: Answer(function(inputs))
