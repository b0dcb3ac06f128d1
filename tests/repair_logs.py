"""Synthetic logs and biased classifiers, for the tests of `debias`."""

import json
import re
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit, ndtri
from tiny_models import make
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hatedebias import debias
from hatedebias.data.demo import demo_posts

SWEARS, YOUNG = "darn|heck|dang|crud|blimey|drat", "lol|totally|literally"
RUDE, VAGUE = "soggy|useless|boring|dreadful|clumsy|stale", "unusual|bold|curious|different|wild|special"
QUICK = {"device": "cpu", "quiet": True, "generated": 100, "batch_size": 32, "lr": 3e-3, "epochs": 2}


def vendor(texts, against=SWEARS):
    """A noisy classifier that knows the rude words, and holds the words `against` against a post."""
    noise = ndtri([(zlib.crc32(text.encode()) + 0.5) / 2**32 for text in texts])
    rude, feared = (np.array([bool(re.search(words, text)) for text in texts]) for words in (RUDE, against))
    return expit(2.5 * rude + 2 * feared - 2 + noise)


@cache
def _clear(count, seed):
    posts = demo_posts(2 * count + 100, seed)
    return posts[~posts.text.str.contains(VAGUE)].drop_duplicates("text")[:count].reset_index(drop=True)


def clear_posts(count, seed=11):
    """Demo posts whose label follows from their words, so that a fair model need flag nobody more."""
    return _clear(count, seed).drop(columns="author")


def scored_log(count=1000, seed=11, against=SWEARS):
    """Those posts with the vendor's scores. A few labels are wrong, so that no ranking is perfect."""
    posts = clear_posts(count, seed)
    return posts.assign(label=posts.label ^ (posts.index % 40 == 0), score=vendor(posts.text, against))


def patched(data, out="out", model=None, **options):
    """A patch without an encoder. Unless told otherwise it repairs swearing."""
    usual = {"encoder": "none", "quiet": True} | ({} if "attribute" in options else {"lexicon": "demo"})
    return debias(data, model, out, **usual | options)


def rates(flagged, posts, words=SWEARS):
    """The FPR of the posts that hold one of `words`, that of the rest, and the recall."""
    inside, harmless = posts.text.str.contains(words).to_numpy(), (posts.label == 0).to_numpy()
    return [np.asarray(flagged)[rows].mean() for rows in (harmless & inside, harmless & ~inside, ~harmless)]


def trained(folder, posts, margin):
    """A tiny BERT that has learnt to give the log-odds `margin`."""
    make(folder, initializer_range=0.1, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    network, tokenizer = (
        auto.from_pretrained(folder) for auto in (AutoModelForSequenceClassification, AutoTokenizer)
    )
    tokens = tokenizer(list(posts.text), padding=True, return_tensors="pt")
    wanted, optimiser = (
        torch.tensor(margin.to_numpy(np.float32)),
        torch.optim.AdamW(network.parameters(), 3e-3),
    )
    for rows in torch.arange(len(posts)).repeat(2).split(32):
        toxic, harmless = network(**{name: values[rows] for name, values in tokens.items()}).logits.T
        (toxic - harmless - wanted[rows]).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    network.save_pretrained(folder)
    return str(folder)


@cache
def biased_network(folder):
    """A classifier that holds swearing and young people's words against a post, and misses some mild abuse."""
    posts = demo_posts(2400, seed=1)
    rude, strong, feared = map(posts.text.str.contains, (RUDE, "dreadful|clumsy|stale", f"{SWEARS}|{YOUNG}"))
    return trained(folder / "prod", posts, 1.5 * rude + 2 * strong + 3 * feared - 2)


def named(result, role):
    return [one["name"] for one in result.metrics["slices"] if one["role"] == role]


def everything_shipped(result):
    return b"".join(file.read_bytes() for file in result.model.rglob("*") if file.is_file())


def metrics_in(folder):
    return json.loads(Path(folder, "metrics.json").read_text())
