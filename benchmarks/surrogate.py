"""The surrogate route on the BSIM4 op-amp, in real simulations, beside CMA-ES and Optuna.

Usage: python benchmarks/surrogate.py [trained] [policy] [single] [--sets N] [--keep FOLDER]
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import optuna

import rlexec_jax as rl
from rlexec_jax.config.loading import load_config

CONFIG = Path(__file__).parents[1] / "configs/ngspice/opamp.toml"
TARGETS = load_config(CONFIG).problem.targets
SINGLE_SETS = 20
# To show which sets are feasible, CMA-ES has this many simulations a set, shared among them.
POPULATION, SIMULATIONS_A_SET = 12, 880


class Optuna(rl.BaseExecutor):
    """TPE with its defaults, from the default design, on the miss that `cmaes` minimises."""

    def run(self) -> rl.Result:
        context = self.build_optimization_context()
        parameters = context.problem.parameters
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=context.config.seed))
        study.enqueue_trial(dict(zip(parameters.names, parameters.default_position, strict=True)))
        while len(context.open_sets()):
            trial = study.ask()
            position = [trial.suggest_float(name, 0, 1) for name in parameters.names]
            study.tell(trial, float(context.step_world(position).miss))
        return context.finish_search()


def run(mode: str, models: Path, overrides: dict, wanted: np.ndarray | None = None) -> rl.Result:
    file = None
    if wanted is not None:
        file = models.with_suffix(".csv")
        np.savetxt(file, wanted, delimiter=",", header=",".join(TARGETS), comments="")
    options = {"mode": mode, "models": models, "overrides": overrides, "targets": file}
    result = rl.make_executor(CONFIG, display=False, **options).run()
    if result.error:
        raise result.error
    return result


def met(result: rl.Result) -> np.ndarray:
    return np.array([row["finish"] == "satisfied" for row in result.details["results"]])


def holds_in_a_fresh_ngspice(netlist: str, values: np.ndarray) -> bool:
    """By the netlist as it was written, with none of the product's code."""
    output = subprocess.run(["ngspice", "-b", netlist], capture_output=True, text=True).stdout
    printed = dict(re.findall(r"^(\w+)\s*=\s*(\S+)", output, re.MULTILINE))
    return all(
        float(printed[name]) <= value if target.min is None else float(printed[name]) >= value
        for (name, target), value in zip(TARGETS.items(), values, strict=True)
    )


def report(title: str, result: rl.Result, wanted: np.ndarray, feasible: np.ndarray) -> None:
    rows, solved = result.details["results"], met(result)
    tried = np.where(solved, [row["evaluations"] for row in rows], np.inf)[feasible]
    confirmed = sum(
        holds_in_a_fresh_ngspice(rows[i]["netlist"], wanted[i]) for i in np.flatnonzero(solved)
    )
    median, ninth = np.quantile(tried, [0.5, 0.9], method="higher")
    print(
        f"{title}: {solved[feasible].sum()} of {feasible.sum()} feasible sets met, and "
        f"{solved[~feasible].sum()} others; {confirmed} of {solved.sum()} hold in a fresh ngspice. "
        f"Designs tried for a feasible set: median {median:g}, 90% within {ninth:g}, "
        f"most {tried.max():g}. Simulations in all: {result.details['evaluations']:,}",
        flush=True,
    )


def feasibility(folder: Path, wanted: np.ndarray) -> np.ndarray:
    file = folder / f"feasible-{len(wanted)}.npy"
    if not file.exists():
        budget = SIMULATIONS_A_SET * len(wanted)
        table = {"kind": "cmaes", "population": POPULATION, "maximum_evaluations": budget}
        np.save(file, met(run("infer", folder / "cmaes", {"executor": table}, wanted)))
    feasible = np.load(file)
    print(f"CMA-ES meets {feasible.sum()} of {len(wanted)} drawn sets", flush=True)
    return feasible


def trained(folder: Path, wanted: np.ndarray, feasible: np.ndarray) -> None:
    details = run("train", folder / "trained", {}).details
    errors = ", ".join(f"{name} {error:.2%}" for name, error in details["held_out_error"].items())
    print(f"{details['evaluations']:,} training simulations; held-out error: {errors}", flush=True)
    report("search", run("infer", folder / "trained", {}, wanted), wanted, feasible)


def policy(folder: Path, wanted: np.ndarray, feasible: np.ndarray) -> None:
    agent = {"executor.kind": "rl"}
    print(f"PPO takes {run('train', folder / 'trained', agent).steps:,} steps on the ensemble")
    limits = {"executor.maximum_inference_steps": 100, "executor.maximum_evaluations": 10**6}
    report("PPO", run("infer", folder / "trained", agent | limits, wanted), wanted, feasible)


def single(wanted: np.ndarray) -> None:
    """Each run has an empty model, and every call of the simulator counts."""
    contenders = {
        "surrogate": ({"kind": "surrogate"}, 600),
        "cmaes, population 9": ({"kind": "cmaes", "population": 9}, 600),
        "cmaes, population 5": ({"kind": "cmaes", "population": 5}, 600),
        "Optuna": ({"kind": Optuna}, 300),
    }
    for title, (table, most) in contenders.items():
        counts = []
        for seed, values in enumerate(wanted):
            overrides = {"seed": seed, "executor": table | {"maximum_evaluations": most}}
            with tempfile.TemporaryDirectory() as empty:
                result = run("infer", Path(empty, "models"), overrides, values[None])
            counts.append(result.details["evaluations"] if met(result)[0] else np.inf)
        print(
            f"{title}: {np.isfinite(counts).sum()} of {len(counts)} met within {most:,} "
            f"simulations; median {np.median(counts):g}; each: {sorted(counts)}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["trained", "policy", "single"])
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder for the models and the feasible sets")
    options = parser.parse_args()
    ends = np.array([target.vary for target in TARGETS.values()]).T
    wanted = np.random.default_rng(2027).uniform(*ends, (options.sets, len(TARGETS)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        feasible = feasibility(folder, wanted)
        if "trained" in options.parts:
            trained(folder, wanted, feasible)
        if "policy" in options.parts:
            policy(folder, wanted, feasible)
        if "single" in options.parts:
            single(wanted[feasible][:SINGLE_SETS])


if __name__ == "__main__":
    rl.use_all_cores()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    main()
