"""What a peer's process is asked to do, and how it reports."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

from rlexec_jax.bench.processes import RSS_UNIT, refuse


class Work:
    """The configuration on the command line. Reading it is not on the peer's clock."""

    def __init__(self) -> None:
        before = time.time()
        from rlexec_jax.config.agents import choose_agent
        from rlexec_jax.config.loading import load_config

        request = json.loads(sys.argv[1])
        self.scored: bool = request["scored"]
        self.config = load_config(request["config"], request["overrides"])
        self.agent = choose_agent(self.config).settings
        self.steps = self.config.executor.maximum_training_steps
        if self.agent.get("conv") or self.config.problem:
            refuse("only networks without convolutions, on a gymnax task, are compared")
        self._start = float(os.environ["RLEXEC_BENCH_START"]) + time.time() - before

    def report(
        self, steps: int, seconds: float, compile_seconds: float | None, score: Callable[[], Any]
    ) -> None:
        """Call it as soon as training ends: scoring counts toward neither time nor memory."""
        figures = {
            "steps": steps,
            "steps_per_second": steps / seconds,
            "compile_seconds": compile_seconds,
            "seconds": time.time() - self._start,
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT,
        }
        print(json.dumps(figures | ({"score": score()} if self.scored else {})))
