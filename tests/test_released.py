"""The two promises: what release 0.1's user docs showed still works, and what it stored still opens.

`stored/record.py` wrote `stored/release_0_1` with that release's code: never write it again. `interface.json` lists
what its reference showed. Nothing else is promised, so no test here holds an internal name in place.
"""

import ast
import inspect
import json
import pkgutil
import re
import shutil
from contextlib import suppress
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hatedebias
from hatedebias.cli import main

RELEASE = Path(__file__).parent / "stored/release_0_1"
COMMANDS, INTERFACE = (
    json.loads((RELEASE / f"{name}.json").read_text()) for name in ("commands", "interface")
)
# Broken on purpose, each with its step in CHANGELOG.md.
DROPPED = {"recommended", "spare", "Document.title", "Document.blocks"}
NEW_DEFAULTS = {("debias", "tolerance"): "0.05"}
DROPPED_KEYS = {"change_interval", "share", "offset", "full_cost"}  # of what `debias` printed
# Types of CPU round differently, and training magnifies that. Figures from stored scores may not drift at all.
DRIFT = 0.02
TOY = {"model": "demo", "preset": "quick", "device": "cpu", "lr": 3e-3}


@pytest.fixture
def released_files(tmp_path):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)


with_released_files = pytest.mark.usefixtures("released_files")


def differences(now, then, drift, where="", values=True):
    "Where `now` lacks a key of `then`, or has another value. New keys are allowed, and sentences may be reworded."
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            if key not in now:
                yield f"{where}.{key} is gone"
            elif key not in ("code", "inputs"):  # digests of code
                yield from differences(now[key], then[key], drift, f"{where}.{key}", values)
    elif not values:
        return
    elif isinstance(then, list) and isinstance(now, list):
        if not all(isinstance(item, str) and " " in item for item in then):
            if len(now) != len(then):
                yield f"{where} has {len(now)} items, not {len(then)}"
            for i, pair in enumerate(zip(now, then)):
                yield from differences(*pair, drift, f"{where}[{i}]")
    elif type(then) in (int, float) and type(now) in (int, float):
        slack = 0 if ".config" in where else drift * (200 if isinstance(then, int) else max(1, abs(then)))
        if abs(now - then) > slack + 1e-9:
            yield f"{where} is {now}, not {then}"
    elif now != then and not (isinstance(then, str) and " " in then and isinstance(now, str)):
        yield f"{where} is {now!r}, not {then!r}"


def assert_kept(now, then, drift=0, values=True):
    found = list(differences(now, then, drift, values=values))
    assert not found, "\n".join(found)


def without(keys, value):
    if isinstance(value, dict):
        return {key: without(keys, inner) for key, inner in value.items() if key not in keys}
    return [without(keys, inner) for inner in value] if isinstance(value, list) else value


def again(cli, name, status_now=None):
    "Run a released command with its earlier output out of the way. Returns its status and what it printed."
    words = COMMANDS[name]["command"].split()
    if "--out" in words or words[0] == "export":
        out = Path(words[words.index("--out") + 1] if "--out" in words else words[-1])
        out.unlink() if out.is_file() else shutil.rmtree(out, ignore_errors=True)
    status, printed, error = cli(*words)
    assert status == (status_now or COMMANDS[name]["status"]) or (name == "debias" and status == 0), error
    return json.loads(printed) if "--json" in words else printed


def stored(method, order=None):
    runs = hatedebias.stored_runs(Path("runs"))
    return next(run for run in runs if run.config["method"] == method and order in (None, run.order))


def as_typed(value):
    "A list means the same as its items with commas between them."
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def scores_of(model, texts):
    hatedebias.predict(pd.DataFrame({"text": texts}), model, "scored.parquet", quiet=True)
    return pd.read_parquet("scored.parquet")["score"]


def test_the_comparison_sees_a_lost_key_and_a_changed_figure():
    then = {"fped": {"age": 0.1}, "rows": 100, "notes": ["A sentence."], "passed": True}
    assert_kept({**then, "notes": [], "new": 1}, then)
    now = {"fped": {"age": 0.2}, "notes": [], "passed": False}
    assert len(list(differences(now, then, 0.02))) == 3


@pytest.mark.parametrize("name", sorted(INTERFACE["signatures"].keys() - DROPPED))
def test_arguments_keep_their_names_places_and_defaults(name):
    now = inspect.signature(reduce(getattr, name.split("."), hatedebias)).parameters
    for place, (argument, kind, default) in enumerate(INTERFACE["signatures"][name]):
        if kind == "VAR_KEYWORD":
            takes_any = any(p.kind is p.VAR_KEYWORD for p in now.values())
            assert takes_any or set(INTERFACE["arguments"][name]) <= set(now)
            continue
        assert argument in now
        default = NEW_DEFAULTS.get((name, argument), default)
        if default not in (None, "None", "()"):
            assert as_typed(now[argument].default) == as_typed(ast.literal_eval(default)), argument
        if kind == "POSITIONAL_OR_KEYWORD":
            assert (list(now).index(argument), now[argument].kind.name) == (place, kind)


@pytest.mark.parametrize("name", INTERFACE["members"])
def test_classes_keep_their_members(name):
    cls = getattr(hatedebias, name)
    now = {*dir(cls), *(field for base in cls.__mro__ for field in inspect.get_annotations(base))}
    now |= set(re.findall(r"(?m)^ +(\w+): ", cls.__doc__))  # attributes that only an instance has
    assert {f"{name}.{member}" for member in INTERFACE["members"][name] if member not in now} <= DROPPED


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags_stay_in_the_help(command, capsys):
    with suppress(SystemExit):
        main([command, "--help"])
    assert not set(INTERFACE["flags"][command]) - set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_methods_and_their_settings_stay():
    from hatedebias.experiments.config import load_methods, parse_method

    for name in INTERFACE["methods"].keys() - DROPPED:
        assert set(INTERFACE["methods"][name]) <= load_methods()[name].settings().keys(), name
    assert all(parse_method(alias) for alias in set(INTERFACE["aliases"]) - DROPPED)


@pytest.mark.parametrize("name, method", [("run", "clf+cl"), ("plugin", "er+parity")])
@with_released_files
def test_a_stored_run_opens_and_the_same_command_repeats_it(cli, name, method):
    old = stored(method)
    assert_kept(old.metrics, COMMANDS[name]["printed"])
    assert len(old.losses()) == sum(record["steps"] for record in old.records())
    assert (len(old.history()), len(old.groups()), len(old.predictions())) == (2, 4, 238)
    assert "Macro-F1" in repr(old)
    old.save("copy")
    assert_kept(*(json.loads(Path(folder, "metrics.json").read_text()) for folder in ("copy", old.folder)))
    assert Path("copy/predictions.csv").read_text() == (old.folder / "predictions.csv").read_text()

    assert_kept(again(cli, name), COMMANDS[name]["printed"], DRIFT)
    new = hatedebias.stored_runs()[-1]
    assert new.folder != old.folder
    assert_kept({"config": new.config}, {"config": old.config})
    np.testing.assert_allclose(new.scores, old.scores, rtol=0, atol=DRIFT)


@with_released_files
def test_the_released_plugin_passes_its_check():
    table = hatedebias.check_method("parity", "a", plugins="parity.py")
    assert isinstance(table, pd.DataFrame) and table.loc["parity", "reaches"] == "encoder, head"


@with_released_files
def test_a_study_repeats(cli):
    "A word here may have one harmless row, so one flipped decision can move a sum over words by 1, or a test."
    now, then = again(cli, "idxcb"), COMMANDS["idxcb"]["printed"]
    assert_kept(now, then, values=False)
    assert_kept(now, without({"fped", "fned", "fped_chance", "t", "p"}, then), 3 * DRIFT)
    assert_kept(now["fped"], then["fped"], 3 * DRIFT)  # between those that swear and the rest
    now, then = (pd.read_csv(folder / "study/predictions.csv") for folder in (Path(), RELEASE))
    assert list(now) == list(then)
    np.testing.assert_allclose(now["score"], then["score"], rtol=0, atol=DRIFT)
    for file in (RELEASE / "study/tables").iterdir():
        assert set(pd.read_csv(file)) <= set(pd.read_csv(f"study/tables/{file.name}")), file.name


@with_released_files
def test_the_report_of_a_stored_store_keeps_its_figures(cli):
    again(cli, "report")
    assert Path("report/report.md").is_file()
    for file in (RELEASE / "report").glob("*.csv"):
        now, then = pd.read_csv(f"report/{file.name}"), pd.read_csv(file)
        assert set(then) <= set(now), file.name
        if len(then) and file.name != "table_paired.csv":  # whose intervals are drawn at random
            figures = then.select_dtypes("number")
            pd.testing.assert_frame_equal(now[list(figures)], figures, check_dtype=False, obj=file.name)


@with_released_files
def test_a_sweep_carries_on_and_the_report_counts_each_run_once():
    old = stored("er", "ag")
    swept = hatedebias.sweep("er", "ag,ga", data="demo", workers=0, quiet=True, **TOY)
    assert {"method", "settings", "stages", "runs", "Macro-F1", "AAB", "BC"} <= set(swept.table)
    np.testing.assert_allclose(swept.runs[0].scores, old.scores, rtol=0, atol=DRIFT)
    assert sorted(hatedebias.report(methods="er").runs["order"]) == ["ac", "ag", "ga"]


@pytest.mark.parametrize("method", ["clf+cl", "er+parity"])
@with_released_files
def test_stored_weights_export_as_they_are(method):
    run, texts = stored(method), pd.read_csv("posts.csv")["text"]
    Path("posts.csv").unlink()  # so nothing can be trained again
    folder = hatedebias.export(run.folder, "shipped")
    np.testing.assert_allclose(scores_of(folder, texts[run.rows["id"]]), run.scores[-1], rtol=0, atol=1e-4)


@with_released_files
def test_dropped_weights_are_trained_again_for_export(cli):
    run = stored("er", "ac")
    assert cli("export", run.folder.name, "shipped")[0] == 0
    texts = hatedebias.load_benchmark("demo")["test"]["text"][:200]
    np.testing.assert_allclose(scores_of("shipped", texts), run.scores[-1][:200], rtol=0, atol=DRIFT + 1e-4)


@pytest.mark.parametrize("name, file", [("predict", "stock.csv"), ("predict_own_head", "own_head.csv")])
@with_released_files
def test_an_exported_model_gives_the_same_scores(cli, name, file):
    again(cli, name)
    now, then = pd.read_csv(file), pd.read_csv(RELEASE / file)
    assert list(now) == list(pd.read_csv(RELEASE / "stock.csv"))
    np.testing.assert_allclose(now["score"], then["score"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["audit_model", "audit_scores", "audit_decisions"])
@with_released_files
def test_an_audit_gives_the_same_figures(cli, name):
    "Intervals and tests keep their keys. Their values allow for the file's authors, which the release's did not."
    gated = name == "audit_scores"  # too few rows to rule out a gap over its limit, so no longer a pass
    now, then = again(cli, name, 1 if gated else None), COMMANDS[name]["printed"]
    if gated:
        assert now["check"]["outcome"] == "inconclusive" and then["check"].keys() <= now["check"].keys()
        then = without({"check"}, then)
    ends = {
        f"{rate}{gap}_{end}" for rate in ("fpr", "fnr") for gap in ("", "_gap") for end in ("low", "high")
    }
    of_chance = {*ends, "chance", "chance_high", "p", "p_holm"}
    assert all(f"'{key}'" in str(now) for key in of_chance)
    assert_kept(now, without(of_chance, then), 1e-4 if name == "audit_model" else 0)


@with_released_files
def test_check_data_finds_the_same_faults(cli):
    now, then = again(cli, "check_data"), COMMANDS["check_data"]["printed"]
    assert {(f["kind"], f["where"]) for f in then} <= {(f["kind"], f["where"]) for f in now if f["finding"]}


@pytest.mark.parametrize("name", ["debias", "debias_named"])
@with_released_files
def test_debias_keeps_its_keys_and_its_held_out_rows(cli, name):
    "What ships may differ: the release chose no control, let the recall slip, and kept rows aside for the threshold."
    posts = pd.read_csv("posts.csv", dtype=str, keep_default_na=False)
    posts.drop(columns="author").to_csv(
        "posts.csv", index=False
    )  # the release ignored it unless it was named
    now, then = again(cli, name), without(DROPPED_KEYS, COMMANDS[name]["printed"])
    assert_kept(now, then, values=False)
    if name == "debias_named":  # the other call repairs nothing, and so judges on every row
        assert_kept(now["attributes"]["age"]["before"], then["attributes"]["age"]["before"], DRIFT)
        recipe = ("epochs", "lr", "batch_size", "seed", "train_layers")
        assert_kept(now["training"], {key: then["training"][key] for key in recipe})


@with_released_files
def test_debias_carries_on_from_a_stored_state():
    settings = {"attribute": "gender", "epochs": 1, "device": "cpu", "quiet": True}
    result = hatedebias.debias("posts.csv", "debiased/model", "next", **settings)
    assert list(result.metrics["attributes"]) == ["age", "gender"] and Path(result.model).is_dir()
    then = COMMANDS["debias_named"]["printed"]["attributes"]["age"]["after"]
    assert result.metrics["attributes"]["age"]["before"]["gap"] == pytest.approx(then["gap"])


@pytest.mark.parametrize(
    "shown", ["data.demo.demo_posts", "data.sessions.load_sessions", "reports.printing.whole"]
)
def test_what_the_guides_imported_stays(shown):
    assert callable(pkgutil.resolve_name(f"hatedebias.{shown}"))
