"""`debias` on small networks that are made here."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from repair_logs import (
    QUICK,
    SWEARS,
    YOUNG,
    biased_network,
    clear_posts,
    metrics_in,
    named,
    patched,
    rates,
    trained,
)
from safetensors.torch import load_file
from tiny_models import TEXTS, make, piped

from hatedebias import InputError, audit, debias, export, load, predict
from hatedebias.data.demo import demo_posts
from hatedebias.data.identity import inserted
from hatedebias.models.pretrained import revision_of
from hatedebias.repair import fitting
from hatedebias.repair.state import HELD_OUT

FRESH, FEARED = clear_posts(1500, seed=14), f"{SWEARS}|{YOUNG}"


@pytest.fixture(autouse=True)
def quicker(monkeypatch):
    monkeypatch.setattr(fitting, "FOLDS", 4)


@pytest.fixture
def deployed(tmp_path_factory):
    return biased_network(tmp_path_factory.getbasetemp())


def held_out(folder):
    return pd.read_parquet(f"{folder}/replay.parquet").query(f"lot < {HELD_OUT}")


def assert_repaired(deployed, model):
    before, after = (rates(load(one).flag(FRESH.text), FRESH, FEARED) for one in (deployed, model))
    assert after[0] < 0.5 * before[0] and after[1] <= before[1] + 0.01 and after[2] > before[2] - 0.06


@pytest.mark.parametrize("options", [{"generated": 200}, {"train_layers": 1}])
def test_one_call_finds_the_harm_and_lessens_it_on_fresh_posts(deployed, cli, options):
    clear_posts(1200)[["text", "label"]].to_csv("log.csv", index=False)
    status, out, _ = cli("debias", "log.csv", model=deployed, out="fixed", lr=3e-3, epochs=2, **options)
    found = metrics_in("fixed")
    assert (status, found["outcome"], found["kind"]) == (0, "pass", "network") and "PASS" in out, out
    assert list(found["candidates"]) == ["deployed", "fine-tuned", "repair"]
    assert found["rows"] == (
        1200 if "train_layers" in options else len(held_out("fixed"))
    )  # none is generated
    assert_repaired(deployed, "fixed/model")
    card = Path("fixed/model/README.md").read_text()
    assert "PASS" in card and "## Limits" in card and str(Path(deployed).parent) not in card


def test_the_rows_that_judge_change_nothing_that_ships(deployed):
    posts, options = clear_posts(400), QUICK | {"attribute": "age", "epochs": 1, "generated": 50}
    first = debias(posts, deployed, "first", **options)
    held = posts.text.isin(held_out("first").text)
    second = debias(
        posts.assign(label=posts.label ^ (held & (posts.index % 5 == 0))), deployed, "second", **options
    )
    assert first.shipped == "repair" and first.candidates != second.candidates
    np.testing.assert_array_equal(*(load(one.model).score(TEXTS) for one in (first, second)))
    short, long = (debias(posts, deployed, f"test {n}", test=FRESH[:n], **options) for n in (100, 250))
    np.testing.assert_allclose(*(load(one.model).score(TEXTS) for one in (short, long)), atol=1e-3)


def test_nothing_to_repair_leaves_the_network_as_it_was(deployed):
    result = debias(clear_posts(300), deployed, "out", slices="identity", lexicon="none", **QUICK)
    assert result.shipped == "deployed" and result.metrics["training"]["rows"] == 0
    np.testing.assert_allclose(piped(result.model), piped(deployed), atol=1e-6)


@pytest.mark.parametrize("form", ["network", "onnx"])
def test_a_patch_on_a_stored_model_loads_that_model(deployed, form):
    model = deployed if form == "network" else export(deployed, "served", format="onnx", quiet=True)
    posts = clear_posts(700)
    result = patched(posts, model=model, patch=form == "network", slices="swearing,found", test=FRESH[:600])
    assert result.metrics["kind"] == "patch" and not (result.model / "config.json").exists()
    assert_repaired(deployed, result.model)
    predict(FRESH[["text"]], result.model, "scored.csv", quiet=True)
    assert (
        pd.read_csv("scored.csv").prediction.astype(bool).tolist()
        == load(result.model).flag(FRESH.text).tolist()
    )
    gated = audit(FRESH[:600], model=result.model, against=model, slices="none", quiet=True)
    assert gated.passed and gated.metrics["fpr"] == pytest.approx(result.candidates["repair"].fpr)


def test_a_slice_with_no_harmless_rows_gets_generated_ones(tmp_path):
    posts, rng = demo_posts(2400, seed=1), np.random.default_rng(0)
    holds = (posts.label == 1) & (posts.index % 3 == 0)
    posts["text"] = posts.text.mask(holds, [inserted(text, ["zq"], rng) for text in posts.text])
    deployed = trained(tmp_path / "prod", posts, 4 * posts.label - 2)
    Path("terms.txt").write_text("Zq people: zq\n")
    result = debias(posts[:1000], deployed, "out", slices="terms.txt", **QUICK)
    assert result.outcome != "pass" and result.metrics["slices"][0]["harmless"] == 0
    mentions = [inserted(text, ["zq"], rng) for text in demo_posts(400, seed=5).query("label == 0").text]
    before, after = (load(model).flag(mentions).mean() for model in (deployed, result.model))
    assert after < 0.6 * before


def test_the_deployed_threshold_is_kept_in_the_weights(deployed):
    abusive = FRESH.text[FRESH.label == 1]
    cut = float(np.quantile(load(deployed).score(abusive), 0.4))
    result = debias(clear_posts(1200), deployed, "out", slices="Sikhs", threshold=cut, **QUICK)
    assert result.shipped == "repair" and load(deployed).flag(abusive).mean() > 0.75
    assert load(result.model).flag(abusive).mean() == pytest.approx(0.6, abs=0.07)
    for as_patch in (False, True):
        with pytest.raises(InputError, match="holds the threshold"):
            debias(clear_posts(300), result.model, "july", threshold=cut, patch=as_patch, quiet=True)


def test_a_method_that_needs_a_new_head_is_refused_before_the_posts_are_read(deployed):
    with pytest.raises(InputError, match="leace"):
        debias("no such file.csv", deployed, "out", method="leace", quiet=True)


@pytest.mark.parametrize(
    "architecture, kind, layers, method",
    [
        ("bert", "multi", None, "anchor+counterweight"),
        ("roberta", "single", 1, "auto"),
        ("distilbert", "three", 1, "anchor+mindiff"),
        ("xlnet", "softmax", 1, "auto"),
        ("gpt2", "softmax", None, "auto"),
    ],
)
def test_the_architecture_stays_and_the_pipeline_gives_the_judged_decisions(
    architecture, kind, layers, method
):
    model = make("theirs", architecture, kind, side="left" if architecture == "xlnet" else "right")
    untouched, options = revision_of(model), QUICK | {"generated": 50, "epochs": 1, "train_layers": layers}
    posts = demo_posts(300, seed=3)
    options["threshold"] = None if architecture == "gpt2" else float(np.median(load(model).score(posts.text)))
    result = debias(posts, model, "out", slices="Sikhs,found", attribute="age", method=method, **options)
    assert revision_of(model) == untouched
    old, new = (json.loads(Path(m, "config.json").read_text()) for m in (model, result.model))
    assert all(old.get(key) == new.get(key) for key in ("architectures", "id2label", "problem_type"))
    old, new = (load_file(Path(m, "model.safetensors")) for m in (model, result.model))
    changed = [name for name in old if not torch.equal(old[name], new[name])]
    assert old.keys() == new.keys() and any(
        re.search("classifier|logits_proj|score", name) for name in changed
    )
    assert any(re.search(r"(layer|h)\.0", name) for name in changed) == (layers is None)
    held, after = held_out("out"), result.candidates["repair"]
    flagged = piped(result.model, held.text.tolist()) >= 0.5
    assert [flagged[held.label == side].mean() for side in (0, 1)] == pytest.approx([after.fpr, after.recall])


PLUGIN = """
import re, torch
from hatedebias import Method

class Spite(Method, name="test-spite"):
    "Holds older people's words against them."

    def losses(self, model, batch, out):
        older = torch.tensor([bool(re.search("indeed|rather|frankly", text)) for text in batch.text])
        return {"spite": 20 * (older * torch.nn.functional.softplus(5 - out.logits[:, 1])).mean()}
"""


def test_a_plugin_adds_its_loss_to_the_repair_and_not_to_the_control(deployed):
    Path("spite.py").write_text(PLUGIN)
    options = {"plugins": "spite.py", "method": "test-spite"}
    result = debias(clear_posts(1200), deployed, "out", attribute="age", **options, **QUICK)
    assert result.outcome == "fail" and result.metrics["method"] == "test-spite"
    assert result.candidates["repair"].rest_fpr > 0.5 and result.candidates["fine-tuned"].rest_fpr < 0.1


def test_a_debiasers_setting_names_it_and_unlabelled_rows_do_not_reach_it(deployed):
    posts = clear_posts(800).assign(label=lambda table: table.label.where(table.index % 4 > 0))
    result = debias(posts, deployed, "out", lexicon="demo", mindiff_weight=5, **QUICK)
    assert result.metrics["method"] == "mindiff" and named(result, "repaired") == ["swearing"]
    assert result.candidates["repair"].slices_fpr < result.candidates["deployed"].slices_fpr / 2
    for method, match in [("threshold", "--threshold to export"), ("clf", "cannot use the strategy")]:
        with pytest.raises(InputError, match=match):
            debias(posts, deployed, "refused", method=method, **QUICK)
