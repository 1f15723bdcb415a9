"""Policies beside searches on design problems, and `cmaes` beside SciPy.

Usage: python benchmarks/designs.py [searches] [policies | a problem's name]
"""

import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from scipy.optimize import differential_evolution

import rlexec_jax as rl
from rlexec_jax.config.loading import load_config
from rlexec_jax.config.problems import build_problem
from rlexec_jax.problems.problem import Problem
from rlexec_jax.problems.targets import TargetSet

CONFIGS = Path(__file__).parents[1] / "configs"
SETS = 1000
PROBLEMS = ("opamp", "opamp_variation", "low_pass", "heat_sink")
VECTORISED = {"vectorized": True, "updating": "deferred"}
OPTIMA = {
    "speed_reducer": ("weight", 2994.4244658),
    "tension_spring": ("weight", 0.012665232788),
    "pressure_vessel": ("cost", 6059.714335),
}


def run(config: Path, mode: str, folder: Path, **options: object) -> rl.Result:
    result = rl.make_executor(config, mode=mode, models=folder, display=False, **options).run()
    if result.error:
        raise result.error
    return result


def write_targets(path: Path, problem: Problem, wanted: TargetSet) -> Path:
    values = np.where(np.isfinite(wanted.low), wanted.low, wanted.high)
    header = ",".join(problem.targets.element_names)
    np.savetxt(path, values, delimiter=",", header=header, comments="")
    return path


def met(result: rl.Result) -> np.ndarray:
    return np.array([row["finish"] == "satisfied" for row in result.details["results"]])


def outcome(result: rl.Result) -> str:
    evaluations = np.median([row["evaluations"] for row in result.details["results"]])
    return f"{met(result).mean():.1%} met, median evaluations {evaluations:,.0f}"


def misses(problem: Problem, positions: jax.Array, wanted: TargetSet) -> jax.Array:
    """[set, design]."""
    measured = problem.targeted(jax.vmap(problem.measure)(problem.parameters.at(positions)))
    return problem.targets.judge(TargetSet(*(side[:, None] for side in wanted)), measured).miss


def best_single_design(problem: Problem, wanted: TargetSet) -> float:
    @jax.jit
    def loss(positions: jax.Array) -> jax.Array:
        miss = misses(problem, positions.T, wanted)
        # The second term only leads the way to where some set is met.
        return (miss > 0).mean(axis=0) + 1e-7 * miss.clip(max=1000).mean(axis=0)

    cube = [(0, 1)] * len(problem.parameters)
    found = differential_evolution(
        loss, cube, popsize=30, maxiter=500, tol=0, polish=False, rng=0, **VECTORISED
    )
    return 1 - found.fun


def policies(name: str, folder: Path) -> None:
    """A set counts as feasible if `cmaes` meets it."""
    config = CONFIGS / f"{name}.toml"
    problem = build_problem(load_config(config))
    keys = jax.random.split(jax.random.key(2027), 3 * SETS // 2)
    drawn = jax.device_get(jax.vmap(problem.targets.draw)(keys))
    file = write_targets(folder / "drawn.csv", problem, drawn)
    feasible = met(run(config, "infer", folder, targets=file, overrides={"executor.kind": "cmaes"}))
    wanted = TargetSet(*(side[feasible][:SETS] for side in drawn))
    file = write_targets(folder / "feasible.csv", problem, wanted)
    print(f"{name}: {feasible.mean():.1%} of drawn sets are feasible; of {len(wanted.low)} such:")

    start = time.perf_counter()
    run(config, "train", folder)
    print(f"  policy (trained in {time.perf_counter() - start:.0f} s):", end=" ")
    print(outcome(run(config, "infer", folder, targets=file)))
    on_feasible = run(config, "eval", folder, targets=file).details["success_rate"]
    on_all = run(config, "eval", folder, overrides={"eval.num_envs": SETS}).details["success_rate"]
    print(f"  policy by eval: {on_feasible:.1%}; on all drawn sets {on_all:.1%}")
    if name == "opamp_variation":
        return
    lookup = {"kind": "random", "population": 1024, "maximum_inference_steps": 98}
    for title, executor in (
        ("cmaes", {"kind": "cmaes", "attempts": 1}),
        ("100,352 random", lookup),
    ):
        result = run(config, "infer", folder, targets=file, overrides={"executor": executor})
        print(f"  {title}: {outcome(result)}")
    print(f"  best single design: {best_single_design(problem, wanted):.1%} met", flush=True)


def with_scipy(problem: Problem, wanted: TargetSet) -> int:
    """The same compiled world and miss. It stops on success, and restarts within 1,000 steps."""
    loss = jax.jit(lambda positions, wanted: misses(problem, positions.T, wanted)[0])
    cube, solved = [(0, 1)] * len(problem.parameters), 0
    for row in range(len(wanted.low)):
        one = jax.device_put(TargetSet(*(side[row : row + 1] for side in wanted)))
        left, random = 1000, np.random.default_rng(row)
        while left > 0:
            found = differential_evolution(
                lambda positions, one=one: np.asarray(loss(positions, one)),
                cube,
                maxiter=left,
                callback=lambda intermediate_result: intermediate_result.fun == 0,
                polish=False,
                rng=random,
                **VECTORISED,
            )
            left = left - found.nit if found.fun else 0
        solved += found.fun == 0
    return solved


def searches(name: str, folder: Path) -> None:
    """100 sets whose cost target is 0.1% to 1% above the best known."""
    config, (cost, optimum) = CONFIGS / f"{name}.toml", OPTIMA[name]
    problem = build_problem(load_config(config))
    wanted = TargetSet(*(np.tile(side, (100, 1)) for side in problem.targets.configured))
    limits = optimum * np.linspace(1.001, 1.01, 100)
    wanted.high[:, problem.targets.element_names.index(cost)] = limits
    file = folder / "costs.csv"
    np.savetxt(file, limits, header=cost, comments="")
    print(f"{name}:")
    for compiled in ("compiling", "from the compile cache", "again in this process"):
        if "again" not in compiled:
            jax.clear_caches()
        start = time.perf_counter()
        result = run(config, "infer", folder, targets=file)
        print(
            f"  cmaes, {compiled}: {met(result).sum()} met in {time.perf_counter() - start:.2f} s"
        )
    start = time.perf_counter()
    solved = with_scipy(problem, wanted)
    print(f"  SciPy: {solved} met in {time.perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    rl.use_all_cores()
    parts = sys.argv[1:] or ["policies", "searches"]
    with tempfile.TemporaryDirectory() as scratch:
        jax.config.update("jax_compilation_cache_dir", scratch + "/cache")
        for name in OPTIMA if "searches" in parts else ():
            searches(name, Path(scratch))
        for name in PROBLEMS:
            if {name, "policies"}.intersection(parts):
                policies(name, Path(scratch))
