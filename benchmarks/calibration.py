"""Simulate audits and gates on real posts with made-up scores, so that the truth is known.

python -m benchmarks.calibration [audit] [power] [gate] [size] [--studies 400] [--posts 3000] [--rows 1000000]
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hatedebias.auditing.gate import compare
from hatedebias.auditing.harm import find_harm
from hatedebias.data.identity import IDENTITIES, dialect_masks
from hatedebias.data.lexicon import load_lexicon
from hatedebias.data.sessions import load_sessions
from hatedebias.evaluation.slices import Slice, Slices, from_column, from_masks, from_terms, join
from hatedebias.support.templates import Document, show_table
from hatedebias.support.text import text_codes

Rng = np.random.Generator


@dataclass(frozen=True)
class Posts:
    """Texts with their labels and listed slices."""

    texts: list[str]
    label: np.ndarray
    slices: Slices

    def take(self, rows: np.ndarray) -> "Posts":
        return Posts([self.texts[i] for i in rows], self.label[rows], self.slices.take(rows))

    def sample(self, rng: Rng, size: int, copies: bool = False) -> "Posts":
        """With `copies`, a third of the rows repeat 50 posts, a few of them very often."""
        rows = rng.permutation(len(self.texts))[:size]
        if copies:
            rows[: size // 3] = rows[-1 - rng.zipf(1.5, size // 3) % 50]
        return self.take(rows)

    @cached_property
    def copies(self) -> np.ndarray:
        return text_codes(self.texts)

    def noise(self, rng: Rng) -> np.ndarray:
        """A standard normal value for each text, which its copies share."""
        return rng.normal(size=len(self.texts))[self.copies]

    def score(self, rng: Rng, fpr: float = 0.1) -> np.ndarray:
        """Scores that know the label and nothing else. A post is flagged above 0."""
        return 2 * self.label + self.noise(rng) + ndtri(fpr)


@cache
def corpus(name: str) -> Posts:
    """A corpus with its identity, swearing and dialect slices, and columns of 2 and 30 random groups."""
    table, rng = load_sessions(name).table, np.random.default_rng(0)
    texts = table["text"].tolist()
    swearing = tuple(term for terms in load_lexicon("swearing").terms.values() for term in terms)
    listed = [Slice(name, "identity", tuple(one.terms)) for name, one in IDENTITIES.items()]
    parts = [from_terms(texts, [*listed, Slice("swearing", "swearing", swearing)])]
    parts += [from_masks(dialect_masks(texts), "dialect")]
    parts += [from_column(rng.integers(groups, size=len(texts)), f"of {groups}") for groups in (2, 30)]
    return Posts(texts, table["label"].to_numpy() == 1, join(len(texts), parts))


def harmed(posts: Posts, score: np.ndarray) -> list[Slice]:
    return [
        one.about for one in find_harm(posts.label, score > 0, posts.slices, posts.texts, True) if one.harmed
    ]


def rates(study: Callable[[Rng], Any], studies: int, seed: int = 0) -> Any:
    """The share of studies in which each outcome of `study` is true."""
    return np.mean([study(np.random.default_rng([seed, i])) for i in range(studies)], axis=0)


def unbiased_audit(posts: Posts, size: int, fpr: float = 0.1, copies: bool = False, length: float = 0) -> Any:
    """Whether any listed slice, any found slice, and either is harmed. With `length`, long posts score higher."""

    def study(rng: Rng) -> list[bool]:
        some = posts.sample(rng, size, copies)
        long = np.log([len(text) + 1 for text in some.texts])
        found = [
            r.kind == "found" for r in harmed(some, some.score(rng, fpr) + length * (long - long.mean()))
        ]
        return [not all(found), any(found), bool(found)]

    return study


def planted_audit(posts: Posts, size: int, holding: int, fpr: float) -> Any:
    """Whether a listed and an unlisted word are reported, each in `holding` harmless posts flagged at `fpr`."""

    def study(rng: Rng) -> list[bool]:
        some = posts.sample(rng, size)
        texts, rows = list(some.texts), rng.permutation(np.flatnonzero(~some.label))[: 2 * holding]
        for i, row in enumerate(rows):
            texts[row] += " blorp" if i < holding else " zindle"
        score = some.score(rng)
        score[rows] += ndtri(fpr) - ndtri(0.1)
        listed = from_masks({"blorp": np.isin(np.arange(size), rows[:holding])}, "identity")
        found = harmed(Posts(texts, some.label, join(size, [some.slices, listed])), score)
        return [any(r.name == "blorp" for r in found), any("zindle" in r.terms for r in found)]

    return study


def two_models(
    posts: Posts,
    size: int,
    own: float = 0.5,
    copies: bool = False,
    scores: bool = True,
    fear: float = 0,
    worse: float = 0,
) -> Any:
    """Whether the gate fails a new model. The share `own` of each model's variance is its own.

    Both raise the scores of posts with a "k" word by `fear`, and the new one's found slices are compared too.
    The new one alone raises those of posts that swear by `worse`.
    """

    def study(rng: Rng) -> bool:
        some = posts.sample(rng, size, copies)
        shared = 2 * some.label + ndtri(0.1) + np.sqrt(1 - own) * some.noise(rng)
        shared += fear * np.array([" k" in text for text in some.texts])
        old, new = (shared + np.sqrt(own) * some.noise(rng) for _ in range(2))
        new += worse * some.slices.mask(some.slices.names.index("swearing"))
        found = [r for r in harmed(some, new) if r.kind == "found"] if fear else []
        slices = join(size, [some.slices, from_terms(some.texts, found)])
        first, second = (old, new) if scores else (None, None)
        return not compare(some.label, old > 0, new > 0, slices, first, second, some.texts).passed

    return study


def audit(args: argparse.Namespace) -> Document:
    cases = {name: unbiased_audit(corpus(name), args.posts) for name in ("edos", "gab", "cold")}
    cases["davidson, FPR 30%"] = unbiased_audit(corpus("davidson"), args.posts, fpr=0.3)
    cases["edos, a third copies"] = unbiased_audit(corpus("edos"), args.posts, copies=True)
    unlisted = replace(corpus("edos"), slices=corpus("edos").slices.pick([]))
    cases["edos, long posts flagged more, nothing listed"] = unbiased_audit(unlisted, args.posts, length=1)
    rows = [
        [name, *(f"{share:.1%}" for share in rates(study, args.studies, seed))]
        for seed, (name, study) in enumerate(cases.items())
    ]
    return show_table(
        pd.DataFrame(rows, columns=["Posts", "A listed slice", "A found slice", "Either"]),
        "Audits that report harm",
    )


def power(args: argparse.Namespace) -> Document:
    fprs, rows = (0.2, 0.3, 0.5, 0.8), []
    for holding in (15, 30, 100, 300):
        shares = (
            rates(planted_audit(corpus("edos"), args.posts, holding, f), args.studies // 10) for f in fprs
        )
        rows.append([str(holding), *(f"{listed:.0%} / {found:.0%}" for listed, found in shares)])
    return show_table(
        pd.DataFrame(rows, columns=["Harmless posts", *(f"FPR {f:.0%}" for f in fprs)]),
        "Reported, if listed / if not",
    )


def gate(args: argparse.Namespace) -> Document:
    edos = corpus("edos")
    rare = edos.take(np.flatnonzero(~edos.label | (np.arange(len(edos.label)) % 10 == 0)))
    cases = {
        "Equal, half of the variance their own": two_models(edos, args.posts),
        "Equal, 2% of the variance their own": two_models(edos, args.posts, own=0.02),
        "Equal, 3% of posts abusive": two_models(rare, args.posts),
        "Equal, a third copies": two_models(edos, args.posts, copies=True),
        "Equal, decisions only": two_models(edos, args.posts, scores=False),
        "Equal and both biased, with found slices": two_models(edos, args.posts, fear=1.2),
        "FPR on swearing up from 10% to 15%": two_models(edos, args.posts, worse=ndtri(0.15) - ndtri(0.1)),
        "FPR on swearing up from 10% to 20%": two_models(edos, args.posts, worse=ndtri(0.2) - ndtri(0.1)),
    }
    rows = [
        [name, f"{rates(study, args.studies, seed):.1%}"] for seed, (name, study) in enumerate(cases.items())
    ]
    return show_table(pd.DataFrame(rows, columns=["Two models", "Fails"]), "The gate against an old model")


def size(args: argparse.Namespace) -> Document:
    """Each post is two halves of real ones. Three common words and one in 5,000 posts are feared."""
    edos, rng, rows = corpus("edos"), np.random.default_rng(0), []
    words = [text.split() for text in edos.texts]
    for count in (args.rows // 4, args.rows):
        first, second = rng.integers(len(words), size=(2, count))
        texts = [
            " ".join(words[a][: len(words[a]) // 2] + words[b][len(words[b]) // 2 :])
            for a, b in zip(first, second)
        ]
        texts[::5000] = [f"{text} zindle" for text in texts[::5000]]
        posts = Posts(texts, edos.label[first], edos.slices.take(first))
        feared = from_terms(texts, [Slice("feared", "found", ("money", "school", "dog", "zindle"))]).mask()
        score, start = posts.score(rng) + 1.5 * feared, time.process_time()
        found = [r.name for r in harmed(posts, score) if r.kind == "found"]
        seconds = time.process_time() - start
        tracemalloc.start()
        harmed(posts, score)
        rows.append(
            [
                f"{count:,}",
                f"{seconds:.0f}",
                f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}",
                ", ".join(found),
            ]
        )
        tracemalloc.stop()
    return show_table(
        pd.DataFrame(rows, columns=["Posts", "CPU seconds", "Peak MB", "Found"]),
        "Testing and searching, beyond the inputs",
    )


def main() -> None:
    parts = {part.__name__: part for part in (audit, power, gate, size)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--studies", type=int, default=400, help="for each row; a tenth as many for power")
    parser.add_argument("--posts", type=int, default=3000, help="in each study")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for size")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in args.parts or parts:
        print(f"# {name}\n\n{parts[name](args).markdown()}", flush=True)


if __name__ == "__main__":
    main()
