"""The hardware and the versions behind a result."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import cpuinfo
import jax
import psutil

from rlexec_jax.core.cores import usable_cores

_PACKAGES = ("rlexec-jax", "jax", "flax", "optax", "gymnax", "rejax", "stable-baselines3", "torch")


def describe_machine() -> dict[str, Any]:
    """Call it last: it starts JAX, which takes an accelerator for itself."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.processor()),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "accelerators": [d.device_kind for d in jax.local_devices() if d.platform != "cpu"],
        "versions": versions,
    }
