"""Gymnasium environments: a batch of them on the host, and what stands for one on the device.

The loop resets an environment when its episode ends, so Gymnasium's auto-reset takes no part.
"""

import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlexec_jax.core import quality
from rlexec_jax.core.agent import static
from rlexec_jax.core.environment import FAILURES, Outcome, Start
from rlexec_jax.core.errors import Interrupted
from rlexec_jax.core.host import ask
from rlexec_jax.core.spaces import Part, Space
from rlexec_jax.envs import gymnasium_spaces

_POLL_SECONDS = 0.1


class _Figures(NamedTuple):
    """What an answer holds besides the observation, as the columns of one array."""

    reward: Any
    terminated: Any
    truncated: Any
    satisfaction_quality: Any
    success: Any
    failed_evaluations: Any


class Remote(struct.PyTreeNode):
    """The device's side. The state of an episode stays on the host."""

    observation_space: Space = static()
    action_space: Space = static()
    tells_success: bool = static()
    restarts_itself = False
    costly_reset = True

    def for_episode(self, task: Any, episode: jax.Array) -> "Remote":
        return self

    def reset(self, key: jax.Array) -> Start:
        observation, _, info = self._ask(jax.random.bits(key, (), jnp.uint32))
        return Start(observation, (), info)

    def step(self, key: jax.Array, state: Any, action: Any) -> Outcome:
        observation, figures, info = self._ask(self.action_space.split(action))
        return Outcome(observation, (), *figures[:3], info)

    def restart(self, ended_state: Any, fresh: Start) -> Start:
        return fresh

    def _ask(self, request: Any) -> tuple[Any, _Figures, dict[str, Any]]:
        space = self.observation_space
        like = [jax.ShapeDtypeStruct(part.shape, part.dtype) for part in space.parts()]
        parts, row = ask(request, (like, jax.ShapeDtypeStruct((len(_Figures._fields),), "float32")))
        figures = _Figures(*row)
        info = {
            quality.KEY: figures.satisfaction_quality,
            FAILURES: jnp.int32(figures.failed_evaluations),
        }
        if self.tells_success:
            info["success"] = figures.success > 0
        return space.join(parts), figures, info


class GymnasiumBatch:
    """The host's side. Calls run in a thread of their own, so that a stop need not wait for one."""

    has_state = True

    def __init__(self, make: Callable[[], Any], should_stop: Callable[[], bool]) -> None:
        self._make = make
        self._should_stop = should_stop
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._abandoned = False
        self._waiting_since = math.inf
        self._envs: list[Any] = []
        self.termination_is_success = True
        threading.Thread(target=self._serve, name="rlexec-gymnasium", daemon=True).start()

    def first(self) -> Any:
        self._envs.append(self.call(self._make))
        return self._envs[0]

    def reset(self, requests: np.ndarray, rows: np.ndarray) -> Any:
        with self._waiting():
            self._envs += [self._make() for _ in range(len(self._envs), len(requests))]
            pairs = zip(rows.tolist(), requests[rows].tolist(), strict=True)
            starts = [self._envs[row].reset(seed=seed) for row, seed in pairs]
        steps = [(observation, 0.0, False, False, info) for observation, info in starts]
        return self._answers(steps, rows, len(requests))

    def step(self, requests: list[np.ndarray], rows: np.ndarray) -> Any:
        envs = self._envs
        actions = gymnasium_spaces.from_parts(self._action_space, [x[rows] for x in requests])
        pairs = zip(rows.tolist(), actions, strict=True)
        with self._waiting():
            steps = [envs[row].step(action) for row, action in pairs]
        return self._answers(steps, rows, len(requests[0]))

    def close(self) -> None:
        if not self._abandoned:
            # The run's result is worth more than an error in tidying up.
            with suppress(Interrupted, Exception):
                self.call(lambda: [env.close() for env in self._envs])
        self._jobs.put(None)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`run`, for a function that is all the environments' own code."""
        return self.run(self._waiting()(function), *arguments)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._abandoned:
            raise Interrupted
        replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._jobs.put((function, arguments, replies))
        while True:
            with suppress(queue.Empty):
                result, error = replies.get(timeout=_POLL_SECONDS)
                if error:
                    raise error
                return result
            # A quick step ends by itself, and the thread is never left in the middle of JAX's work.
            if time.monotonic() - self._waiting_since > _POLL_SECONDS and self._should_stop():
                self._abandoned = True
                raise Interrupted

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = math.inf
        if self._abandoned:
            raise Interrupted

    def _serve(self) -> None:
        for function, arguments, replies in iter(self._jobs.get, None):
            try:
                with jax.default_prng_impl("threefry2x32"):  # As in the run's own thread.
                    replies.put((function(*arguments), None))
            except BaseException as error:
                replies.put((None, error))

    @functools.cached_property
    def _action_space(self) -> Any:
        return self._envs[0].action_space

    @functools.cached_property
    def _observation_space(self) -> Any:
        return self._envs[0].observation_space

    @functools.cached_property
    def _parts(self) -> list[Part]:
        return gymnasium_spaces.convert(self._observation_space, "observation_space").parts()

    def _answers(self, steps: list[Any], rows: np.ndarray, size: int) -> Any:
        parts = [np.zeros((size, *part.shape), part.dtype) for part in self._parts]
        figures = np.zeros((size, len(_Figures._fields)), np.float32)
        if steps:
            observations, *scalars, infos = zip(*steps, strict=True)
            found = gymnasium_spaces.to_parts(self._observation_space, list(observations))
            for part, values in zip(parts, found, strict=True):
                part[rows] = values.reshape(len(rows), *part.shape[1:])
            figures[rows, :3] = np.transpose([np.ravel(column) for column in scalars])
            usual = np.nan, self.termination_is_success, 0
            figures[rows, 3:] = usual
            for row, info in zip(rows.tolist(), infos, strict=True):
                if info:
                    given = map(info.get, _Figures._fields[3:], usual)
                    figures[row, 3:] = [np.asarray(value, float).item() for value in given]
        return parts, figures
