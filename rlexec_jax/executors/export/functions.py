"""The functions that are exported, each with a description of what it takes and gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core.agent_env import RLAgentEnv
from rlexec_jax.core.spaces import Box, Discrete, Space
from rlexec_jax.envs.design import DesignAdapter, DesignState, Point
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.problems.targets import TargetSet

PLATFORMS = ("cpu", "cuda", "tpu")
_BATCH = "batch"


class Function(NamedTuple):
    exported: jax.export.Exported
    note: dict[str, Any]


def policy(pairing: Pairing, weights: Any) -> Function:
    """From raw observations to greedy actions. It takes `info` or `key` only if the agent does."""
    start, agent = pairing.layout.start, pairing.agent
    act = _greedy(pairing, weights)
    optional = {"info": start.info, "key": jax.ShapeDtypeStruct((2,), np.uint32)}
    needed = _needed(act, start.observation, optional)
    exported = _export(act, start.observation, **needed)
    observation = jax.tree.map(
        lambda array, space: _array(array) | _bounds(space),
        start.observation,
        _parts(agent.observation_space),
    )
    action = jax.tree.map(lambda space: _array(space) | _bounds(space), _parts(agent.action_space))
    call = ", ".join(["observation", *(f"{name}={name}" for name in needed)])
    note = {
        "call": f"action = policy.call({call})",
        "inputs": {"observation": observation} | jax.tree.map(_array, needed),
        "outputs": {"action": action},
    }
    return Function(exported, note)


def is_plain_problem(pairing: Pairing, function: Function) -> bool:
    """Whether the policy sees a problem's own observation and nothing else, and moves as stated."""
    own = pairing.agent_env_class
    unchanged = own.reset is RLAgentEnv.reset and own.step is RLAgentEnv.step
    is_problem = isinstance(pairing.env_data.environment, DesignAdapter)
    return is_problem and unchanged and len(function.note["inputs"]) == 1


def designer(pairing: Pairing, weights: Any) -> Function:
    """A problem's policy in the designer's terms: from measurements to the next design to try."""
    adapter: Any = pairing.env_data.environment
    env, params, problem = adapter.env, adapter.params, adapter.params.problem
    parameters, targets, act = problem.parameters, problem.targets, _greedy(pairing, weights)

    def step(position: jax.Array, measurements: dict[str, Any], wanted: dict[str, Any]) -> Any:
        at_corners = measurements if problem.corners else jax.tree.map(_one_row, measurements)
        measured = problem.targeted(at_corners)
        bounds = TargetSet(*(_side(targets.each, wanted, *side) for side in _SIDES))
        point = Point(position, parameters.at(position), None, measured)
        state = DesignState(0, point, bounds, targets.judge(bounds, measured))
        moved = jnp.clip(env.move(position, act(env.get_obs(state, params)), params), 0, 1)
        design = parameters.by_name(parameters.at(moved).astype(jnp.float32))
        return {"position": moved, "design": design, "satisfied": state.verdict.satisfied}

    corners = (problem.num_corners,) if problem.corners else ()
    inputs = {
        "position": _floats(len(parameters)),
        "measurements": {target.name: _floats(*corners, *target.shape) for target in targets.each},
        "targets": {t.name: {key: _floats(*t.shape) for key in t.keys} for t in targets.each},
    }
    note = {
        "call": "proposal = designer.call(position, measurements, targets)",
        "inputs": jax.tree.map(_array, inputs),
        "outputs": {"proposal": jax.tree.map(_array, jax.eval_shape(step, *inputs.values()))},
        "parameters": parameters.names,
        "first_position": parameters.default_position.tolist(),
        "first_design": dict(zip(parameters.names, parameters.default.tolist(), strict=True)),
        "episode_steps": int(params.max_steps_in_episode),
    }
    return Function(_export(step, *inputs.values()), note)


_SIDES = (("min", -np.inf), ("max", np.inf))


def _side(each: Any, wanted: dict[str, Any], key: str, absent: float) -> jax.Array:
    given = [wanted[t.name].get(key, wanted[t.name].get("equals", absent)) for t in each]
    whole = [jnp.broadcast_to(x, t.shape).ravel() for x, t in zip(given, each, strict=True)]
    return jnp.concatenate(whole, dtype=jnp.float32)


def _greedy(pairing: Pairing, weights: Any) -> Callable[..., Any]:
    """For one environment. The weights become constants of the program."""
    agent, weights = pairing.agent, jax.device_get(weights)
    nothing = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), pairing.layout.start.info)

    def act(observation: Any, info: Any = None, key: Any = None) -> Any:
        words = jnp.zeros(2, np.uint32) if key is None else key
        noise = agent.draw_noise(jax.random.wrap_key_data(words, impl="threefry2x32"))
        known, held = jax.tree.map(jnp.asarray, (nothing | (info or {}), weights))
        action, _ = pairing.agent_env.compute_action(held, observation, known, noise, True)
        return agent.action_space.clip(action)

    return act


def _needed(act: Callable[..., Any], observation: Any, optional: dict[str, Any]) -> dict[str, Any]:
    """Those of `key` and of the entries of `info` that an action depends on."""
    inputs = (observation, optional["info"], optional["key"])
    kept = set(jax.export.export(jax.jit(act))(*inputs).module_kept_var_idx)
    leaves, structure = jax.tree.flatten(inputs)
    _, info, key = jax.tree.unflatten(structure, [index in kept for index in range(len(leaves))])
    used = {name: x for name, x in optional["info"].items() if any(jax.tree.leaves(info[name]))}
    return ({"info": used} if used else {}) | ({"key": optional["key"]} if key else {})


def _export(function: Callable[..., Any], *inputs: Any, **named: Any) -> jax.export.Exported:
    (batch,) = jax.export.symbolic_shape(_BATCH)
    inputs, named = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype), (inputs, named)
    )
    return jax.export.export(jax.jit(jax.vmap(function)), platforms=PLATFORMS)(*inputs, **named)


def _parts(space: Space) -> Any:
    return space.join(space.parts())


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _one_row(array: jax.Array) -> jax.Array:
    return array[None]


def _array(like: Any) -> dict[str, Any]:
    return {"shape": [_BATCH, *like.shape], "dtype": np.dtype(like.dtype).name}


def _bounds(space: Box | Discrete) -> dict[str, Any]:
    """One number where every element has the same. An infinite one is null in the note."""
    if isinstance(space, Discrete):
        return {"min": 0, "max": space.n - 1}
    sides = {"min": space.low, "max": space.high}
    return {key: (x.flat[0] if np.unique(x).size == 1 else x).tolist() for key, x in sides.items()}
