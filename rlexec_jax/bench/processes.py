"""Each measurement is a process of its own, so that none inherits another's state."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from rlexec_jax.core.errors import BadInput

# What `ru_maxrss` counts: bytes on macOS, and kibibytes elsewhere.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Failed(RuntimeError):
    pass


def refuse(reason: str) -> NoReturn:
    """End a measuring process so that `run_module` raises `BadInput`."""
    print(reason, file=sys.stderr)
    sys.exit(2)


def run_module(
    module: str, arguments: list[str], cache: Path, variables: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The JSON that the module prints, with its `seconds` from start to exit and `peak_bytes`."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "RLEXEC_BENCH_START": repr(start := time.time()),
        **(variables or {}),
    }
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", module, *arguments]
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except BaseException:
            process.kill()
            process.wait()
            raise
        process.returncode = os.waitstatus_to_exitcode(status)
        measured = {"seconds": time.time() - start, "peak_bytes": usage.ru_maxrss * RSS_UNIT}
        output.seek(0)
        errors.seek(0)
        if process.returncode in (0, 3):
            return measured | json.loads(output.readlines()[-1])
        cause = (errors.read().strip().splitlines() or ["no message"])[-1].removeprefix("error: ")
    if process.returncode == 2:
        raise BadInput(cause)
    raise Failed(f"{module} ended with status {process.returncode}: {cause}")
