"""Any classifier gives the score that Transformers gives for the text alone, or is refused with the cause."""

import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import ARCHITECTURES, TEXTS, logits_alone, make, piped
from transformers import AutoModel, GPT2Tokenizer

from hatedebias import InputError, load, run
from hatedebias.data.catalog import open_data
from hatedebias.data.demo import demo_posts
from hatedebias.models.encoder import PADS, Encoder, EncoderSpec
from hatedebias.models.pretrained import revision_of
from hatedebias.models.scorer import load_scorer

AWKWARD = [*TEXTS, "a [SEP] plan", "a lovely plan", "plan [PAD]", "[CLS] plan"]


def few():
    demo = open_data("demo")
    return replace(
        demo, train=demo.train.groupby("attribute").head(40), held_out={"test": demo.held_out["test"][:20]}
    )


def test_every_architecture_that_is_padded_is_tested():
    assert ARCHITECTURES.keys() >= PADS


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_score_is_that_of_the_text_alone(architecture):
    expected = logits_alone(model := make("model", architecture), AWKWARD).softmax(-1)[:, 0].numpy()
    scorer = load(model, device="cpu")
    assert expected.std() > 1e-3
    for _ in range(2):
        np.testing.assert_allclose(scorer.score(AWKWARD), expected, atol=1e-5)
    (trainable := load_scorer(model, device="cpu")).save(Path("saved"))
    np.testing.assert_allclose(trainable.score(AWKWARD), expected, atol=1e-5)
    assert Path("saved/config.json").read_text() == Path("model/config.json").read_text()
    halved = load(model, device="cpu", precision="bfloat16")
    np.testing.assert_allclose(halved.score(TEXTS[:3]), expected[:3], atol=0.06)


def test_a_decoder_with_no_padding_or_special_tokens():
    """Token 0 and the end token are ordinary text here, and an empty text has no token at all."""
    model = make("model", "gpt2")
    for file in Path(model).glob("tokenizer*"):
        file.unlink()
    vocabulary = {piece: i for i, piece in enumerate([*"!abĠ", "<|endoftext|>"])}
    GPT2Tokenizer(vocab=vocabulary, merges=[], model_max_length=38).save_pretrained(model)
    texts = ["ab!", "aba", "a b a b", "!", "ab<|endoftext|>"]
    np.testing.assert_allclose(load(model).score([*texts, ""]), piped(model, [*texts, " "]), atol=1e-5)


def with_outputs(labels, logits, **config):
    model = make("model", id2label=dict(enumerate(labels.split())), **config)
    weights = load_file(file := Path(model, "model.safetensors"))
    head = {
        "classifier.weight": torch.zeros(len(logits), 32),
        "classifier.bias": torch.tensor(logits).float(),
    }
    save_file({name: tensor.clone() for name, tensor in (weights | head).items()}, file)
    return model


MULTI = {"problem_type": "multi_label_classification"}


@pytest.mark.parametrize(
    "labels, logits, config, positive, score",
    [
        ("OFF NOT", [2, 0], {}, "OFF", 0.8808),
        ("toxic other", [2, 0], {}, "toxic", 0.8808),
        ("LABEL_0 LABEL_1", [2, 0], {}, "LABEL_1", 0.1192),
        ("toxicity muslim", [-6, 4], MULTI, "toxicity", 0.0025),
        (
            "toxic severe_toxic obscene threat insult identity_hate",
            [2] * 6,
            {},
            "toxic, severe_toxic",
            0.8808,
        ),
        (
            "toxicity obscene identity_attack insult female",
            [-6, -6, -6, -6, 4],
            {},
            "toxicity, obscene",
            0.0025,
        ),
    ],
)
def test_the_names_settle_which_output_is_abuse(labels, logits, config, positive, score):
    scorer = load(with_outputs(labels, logits, **config))
    assert scorer.score(["a post"]) == pytest.approx([score], abs=1e-4)
    assert f"Abuse is the model's label {positive}" in str(scorer) and revision_of("model") in str(scorer)


@pytest.mark.parametrize(
    "labels, config",
    [("NEGATIVE POSITIVE", {}), ("a b c", {}), ("hate offensive", {}), ("LABEL_0 LABEL_1 LABEL_2", MULTI)],
)
def test_names_that_settle_nothing_need_the_option(labels, config):
    model = with_outputs(labels, [9] + [0] * labels.count(" "), **config)
    with pytest.raises(InputError, match="--model-positive"):
        load(model)
    assert load(model, labels.split()[0]).flag("a post").tolist() == [True]


def test_a_tokenizer_that_is_only_a_sentencepiece_file():
    import sentencepiece

    model, written = make("model", "deberta-v2"), io.BytesIO()
    for file in Path(model).glob("tokenizer*"):
        file.unlink()
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(demo_posts(200).text),
        model_writer=written,
        vocab_size=60,
        minloglevel=2,
        **ids,
        **names,
    )
    Path(model, "spm.model").write_bytes(written.getvalue())
    scorer, texts = load(model), ["a lovely plan", "heck"]
    np.testing.assert_allclose(scorer.score(texts), piped(model, texts), atol=1e-5)
    assert not scorer.warnings


def edit_config(**changes):
    Path("model/config.json").write_text(
        json.dumps(json.loads(Path("model/config.json").read_text()) | changes)
    )


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda: edit_config(intermediate_size=48), "do not fit its config.json"),
        (
            lambda: edit_config(id2label={0: "hate", 1: "offensive", 2: "neither"}),
            "do not fit its config.json",
        ),
        (lambda: edit_config(num_hidden_layers=3), "lacks"),
        (lambda: edit_config(num_hidden_layers=1), "do not fit its config.json"),
        (lambda: edit_config(hidden_size="wide"), "Could not load"),
        (lambda: edit_config(model_type="unheard-of"), "Could not load"),
        (lambda: Path("model/model.safetensors").write_text("version https://git-lfs"), "Could not load"),
        (lambda: Path("model/tokenizer.json").write_text("{}"), "Could not load"),
        (lambda: [file.unlink() for file in Path("model").glob("tokenizer*")], "no tokenizer files"),
    ],
)
def test_a_damaged_model_gets_one_line(damage, cause):
    make("model"), damage()
    with pytest.raises(InputError, match=cause) as caught:
        load("model")
    assert "\n" not in str(caught.value)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hub on this machine, with one model whose `main` can move, and one that is gated. `status` breaks it."""
    state = {"main": "a" * 40, "asked": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state["asked"].append(self.path)
            if "status" in state:
                self.send_error(state["status"])
                return
            *_, revision, name = self.path.split("?")[0].split("/")
            commit = state.get(revision, revision)
            file = tmp_path / commit / name
            error = (
                "RevisionNotFound"
                if not file.parent.is_dir()
                else None
                if file.is_file()
                else "EntryNotFound"
            )
            error = (
                "GatedRepo" if "gated" in self.path else "EntryNotFound" if "/api/" in self.path else error
            )
            body = b"" if error else file.read_bytes()
            self.send_response(403 if error == "GatedRepo" else 404 if error else 200)
            error = None if state.get("mirror") else error  # a mirror gives the status alone
            headers = {"X-Repo-Commit": commit, "ETag": sha256(body).hexdigest(), "Content-Length": len(body)}
            for key, value in (headers | ({"X-Error-Code": error} if error else {})).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD, log_message = do_GET, lambda *_: None

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": False}
        settings |= {"HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}"}
        for name, value in (settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # it would keep an earlier address
        yield state
        server.shutdown()


def test_a_hub_model_is_pinned_and_a_cached_one_asks_nothing(hub):
    old, new = make("a" * 40), make("b" * 40, "distilbert")
    assert load("team/model").revision == old
    hub.update(main=new, asked=[])
    assert (
        load("team/model").revision == load("team/model", revision=old).revision == old and not hub["asked"]
    )
    updated = load("team/model", revision="main")
    assert updated.revision == new
    np.testing.assert_allclose(updated.score(TEXTS), piped(new), atol=1e-5)
    with pytest.raises(InputError, match="no branch, tag or commit 'v9'"):
        load("team/model", revision="v9")
    with pytest.raises(InputError, match="hf auth login"):
        load("team/gated")
    with pytest.raises(InputError, match="is a folder"):
        load(old, revision="main")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads the process's memory map")
def test_released_weights_leave_their_file(tmp_path):
    scorer = load_scorer(make("model"), device="cpu")
    before = scorer.score(TEXTS)
    scorer.release()
    resident = load("model")
    assert str(tmp_path / "model") not in Path("/proc/self/maps").read_text()
    shutil.rmtree("model")
    np.testing.assert_allclose([scorer.score(TEXTS), resident.score(TEXTS)], [before] * 2, atol=1e-6)


@pytest.mark.parametrize("architecture", ["bert", "llama"])
def test_a_resident_scorer_takes_any_texts_from_any_thread(architecture):
    scorer = load(make("model", architecture))
    expected = scorer.score(TEXTS)
    with ThreadPoolExecutor(6) as pool:
        for start, scores in enumerate(pool.map(scorer.score, (TEXTS[i:] for i in range(12)))):
            np.testing.assert_allclose(scores, expected[start:], atol=1e-5)
    for texts in (tuple(TEXTS), pd.Series(TEXTS), np.array(TEXTS), iter(TEXTS)):
        assert scorer.flag(texts).tolist() == (expected >= 0.5).tolist()
    assert scorer.score([]).shape == scorer.flag([]).shape == (0,)
    assert scorer.score("one post").shape == scorer.score(["cut \ud83d"]).shape == (1,)
    for wrong in (
        None,
        7,
        b"post",
        [b"post"],
        ["a", None],
        [float("nan")],
        [["a"]],
        {"a": "b"},
        pd.DataFrame({"a": ["b"]}),
    ):
        with pytest.raises(InputError, match="string"):
            scorer.score(wrong)


def test_text_in_another_script_is_warned_of(small, capsys):
    scorer = load(make("model"))
    scorer.score(TEXTS)
    assert not scorer.warnings
    scorer.score(["这是一个很可爱的计划"] * 30)
    assert "xlm-roberta-base" in scorer.warnings[0]
    data = few()
    data = replace(data, train=data.train.assign(text="这是一个计划 " + data.train.text.str[:5]))
    run("a", "finetune", **small | {"data": data, "model": make("english", auto=AutoModel)}, quiet=True)
    assert capsys.readouterr().err.count("xlm-roberta-base") == 1


def test_an_encoder_runs_or_is_refused(small):
    settings = small | {"data": few(), "quiet": True}
    electra = make("electra", "electra", auto=AutoModel)
    assert run("a", "finetune+fgm", **settings | {"model": electra}, train_layers=0).scores[-1].std() > 0
    with pytest.raises(InputError, match="Give an encoder such as"):
        run("a", "finetune", **settings | {"model": make("xlnet", "xlnet", auto=AutoModel)})
    roberta = make("roberta", "roberta", auto=AutoModel, max_position_embeddings=34, pad_token_id=1)
    with pytest.raises(InputError, match="at most 32"):
        run("a", "finetune", **settings | {"model": roberta}, max_length=34)


@pytest.mark.parametrize("architecture", ["fnet", "deberta"])
def test_an_encoder_ignores_its_batch_and_trains_in_bfloat16(architecture):
    spec = EncoderSpec(make("model", architecture, auto=AutoModel), precision="bfloat16-training")
    tokens = (encoder := Encoder(spec).eval()).tokenize(TEXTS)
    alone = torch.cat([encoder(tokens[i : i + 1]) for i in range(len(tokens))])
    torch.testing.assert_close(encoder(tokens), alone, atol=1e-4, rtol=0)
    assert encoder.train()(tokens).isfinite().all()


@pytest.mark.parametrize("layers", [None, 1])
@pytest.mark.parametrize("architecture", ["xlnet", "llama", "electra"])
def test_a_whole_classifier_can_be_perturbed(architecture, layers):
    scorer = load_scorer(make("model", architecture), device="cpu", train_layers=layers)
    shift = scorer.encoder.zero_shift(tokens := scorer.tokenize(TEXTS)).requires_grad_()
    torch.testing.assert_close(logits := scorer(tokens, shift).logits, scorer(tokens).logits)
    logits.sum().backward()
    assert shift.grad.abs().sum() > 0
