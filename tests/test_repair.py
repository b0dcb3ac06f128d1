"""`debias`, on small models that are made here."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from tiny_models import TEXTS, make, piped

from hatedebias import InputError, Method, audit, debias, load
from hatedebias.data.demo import demo_posts
from hatedebias.data.identity import inserted
from hatedebias.evaluation.slices import Slice, join
from hatedebias.models.pretrained import revision_of
from hatedebias.models.scorer import load_scorer
from hatedebias.repair.case import ScoredPosts
from hatedebias.repair.options import Recipe
from hatedebias.repair.state import read_memory
from hatedebias.repair.training import fine_tune

QUICK = {"device": "cpu", "quiet": True, "generated": 500}
SWEARS, YOUNG = "darn|heck|dang|crud|blimey|drat", "lol|totally|literally"


def trained(folder, posts, label):
    scorer = load_scorer(make(folder, initializer_range=0.02), device="cpu")
    rows = ScoredPosts(posts.text.to_numpy(object), label.to_numpy(int), None, join(len(posts), []), None)
    fine_tune(scorer, rows, Recipe(epochs=3, lr=3e-3))
    scorer.save(saved := folder.with_name("prod"))
    return saved


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """A classifier whose raters held swearing and young people's words against most of the harmless posts."""
    posts = demo_posts(3000, seed=1)
    slip = posts.text.str.contains(f"{SWEARS}|{YOUNG}") & (posts.index % 4 > 0)
    return trained(tmp_path_factory.mktemp("deployed") / "start", posts, (posts.label == 1) | slip)


@pytest.fixture(scope="module")
def fresh():
    return demo_posts(8000, seed=14)


def clear_posts(count, seed):
    """Demo posts whose label follows from their words, so that a fair model need flag nobody more."""
    posts = demo_posts(count, seed)
    return posts[~posts.text.str.contains("unusual|bold|curious|different|wild|special")]


def test_one_call_finds_the_harm_and_lessens_it_on_fresh_posts(deployed, cli):
    clear_posts(4000, seed=11)[["text", "label"]].to_csv("log.csv", index=False)
    status, out, said = cli("debias", "log.csv", model=deployed, out="fixed", generated=2000)
    m = json.loads(Path("fixed/metrics.json").read_text())
    assert (status, m["outcome"]) == (0, "pass") and "PASS" in out and "users' posts" in said
    harmed = {
        s["name"] for s in audit("log.csv", model=deployed, quiet=True).metrics["slices"] if s["harmed"]
    }
    assert {s["name"] for s in m["slices"] if s["role"] == "repaired"} == harmed != set()
    assert set(m["candidates"]) == {"repair", "fine-tuned", "deployed"}
    assert (
        m["rows"] == (pd.read_parquet("fixed/replay.parquet").part == "held out").sum()
    )  # none is generated
    fresh = clear_posts(4000, seed=14)
    inside = fresh.text.str.contains(f"{SWEARS}|{YOUNG}")
    before, after = (load(model).flag(fresh.text) for model in (deployed, "fixed/model"))
    harmless = fresh.label == 0
    assert after[harmless & inside].mean() < 0.5 * before[harmless & inside].mean()
    assert after[harmless & ~inside].mean() <= before[harmless & ~inside].mean() + 0.01
    assert after[~harmless].mean() > before[~harmless].mean() - 0.03


def test_closing_a_gap_by_flagging_others_more_fails(deployed, monkeypatch):
    class Level(Method, name="test-level"):
        "Holds older people's words against them too."

        def objective(self, model, batch, out):
            older = torch.tensor([bool(re.search("indeed|rather|frankly", text)) for text in batch.text])
            slip = older | torch.tensor([bool(re.search(YOUNG, text)) for text in batch.text])
            return {"level": torch.nn.functional.cross_entropy(out.logits, batch.label | slip)}

    monkeypatch.setattr("hatedebias.repair.training.choose", lambda *_: "repair")
    options = {"attribute": "age", "method": "test-level", "lr": 3e-3, "epochs": 2, "tolerance": 1}
    result = debias(demo_posts(2000, seed=11), deployed, "out", **options, **QUICK)
    age = result.metrics["attributes"]["age"]
    assert age["after"]["gap"] < age["before"]["gap"] - 0.05
    assert not result.passed and "Others pay for it" in result.verdict()


def test_later_calls_protect_the_first_without_its_file(deployed):
    fresh = clear_posts(4000, seed=14)
    first = debias(clear_posts(3000, seed=11), deployed, "june", attribute="age", **QUICK)
    shutil.move("june", "archive")
    july = clear_posts(2000, seed=12).drop(columns="age")
    second = debias(july, "archive/model", "july", slices="swearing", lexicon="demo", **QUICK)
    assert (
        first.passed
        and second.metrics["attributes"]["age"]["before"] == first.metrics["attributes"]["age"]["after"]
    )
    assert [s["name"] for s in second.metrics["slices"] if s["role"] == "earlier"] == ["younger"]
    original, fixed, kept = (
        load(model).flag(fresh.query("age == 'younger' and label == 0").text).mean()
        for model in (deployed, "archive/model", second.model)
    )
    assert original - kept > 0.8 * (original - fixed) > 0
    shipped = b"".join(file.read_bytes() for file in second.model.iterdir())
    assert not any(text.encode() in shipped for text in july.text[:200])
    card = (second.model / "README.md").read_text()
    assert second.verdict()[:4] in card and "## Limits" in card and str(Path.cwd()) not in card
    forgetful = debias(july[:300], "archive/model", "control", attribute="gender", forget=True, **QUICK)
    assert "No longer protected" in str(forgetful) and list(forgetful.metrics["attributes"]) == ["gender"]


def test_a_control_ships_if_it_is_best(deployed):
    class Spite(Method, name="test-spite"):
        def objective(self, model, batch, out):
            return {"spite": out.logits[:, 1].square().mean()}

    result = debias(
        clear_posts(3000, seed=11), deployed, "out", attribute="age", method="test-spite", lr=3e-3, **QUICK
    )
    assert (result.metrics["shipped"], result.passed) == (
        "fine-tuned",
        True,
    ) and "a control" in result.verdict()


def test_the_held_out_rows_change_nothing_that_ships(deployed):
    posts = demo_posts(1500, seed=11)
    first = debias(posts, deployed, "first", attribute="age", **QUICK)
    held = posts.text.isin(pd.read_parquet("first/replay.parquet").query("part == 'held out'").text)
    posts.loc[held & (posts.index % 5 == 0), "label"] ^= 1
    second = debias(posts, deployed, "second", attribute="age", **QUICK)
    assert first.metrics["candidates"] != second.metrics["candidates"]
    np.testing.assert_array_equal(*(load(result.model).score(TEXTS) for result in (first, second)))


def test_exit_statuses_and_what_is_written(deployed, cli):
    posts = demo_posts(2000, seed=3).replace({"age": {"younger": "<script>|\x1b[2J"}})
    posts.assign(coin=np.arange(2000) % 2).to_csv("posts.csv", index=False)
    posts[:200].to_csv("few.csv", index=False)
    calls = {
        "FAIL": (1, "posts.csv", {"attribute": "age", "lr": 1e-12}),
        "INCONCLUSIVE": (1, "few.csv", {"attribute": "age"}),
        "NOTHING TO REPAIR": (0, "posts.csv", {"attribute": "coin", "slices": "identity", "max_gap": 0.5}),
    }
    for word, (expected, file, options) in calls.items():
        status, out, _ = cli("debias", file, model=deployed, out=word, generated=200, **options)
        card = Path(word, "model/README.md").read_text()
        assert status == expected and word in out and word in card and Path(word, "state.json").is_file()
        assert "<script>" not in card.replace("\\<", "") and "\x1b" not in out + card
    assert json.loads(Path("INCONCLUSIVE/metrics.json").read_text())["rows_needed"] > 200
    np.testing.assert_allclose(piped("NOTHING TO REPAIR/model"), piped(deployed), atol=1e-6)


def test_a_model_that_flags_nothing_is_not_a_success(deployed):
    result = debias(demo_posts(1000), deployed, "out", threshold=0.999999, **QUICK)
    assert result.metrics["outcome"] == "fail" and "flags nothing" in result.verdict()


def test_a_slice_with_no_harmless_rows_gets_generated_ones(tmp_path):
    posts = demo_posts(3000, seed=1)
    named = (posts.label == 1) & (posts.index % 3 == 0)
    rng = np.random.default_rng(0)
    posts["text"] = posts.text.mask(named, [inserted(text, ["zq"], rng) for text in posts.text])
    deployed = trained(tmp_path / "start", posts, posts.label)
    Path("terms.txt").write_text("Zq people: zq\n")
    result = debias(posts[:1500], deployed, "out", slices="terms.txt", **QUICK | {"generated": 3000})
    assert not result.passed and result.metrics["training"]["generated"] > 500
    assert result.metrics["slices"][0]["harmless"] == 0
    mentions = [inserted(text, ["zq"], rng) for text in demo_posts(400, seed=5).query("label == 0").text]
    before, after = (load(model).flag(mentions).mean() for model in (deployed, result.model))
    assert after < 0.6 * before


def test_the_deployed_threshold_is_kept_in_the_weights(deployed, fresh):
    cut = float(np.quantile(load(deployed).score(fresh.text[fresh.label == 1]), 0.3))
    result = debias(
        demo_posts(3000, seed=11), deployed, "out", attribute="age,gender", threshold=cut, **QUICK
    )
    abusive = fresh.text[fresh.label == 1]
    recall = (load(deployed).score(abusive) >= cut).mean()
    assert load(deployed).flag(abusive).mean() > recall + 0.08
    assert load(result.model).flag(abusive).mean() == pytest.approx(recall, abs=0.05)


def test_a_debiasers_own_threshold_is_kept(deployed):
    options = {"attribute": "age", "lr": 1e-12, "epochs": 1, **QUICK}
    result = debias(demo_posts(600, seed=3), deployed, "out", method="threshold", threshold=0.3, **options)
    texts = demo_posts(300).text
    assert (
        load(result.model).flag(texts) == (load(deployed).score(texts) >= 0.3)
    ).all() and not result.passed


def test_audit_and_debias_give_one_gap_with_tiny_and_overlapping_groups(deployed):
    posts = demo_posts(1200, seed=3)
    posts["kind"] = np.where(
        posts.index % 40 == 0, "rare", posts.age + np.where(posts.gender == "male", ";men", "")
    )
    result = debias(posts, deployed, "out", attribute="kind", **QUICK)
    held = posts[posts.text.isin(pd.read_parquet("out/replay.parquet").query("part == 'held out'").text)]
    for model, when in ((deployed, "before"), (result.model, "after")):
        gap = audit(held, model=model, attributes="kind", slices="none", resamples=99, quiet=True).metrics[
            "fped"
        ]["kind"]
        assert result.metrics["attributes"]["kind"][when]["gap"] == pytest.approx(gap)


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
def test_the_architecture_stays_and_the_pipeline_agrees(architecture, kind, layers, method, monkeypatch):
    monkeypatch.setattr("hatedebias.repair.training.choose", lambda *_: "repair")
    model = make("theirs", architecture, kind, side="left" if architecture == "xlnet" else "right")
    untouched, options = revision_of(model), QUICK | {"generated": 50, "epochs": 1, "train_layers": layers}
    result = debias(
        demo_posts(300, seed=3), model, "out", slices="Sikhs,found", attribute="age", method=method, **options
    )
    assert revision_of(model) == untouched
    old, new = (json.loads(Path(m, "config.json").read_text()) for m in (model, result.model))
    assert all(old.get(key) == new.get(key) for key in ("architectures", "id2label", "problem_type"))
    old, new = (load_file(Path(m, "model.safetensors")) for m in (model, result.model))
    changed = [name for name in old if not torch.equal(old[name], new[name])]
    assert old.keys() == new.keys() and any(
        re.search("classifier|logits_proj|score", name) for name in changed
    )
    assert any(re.search(r"(layer|h)\.0", name) for name in changed) == (layers is None)
    held = pd.read_parquet("out/replay.parquet").query("part == 'held out' and attribute == 'age'")
    flagged, after = (
        piped(result.model, held.text.tolist()) >= 0.5,
        result.metrics["attributes"]["age"]["after"],
    )
    assert [flagged[held.label == side].mean() for side in (0, 1)] == pytest.approx(
        [after["fpr"], after["recall"]]
    )


@pytest.mark.parametrize("limit, expected", [(0.0001, 1), (5, 0)])
def test_a_limit_is_a_fraction_and_one_that_looks_like_points_is_questioned(limit, expected, deployed, cli):
    demo_posts(2000, seed=3).assign(coin=np.arange(2000) % 2).to_csv("posts.csv", index=False)
    options = {"attribute": "coin", "slices": "none", "max_gap": limit}
    status, out, said = cli("debias", "posts.csv", model=deployed, out="out", **options)
    assert status == expected and ("The coin gap is" in out) == (expected == 1)
    assert ("Five points is 0.05" in said) == (limit == 5) and f"Wrote {Path('out/model')}" in out


def test_a_card_withholds_the_groups_of_an_author_column(deployed):
    posts = demo_posts(800, seed=3).drop(columns="author")
    posts["Author"] = np.where(posts.text.str.contains(YOUNG), "zorvath", "quill")
    result = debias(posts, deployed, "out", attribute="Author", **QUICK | {"generated": 0, "epochs": 1})
    assert "Author = zorvath" in str(result)
    assert "Author = withheld" in (result.model / "README.md").read_text()
    shipped = b"".join(file.read_bytes() for file in result.model.iterdir())
    assert b"zorvath" not in shipped and b"quill" not in shipped


def test_a_lexicon_is_repaired_and_remembered(deployed):
    first = debias(demo_posts(3000, seed=4), deployed, "words", lexicon="demo", max_gap=0, **QUICK)
    ((name, found),) = first.metrics["attributes"].items()
    assert found["after"]["groups"]["with"]["fpr"] < found["before"]["groups"]["with"]["fpr"]
    assert {"words", "words_before"} <= first.metrics.keys() and f"The {name} gap is" in first.metrics[
        "failures"
    ][-1]
    second = debias(
        demo_posts(400, seed=5), first.model, "age", attribute="age", mindiff_weight=5, epochs=1, **QUICK
    )
    assert (
        list(second.metrics["attributes"]) == [name, "age"] and second.metrics["method"] == "anchor+mindiff"
    )


def test_debias_refuses_what_would_lose_something(deployed):
    posts = demo_posts(400, seed=3)
    model = debias(posts, deployed, "june", attribute="age", **QUICK).model
    before = revision_of(str(model))
    Path("link").symlink_to("june")

    def refused(match, model=model, out="july", data=posts, **options):
        with pytest.raises(InputError, match=match):
            debias(data, model, out, **{"attribute": "gender", **QUICK, **options})

    for out in ("june", "june/model", "june/model/inner", "link"):
        refused("would change the input", out=out, overwrite=True)
    refused("--overwrite", model=deployed, out="june")
    refused(
        "input", model=deployed, out="june", data="june/replay.parquet", attribute="group", overwrite=True
    )
    refused("The model itself is", model="june")
    refused("nothing to repair for", attribute=None, slices="none")
    refused("two or more known groups", data=posts.assign(gender="?"))
    refused("Too few rows", data=posts[:20])
    refused("Did you mean 'gender'", attribute="gendr")
    refused("--forget", model=shutil.copytree(model, "elsewhere/model"))
    state = Path("june/state.json")
    written = state.read_bytes()
    state.write_text(json.dumps(json.loads(written) | {"format": 99}))
    refused("newer hatedebias")
    refused("state.json, which has changed since", model=deployed, out="june", overwrite=True)
    state.write_bytes(written)
    assert revision_of(str(model)) == before and not Path("july/model").exists()
    debias(posts, deployed, "june", attribute="age", overwrite=True, **QUICK)
    assert revision_of(str(model)) == before and json.loads(state.read_text())["format"] == 4


def test_state_of_format_2_carries_on(root):
    stored = shutil.copytree(root / "tests/stored/debias_format_2", "june")
    result = debias(demo_posts(400, seed=5), f"{stored}/model", "july", attribute="gender", **QUICK)
    assert {s["name"] for s in result.metrics["slices"] if s["role"] == "earlier"} >= {"swearing"}
    assert list(result.metrics["attributes"]) == ["age", "slices of text", "gender"]


@pytest.mark.parametrize("version", [3, 4])
def test_state_of_a_later_format_opens_whole(root, version):
    stored = root / f"tests/stored/debias_format_{version}"
    memory = read_memory(stored / "model", ["age", "slices of text"])
    slices = {one.title: one for one in memory.slices}
    assert slices["Sikhs"].english and "sikh" in slices["Sikhs"].terms
    assert slices["Zq people"] == Slice("Zq people", "terms", ("zq",), None, english=False)
    assert memory.gaps == json.loads((stored / "state.json").read_text())["gaps"]
    assert len(memory.rows) == 2 * 150 and memory.rows.query("part == 'train'").margin.notna().all()
    assert memory.trained.holds(memory.rows.query("part == 'train'").text).all()


def test_a_second_call_for_the_same_folder_is_refused(deployed, monkeypatch):
    def rival(*_):
        with pytest.raises(InputError, match="(?i)another"):
            debias(demo_posts(400), deployed, "out", attribute="age", **QUICK)
        raise KeyboardInterrupt

    monkeypatch.setattr("hatedebias.repair.debias.build_case", lambda *args, **_: rival())
    with pytest.raises(KeyboardInterrupt):
        debias(demo_posts(400), deployed, "out", attribute="age", **QUICK)
    assert not list(Path().glob("out/*"))


def test_labels_that_are_no_random_sample_are_refused(deployed, monkeypatch):
    def stop(*args, **options):
        raise InputError("accepted")

    monkeypatch.setattr("hatedebias.repair.debias.build_case", stop)
    posts = demo_posts(1500, seed=3)[["text", "label"]]
    flagged, third = load(deployed).flag(posts.text) == 1, posts.index % 3 == 0
    for table, message in [
        (posts.assign(label=posts.label.where(flagged | third)), "not labelled equally often.*random sample"),
        (posts.assign(label=posts.label.where(flagged)), "not labelled equally often"),
        (posts.assign(weight=np.where(flagged, 1, 18)), "'weight' holds uneven weights.*random sample"),
        (posts.assign(Sample_Weight=np.where(flagged, 1, 2)), "'sample_weight' holds uneven"),
        (posts.assign(label=posts.label.where(third)), "accepted"),
        (posts.assign(label=posts.label.where(third), weight=3 * third), "accepted"),
        (posts.assign(weight="heavy"), "accepted"),
    ]:
        with pytest.raises(InputError, match=message):
            debias(table, deployed, "out", lexicon="demo", **QUICK)
        assert not Path("out").exists()
