"""The code in the README and the docs, and the shipped configurations."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import ROOT, rlexec

from rlexec_jax import PPO, make_executor
from rlexec_jax.config import problem_schema, schema
from rlexec_jax.config.agents import choose_agent
from rlexec_jax.config.loading import load_config

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_on_a_page_run(page):
    """A block with a title is a file. Other Python is run, and so is each `rlexec` line of `sh`."""
    Path("configs").symlink_to(ROOT / "configs")
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
            assert language != "toml" or load_config(title).model
        elif language == "python":
            done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert ": error" not in done.stderr
        elif language == "sh":
            for line in re.findall("^rlexec (.*)", text, re.MULTILINE):
                done = rlexec(*shlex.split(line, comments=True))
                assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_a_shipped_configuration_runs(path):
    trains = "kind" not in tomllib.loads(path.read_text()).get("executor", {})
    brief = {"executor.maximum_training_steps": 16_384, "executor.maximum_inference_steps": 3}
    result = make_executor(
        path, mode="train" if trains else "infer", overrides=brief, display=False
    ).run()
    assert (result.finish, result.steps) == ("limit", 16_384 if trains else 3)


def test_the_reference_has_every_key_and_ppos_defaults():
    reference = (ROOT / "docs/configuration.md").read_text()
    for table in (schema.EnvConfig, schema.RLExecutorConfig, schema.EvalConfig):
        assert [key for key in table.model_fields if f"| `{key}` |" not in reference] == []
    problems = (ROOT / "docs/problems.md").read_text()
    for table in (problem_schema.ParameterConfig, problem_schema.TargetConfig):
        assert [key for key in table.model_fields if key not in problems] == []

    def stated(key, column):
        cell = re.search(rf"^\| `{key}` \|.*", reference, re.MULTILINE)[0].split("|")[column]
        value = tomllib.loads(f"value = {cell.strip(' `')}")["value"]
        return tuple(value) if isinstance(value, list) else value

    defaults = choose_agent(load_config({"model": "m", "env": {"id": "x"}})).settings
    assert {key: stated(key, 2) for key in defaults if key != "kind"} | {"kind": "ppo"} == defaults
    assert {key: stated(key, 3) for key in PPO.defaults_for_problems} == PPO.defaults_for_problems
