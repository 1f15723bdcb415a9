import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rlexec, rlexec_json
from worlds import problem

from rlexec_jax import BadInput
from rlexec_jax.config.loading import load_config
from rlexec_jax.config.problems import build_problem
from rlexec_jax.config.targets_file import read_targets
from rlexec_jax.store.spreadsheets import Style, read_sheet, write_sheet

TARGETS = build_problem(
    load_config(
        problem(
            targets={
                "area": {"max": 3},
                "sides": {"equals": [1, 2], "tolerance": 0.1},
                "stress": {"min": 0.1, "max": 0.6},
                "table": {"min": -9},
            }
        )
    )
).targets
CLEAN = "area,stress.max\n1.5,0.25\n1200,2e-1\n"


def read(text):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    wanted, _ = read_targets(Path("t.csv"), TARGETS)
    return TARGETS.by_name(wanted.low), TARGETS.by_name(wanted.high)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").rstrip(),
        "Area;STRESS.MAX\n1,5;0,25\n1200;2E-01\n",
        "stress.max;area\n0.25;1.5\n.2;1200\n",
        '"area","stress.max"\n"1,5","0,25"\n"1200","0,2"\n',
        "sep=;\narea;stress.max\n1,500;0,250\n1200;0,2\n",
        f"Beams, 2027\n,\n\n{CLEAN}",
        f"Area\n{CLEAN}",
        ",area,,stress.max,\n\n,1.5,,0.25,\n,,,,\n,1200,,0.2,\n\n",
    ],
)
def test_a_file_as_people_save_it_means_the_same(text):
    low, high = read(text)
    assert (high["area"].tolist(), high["stress"].tolist()) == ([1.5, 1200], [0.25, 0.2])
    assert low["stress"].tolist() == [0.1, 0.1]


def test_elements_whole_vectors_empty_cells_and_a_single_column():
    low, high = read('sides[1],"table[1, 0]",table.min[0][1]\n5,\N{MINUS SIGN}1,\n,,4\n')
    assert low["sides"].tolist() == high["sides"].tolist() == [[1, 5], [1, 2]]
    assert low["table"].tolist() == [[[-9, -9], [-1, -9]], [[-9, 4], [-9, -9]]]
    assert read("sides\n2,5\n")[0]["sides"].tolist() == [[2.5, 2.5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("area,stres.max\n1,2\n", "unknown column 'stres.max'.*'stress.max'"),
        ("area,notes\n1,fine\n", "unknown column 'notes'"),
        ("aera,stres\n1,2\n", "unknown column 'aera'"),
        ("stress\n1\n", "unknown column 'stress'.*'stress.m"),
        ("area,AREA.max\n1,2\n", "set the same target"),
        ("area,stress.max\n1,0.05\n", "line 2: the min of stress is above its max"),
        ("area,stress.max\n1,5,0,25\n", "line 2 has 4 cells"),
        ("area,stress.max\n1,1\n\n2\n", "line 4 has 1 cells"),
        ("area,stress.max\n1,nan\n", "line 2, column stress.max: 'nan' is not a number"),
        ("area,stress.max\n5 mm,1\n", "'5 mm' is not a number"),
        ("area\n1e99\n", "too large"),
        ('area,stress.max\n"1,200",1\n', "'1,200' is ambiguous"),
        ("area;stress.max\n1.200;1\n", "'1.200' is ambiguous"),
        ("area;stress.max\n1,5;0.5\n", "'0.5' is ambiguous"),
        ("area;stress.max\n1.200,5;1\n", "is not a number"),
        ("1,2\n3,4\n", "no header"),
        ("area\n", "no rows"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("area\n" + "1\n" * 1_000_001, "at most 1,000,000 rows"),
    ],
    ids=range(20),
)
def test_an_unclear_file_is_refused_with_the_cause(text, words):
    with pytest.raises(BadInput, match=words):
        read(text)


@given(
    st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=5),
    st.sampled_from([Style(), Style(";", ","), Style("\t", ".")]),
)
def test_what_is_written_reads_back_exactly(numbers, style):
    write_sheet(Path("t.csv"), {"a": numbers, "b": numbers[::-1]}, style)
    found = read_sheet(Path("t.csv"), ["a", "b"]).numbers
    np.testing.assert_array_equal(found.T, [numbers, numbers[::-1]])


def test_a_name_that_looks_like_a_formula_stays_text():
    write_sheet(Path("t.csv"), {"=cmd()": ["@sum"], "n": [-1.5]}, Style())
    rows = list(csv.reader(Path("t.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["'=cmd()", "n"], ["'@sum", "-1.5"]]


def test_the_command_solves_a_file_and_shows_each_target():
    Path("w.py").write_text("def f(p):\n    return {'twice': 2 * p['n']}\n")
    Path("p.toml").write_text(
        'model = "m"\n[problem]\nworld = "w.py:f"\nparameters.n = { min = 1, max = 99, step = 1 }\n'
        'targets.twice = { equals = 14, tolerance = 0.5 }\n[executor]\nkind = "random"\n'
    )
    shown = [line.split() for line in rlexec("infer", "p.toml").stdout.splitlines()]
    assert ["n", "7"] in shown
    assert ["twice", "equals", "14,", "tolerance", "0.5", "14", "0.5", "yes"] in shown
    Path("t.csv").write_text("twice\n20\n21\n")
    rows = rlexec_json("infer", "p.toml", "--targets", "t.csv", status=3)["results"]
    assert [(row["design"], row["unmet"]) for row in rows[:1]] == [({"n": 10}, [])]
    assert rows[1]["unmet"] == ["twice"]
    refusal = rlexec_json("infer", "p.toml", "--targets", "t.csv", "--output", "t.csv", status=2)
    assert "overwrite the targets" in refusal["message"]
