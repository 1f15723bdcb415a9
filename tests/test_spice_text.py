"""Reading SPICE: its numbers, in configurations and files of targets too, and its cards."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlexec_jax.config.problem_schema import ProblemConfig
from rlexec_jax.config.validation import validate
from rlexec_jax.core.errors import BadInput
from rlexec_jax.simulators.numbers import spice_number
from rlexec_jax.simulators.spice import output
from rlexec_jax.simulators.spice.cards import assignments, read_cards
from rlexec_jax.simulators.spice.includes import Netlist
from rlexec_jax.simulators.spice.parameters import filled, with_places
from rlexec_jax.simulators.spice.script import Definition, Script
from rlexec_jax.store.spreadsheets import read_sheet

POWERS = {"T": 12, "g": 9, "Meg": 6, "MEG": 6, "k": 3, "K": 3, "m": -3, "u": -6, "n": -9, "f": -15}


def table(world="amp.cir", x=None, y=None, **keys):
    parameters, targets = {"x": x or {"min": 1, "max": 2}}, {"y": y or {"min": 1}}
    return validate(
        ProblemConfig, {"world": world, "parameters": parameters, "targets": targets} | keys
    )


def sheet(text):
    Path("t.csv").write_text(text)
    return read_sheet(Path("t.csv"), ["a", "3dB"]).numbers.tolist()


def test_a_number_means_what_it_means_to_ngspice():
    texts = ["10u", "2.2Meg", "1K", "10pF", "3fF", "1f", "5mA", "1.8V", "2mil", "4GHz", "1e3k"]
    texts += [".5T", "180nm", "10kOhm", "-3ms", "7MEGHZ", "2Hz", "10\N{MICRO SIGN}"]
    sources = "".join(f"v{i} n{i} 0 dc {text}\n" for i, text in enumerate(texts))
    deck = f"t\n{sources}.control\nop\nprint allv\nquit\n.endc\n.end\n"
    printed = subprocess.run(["ngspice", "-b"], input=deck, capture_output=True, text=True).stdout
    found = {texts[int(i)]: float(x) for i, x in re.findall(r"^n(\d+) = (\S+)", printed, re.M)}
    assert {text: spice_number(text) for text in texts} == pytest.approx(found, rel=1e-6, abs=0)


@given(st.decimals(-1000, 1000, places=4), st.sampled_from(list(POWERS)), st.sampled_from("FVs "))
def test_a_suffix_gives_the_very_float_that_an_exponent_gives(digits, scale, unit):
    assert spice_number(f"{digits}{scale}{unit}") == float(f"{digits}e{POWERS[scale]}")


@given(st.text("0123456789+-.eEkKmMgFil \n_%\N{MICRO SIGN}\N{ARABIC-INDIC DIGIT ONE}") | st.text())
def test_any_text_is_a_number_or_is_refused(text):
    with contextlib.suppress(ValueError):
        assert isinstance(spice_number(text), float)
    with contextlib.suppress(BadInput):
        assert abs(table(y={"min": text}).targets["y"].min) < 1e39


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1M", "write 1Meg for millions, or 1m for thousandths"),
        ("10MHz", "write 10Meg"),
        ("10mhz", "write 10Meg"),
        ("1F", "write 1f for that, or 1 for farads"),
        ("2A", "write 2 for amperes"),
        ("4k7", "a number.* such as"),
        ("60dB", "a number.* such as"),
        ("1e40k", "float32"),
    ],
)
def test_an_ambiguous_number_is_refused_with_advice(text, words):
    for x in ({"min": 0, "max": text}, {"value": text}, {"choices": [1, text]}):
        with pytest.raises(BadInput, match=rf"parameters\.x\..*'{text}'.*{words}"):
            table(x=x)
    with pytest.raises(BadInput, match=rf"targets\.y\.vary.*{words}"):
        table(y={"min": 1, "vary": [1, text]})
    with pytest.raises(BadInput, match=f"line 3, column a: '{text}'.*{words}"):
        sheet(f"a\n1\n{text}\n")


def test_every_number_of_a_problem_takes_a_suffix():
    def both(**keys):
        plain = {key: number for key, (_, number) in keys.items()}
        return {key: text for key, (text, _) in keys.items()}, plain

    grid = both(min=("1u", 1e-6), max=("9u", 9e-6), step=("2u", 2e-6), default=("3u", 3e-6))
    pair = (["1k", 2000], [1e3, 2e3])
    for typed, plain in (grid, both(choices=pair), both(random=pair), both(value=("1p", 1e-12))):
        assert table(x=typed) == table(x=plain)
    near = both(equals=pair, tolerance=("5m", 5e-3), vary=pair)
    for typed, plain in (near, both(min=("-1m", -1e-3), max=pair)):
        assert table(y=typed) == table(y=plain)
    assert table(corners=[{"x": "2.2Meg"}]).corners == [{"x": 2.2e6}]
    assert table("w.py:f", {"value": "10u"}, runs_on="host").parameters["x"].value == "10u"
    assert sheet("a,3dB\n10u,2.2Meg\n") == sheet("a;3dB\n10uF;2,2MEG\n") == [[10e-6, 2.2e6]]
    with pytest.raises(BadInput, match="is ambiguous"):
        sheet("a;3dB\n1.200k;1\n")


def test_where_a_world_runs():
    assert [table(world).on_host for world in ("A.CIR", Path("a.sp"), "a.py:f", abs)] == [
        1,
        1,
        0,
        0,
    ]
    assert table("a.py:f", runs_on="HOST").on_host
    assert (
        table(workers=2, timeout=5, files=["a"]).model_dump() == table(runs_on="host").model_dump()
    )
    stored = table("opamp").model_dump(exclude={"world"}, exclude_none=True)
    assert (list(stored), stored["runs_on"]) == (
        ["runs_on", "parameters", "targets", "corners"],
        "device",
    )
    with pytest.raises(BadInput, match="a netlist runs on the host"):
        table(runs_on="device")
    with pytest.raises(BadInput, match="workers = 2: applies only to"):
        table("opamp", workers=2)
    with pytest.raises(BadInput, match="a netlist takes one number"):
        table(x={"value": [1, 2]})


VALUES = ["1k", "{a + b}", "'a == 1 ? 2 : 3'", "{max(a, {b})}", "a*2", "a + 1", '"x=1"', "(a>=b)"]


@given(
    st.dictionaries(st.sampled_from(["a", "B", "ab", "w_1"]), st.sampled_from(VALUES), min_size=1),
    st.sampled_from(["=", " = ", "=\n+ "]),
    st.sampled_from(
        [" ", ", ", " ; a=9\n+", " $ b=9\n* ab=9\n\n + ", " f(a, b) = {a*b} ", " \\\\\n"]
    ),
    st.floats(allow_nan=False, allow_infinity=False),
)
def test_a_value_is_replaced_and_its_neighbours_are_not(values, equals, between, number):
    text = ".PARAM " + between.join(f"{name}{equals}{value}" for name, value in values.items())
    changed = next(iter(values))
    cards = with_places(read_cards(text.split("\n")), [changed.lower()])
    written = filled("\n".join(card.raw for card in cards), {changed: number}).decode()
    (card,) = (card for card in read_cards(written.split("\n")) if card.text)
    found = {name: card.text[start:end] for name, start, end in assignments(card.text)}
    assert float(found.pop(changed.lower())) == number
    assert found == {name.lower(): value for name, value in values.items() if name != changed}


WORDS = ".param .lib .endl .include .control .endc .subckt .ends .meas .tran .temp .end n.cir"
WORDS += " let meas tran set quit if end y r = ( ) { } ' \" + * *# ; $ \\\\ 1k . failed! error"
PIECES = st.lists(
    st.sampled_from([*WORDS.split(), " ", " ", "\n", "\n", "\r"]) | st.text(max_size=2)
)


@given(PIECES, st.sampled_from(["", " "]))
def test_no_text_crashes_the_readers(pieces, glue):
    Path("n.cir").write_text(text := glue.join(pieces), "utf-8")
    with contextlib.suppress(BadInput):
        cards = Netlist(Path("n.cir").absolute(), [], lambda card: True).cards
        script = Script(with_places(cards, ["r", "temp"]), ["y"])
        assert script.clean_up(cards)[0] == "destroy all"
        assert all(filled(deck, {"r": 1, "temp": 2}).endswith(b".end\n") for deck in script.decks())
    assert "y" in output.read(text, {"y": Definition(True, frozenset())}, ["y"]).measurements
