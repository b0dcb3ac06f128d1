"""A value means the same however it arrives, and a wrong one is refused in a sentence."""

import inspect
from collections.abc import Sequence
from dataclasses import FrozenInstanceError
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import hatedebias
from hatedebias.data.options import TableOptions
from hatedebias.experiments.options import SESSION_PRESETS, SessionSettings, SweepOptions
from hatedebias.idxcb.constraint import Constraint
from hatedebias.support.messages import InputError
from hatedebias.support.options import Count, Seed, Share, coerce, takes


@pytest.mark.parametrize(
    ("value", "hint", "wanted"),
    [
        *((value, Count, 7) for value in ("7", " 007", 7.0, "7e0", np.int64(7))),
        *((value, bool, True) for value in ("true", "Yes", "1", 1, np.True_)),
        *((value, bool | None, False) for value in ("False", "no", 0)),
        (np.float32(0.5), Share, 0.5),
        ("None", Share | None, None),
        ("none", str | None, "none"),
        ("none", Literal["none", "all"] | None, "none"),
        (2024, str, "2024"),
        (Path("a.csv"), str, "a.csv"),
        ("0, 1", Sequence[Seed], (0, 1)),
        (range(2), Sequence[str], ("0", "1")),
    ],
)
def test_a_value_arrives_in_its_type(value, hint, wanted):
    found = coerce("x", value, hint)
    assert found == wanted and type(found) is type(wanted)


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        *((value, float) for value in ("nan", "inf", float("nan"), True, np.True_, "", "none", [1], 10**400)),
        *((value, Count) for value in (0, 2.5, "many")),
        ("maybe", bool),
        ({"a": 1}, str),
        ("1,-1", Sequence[Seed]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_wrong_value_is_one_sentence_that_names_the_option(value, hint):
    with pytest.raises(InputError, match=r"\Asize must be [^\n]+, not [^\n]+\.\Z"):
        coerce("size", value, hint)


def test_a_function_takes_the_fields_and_gathers_the_rest():
    sweep = takes(SweepOptions)(lambda options: options)
    options = sweep("er, clf", None, "0,1", label_cut="2", lr="1e-3,1e-4", alpha=0.1)
    assert (options.methods, options.orders, options.seeds) == (("er", "clf"), "all", (0, 1))
    assert options.settings == {"lr": "1e-3,1e-4", "alpha": 0.1}
    assert options.changed(TableOptions) == {"label_cut": 2}
    with pytest.raises(FrozenInstanceError):
        options.quiet = True


def test_a_command_shows_its_options_in_python():
    assert next(iter(inspect.signature(hatedebias.report).parameters)) == "store"
    assert "\n    fpr: The overall FPR" in hatedebias.report.__doc__
    with pytest.raises(TypeError, match="refrence"):
        hatedebias.report(refrence="finetune")


def test_the_defaults_listed_for_sessions_are_those_in_use():
    assert SessionSettings(**SESSION_PRESETS["quick"].shared, beta=Constraint.beta) == SessionSettings()
