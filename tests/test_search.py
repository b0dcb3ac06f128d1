"""The search of a method's settings."""

import json
from pathlib import Path

import pytest

from hatedebias import InputError, Method, search, stored_runs
from hatedebias.data.catalog import open_data
from hatedebias.data.sessions import demo_sessions
from hatedebias.experiments.check import cut_down

TOY = {"model": "demo", "lr": 3e-3, "device": "cpu", "workers": 0, "quiet": True}


class Timid(Method, name="test-timid"):
    searched = ("pull",)
    other: float = 1.0
    pull: float = 10.0

    def losses(self, model, batch, out):
        return {"timid": self.pull * out.logits.softmax(-1)[:, 1].mean()}


def test_a_collapsed_default_loses_on_validation_rows_and_a_repeat_trains_nothing():
    settings = {"data": cut_down(open_data("demo"), 600), "epochs": 3, "orders": "a", "factors": 0.001, **TOY}
    found = search("finetune,test-timid", **settings)
    assert found.winners == {"finetune": {}, "finetune+test-timid": {"pull": 0.01}}
    assert found.table["collapsed"].tolist() == [False, True, False] and "collapsed" in repr(found)
    assert {file.name for file in Path().glob("runs/data/*/*")} == {"validation.parquet"}
    records = [run.records() for run in found.runs]
    again = search("finetune,test-timid", **settings)
    assert [run.records() for run in again.runs] == records
    assert json.dumps(again.metrics, allow_nan=False) == json.dumps(found.metrics)


class Late(Timid, name="test-late"):
    def begin(self, model, stage, rows):
        self.first = not stage.earlier

    def losses(self, model, batch, out):
        return super().losses(model, batch, out) if self.first else {}


def test_a_collapse_in_an_earlier_stage_rules_a_candidate_out():
    data = cut_down(open_data("demo"), 600)
    found = search("test-late", data=data, epochs=3, orders="ag", factors=0.001, **TOY)
    assert found.table["collapsed"].tolist() == [True, False] and found.table["fnr"].max() < 0.9


def test_sessions_are_searched_in_the_same_way():
    found = search(
        "fc", source=demo_sessions(200), lexicon="demo", epochs=1, factors=0.1, fc_support=3, **TOY
    )
    assert found.table["changes"].tolist() == [{}, {"fc_limit": 0.1}]
    assert {(run.config["settings"]["split"], len(run.rows) < 40) for run in found.runs} == {
        ("validation", True)
    }


def test_a_setting_that_is_given_is_not_searched():
    plans = [search("clf+cl", data="demo", dry_run=True, **TOY, **given) for given in ({}, {"sigma": 1})]
    assert [plan.table["to train"][0] for plan in plans] == [4 * 5, 4 * 3]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"split": "test"}, "validation rows only"),
        ({"factors": "0"}, "above 0"),
        ({"lr": "1,2"}, "one value of lr"),
    ],
)
def test_bad_input_is_refused_before_training(changes, message):
    with pytest.raises(InputError, match=message):
        search("cl", data="demo", **TOY | changes)
    assert not stored_runs()
