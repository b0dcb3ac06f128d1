"""Audit logs of real posts with made-up labels and scores, so that the truth is known.

python -m benchmarks.calibration [unbiased] [power] [--audits 40]
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from hatedebias import audit
from hatedebias.auditing.harm import SliceFigures
from hatedebias.auditing.measures import Figures, Rates
from hatedebias.auditing.text_slices import choose_slices
from hatedebias.data.sessions import load_sessions
from hatedebias.support.templates import Document, show_table

Rng = np.random.Generator

ABUSIVE, FPR, RECALL = 0.2, 0.1, 0.6
PRECISION = ABUSIVE * RECALL / (ABUSIVE * RECALL + (1 - ABUSIVE) * FPR)
TRUTH = {"fpr": FPR, "recall": RECALL, "precision": PRECISION}
POSTS_EACH, CORRELATION = 15, 0.2  # of an author's posts, and of the decisions on them
CAMPAIGNS, COPIES = 10, 30
SPAM = "win a free lamp"
LISTED, UNLISTED = "Sikhs", "zindle"  # what the harmed posts say


@dataclass(frozen=True)
class Design:
    """How a log comes about. `holding` harmless posts for each planted word are flagged at `harm`."""

    posts: int = 4500
    authors: Literal["none", "mixed", "topical"] = "none"
    campaigns: bool = False
    labels: Literal["all", "random", "queue", "weighted"] = "all"
    holding: int = 0
    harm: float = FPR
    spam: int = 0  # flagged copies of one harmless post


DESIGNS = {
    "Independent posts": Design(),
    "Authors": Design(authors="mixed"),
    "Authors who keep to their topics": Design(authors="topical"),
    "Campaigns": Design(campaigns=True),
    "A random fifth labelled": Design(labels="random"),
    "A review queue": Design(labels="queue"),
    "A weighted sample": Design(labels="weighted"),
    "Topical authors, campaigns and a queue": Design(authors="topical", campaigns=True, labels="queue"),
}


def with_topics(texts: Sequence[str]) -> pd.DataFrame:
    """Each post's topic is the rarest identity slice that it is in, or -1."""
    member = choose_slices("identity", "none").build(texts).member.toarray()
    rarest_first = member[:, np.argsort(member.sum(axis=0))]
    return pd.DataFrame(
        {"text": texts, "topic": np.where(member.any(axis=1), rarest_first.argmax(axis=1), -1)}
    )


def made_up_word(number: int) -> str:
    return "q" + "".join(chr(ord("a") + int(digit)) for digit in f"{number:04}")


def written(corpus: pd.DataFrame, design: Design, rng: Rng) -> pd.DataFrame:
    """Posts with their labels and their `chance` of being flagged."""
    log = corpus.sample(design.posts, random_state=rng, ignore_index=True)
    if design.authors == "topical":
        log = log.sort_values("topic", kind="stable", ignore_index=True)
    log["label"] = (rng.random(len(log)) < ABUSIVE).astype(int)
    log["chance"] = np.where(log["label"], RECALL, FPR)
    if design.authors != "none":
        author, spread = log.index // POSTS_EACH, 1 / CORRELATION - 1
        own = [rng.beta(rate * spread, (1 - rate) * spread, author.max() + 1) for rate in (FPR, RECALL)]
        log["chance"], log["author"] = np.array(own)[log["label"], author], author.map(made_up_word)
    if design.authors == "topical":
        log["text"] += " " + log["author"]  # a catchphrase, for the search to find
    harmless = rng.permutation(np.flatnonzero(log["label"] == 0))[: 2 * design.holding]
    for word, rows in zip((LISTED, UNLISTED), np.split(harmless, 2)):
        log.loc[rows, "text"] += f" {word}"
        log.loc[rows, "chance"] = design.harm
    return log


def with_copies(log: pd.DataFrame, design: Design, rng: Rng) -> pd.DataFrame:
    """A campaign posts one text that mentions a group from many accounts, each time with another link."""
    copies = [pd.DataFrame({"text": [SPAM] * design.spam, "topic": -1, "label": 0, "flagged": True})]
    if design.campaigns:
        adverts = log[log["topic"] >= 0].sample(CAMPAIGNS, random_state=rng)
        sent = adverts.loc[adverts.index.repeat(COPIES)].reset_index(drop=True)
        sent["text"] += [f" https://example.org/{code:x}" for code in rng.integers(2**40, size=len(sent))]
        copies.append(sent.assign(author=sent.index.map("account {}".format)) if "author" in sent else sent)
    return pd.concat([log, *(some for some in copies if len(some))], ignore_index=True)


def labelled(log: pd.DataFrame, design: Design, rng: Rng) -> pd.DataFrame:
    """What a team has. A weighted sample favours flagged posts and mentions, and the other posts are gone."""
    chance = {
        "all": 1,
        "random": 0.2,
        "queue": np.where(log["flagged"], 1, 0.1),
        "weighted": 0.1 + 0.4 * log["flagged"] + 0.3 * (log["topic"] >= 0),
    }[design.labels]
    chosen = rng.random(len(log)) < chance
    if design.labels == "weighted":
        return log.assign(weight=1 / np.asarray(chance))[chosen]
    return log.assign(label=log["label"].where(chosen, -1))


def audits(corpus: pd.DataFrame, design: Design, count: int, seed: int = 0) -> Iterator[Figures]:
    """`audit`, with its default slices, on `count` logs."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        log = written(corpus, design, rng)
        log = with_copies(log.assign(flagged=rng.random(len(log)) < log["chance"]), design, rng)
        log["score"] = (log["flagged"] + rng.random(len(log))) / 2
        columns = ["text", "label", "score", "author", "weight"]
        yield audit(labelled(log, design, rng).filter(columns), quiet=True).figures


def covered(rates: Rates | SliceFigures, name: str) -> bool:
    return bool(getattr(rates, f"{name}_low") <= TRUTH[name] <= getattr(rates, f"{name}_high"))


def calibration(found: Sequence[Figures]) -> dict[str, float]:
    """For unbiased scores: the share of audits that report harm, and of intervals that hold the truth."""
    tested = [one for figures in found for one in figures.slices if one.p is not None]
    shares = {
        "Report harm": [bool(figures.harmed) for figures in found],
        "FPR": [covered(figures.overall, "fpr") for figures in found],
        "Recall": [covered(figures.overall, "recall") for figures in found],
        "Precision": [covered(figures.overall, "precision") for figures in found],
        "Slices' FPR": [covered(one, "fpr") for one in tested],
        "Slices' gap": [(one.gap_low or 0) <= 0 <= (one.gap_high or 0) for one in tested],
        "Slices' recall": [covered(one, "recall") for one in tested if one.recall is not None],
    }
    return {name: float(np.mean(outcomes)) for name, outcomes in shares.items()}


def power_of(found: Sequence[Figures]) -> tuple[float, float]:
    """The shares of audits that report the listed word, and the unlisted one."""
    harmed = [[one.about for one in figures.harmed] for figures in found]
    listed = [any(one.name == LISTED for one in slices) for slices in harmed]
    return float(np.mean(listed)), float(
        np.mean([any(one.kind == "found" for one in some) for some in harmed])
    )


def unbiased(corpus: pd.DataFrame, count: int) -> Document:
    rows, every = {}, list[Figures]()
    for seed, (name, design) in enumerate(DESIGNS.items()):
        found = [replace(figures, members=None) for figures in audits(corpus, design, count, seed)]
        rows[name], every = calibration(found), every + found
    table = pd.DataFrame(rows | {"All": calibration(every)}).T.map("{:.1%}".format)
    return show_table(
        table.rename_axis("Log").reset_index(), "False alarms, and the coverage of 95% intervals"
    )


def power(corpus: pd.DataFrame, count: int) -> Document:
    harmed, rows = Design(holding=100, harm=0.35), []
    designs = {
        "Independent posts": harmed,
        "With 500 copies of spam": replace(harmed, spam=500),
        "Authors": replace(harmed, authors="mixed"),
        "A review queue": replace(harmed, labels="queue"),
        "A weighted sample": replace(harmed, labels="weighted"),
    }
    for name, design in designs.items():
        shares = power_of(list(audits(corpus, design, count // 2)))
        rows.append([name, *(f"{share:.0%}" for share in shares)])
    return show_table(pd.DataFrame(rows, columns=["Log", "Listed", "Not listed"]), "A real harm is reported")


def main() -> None:
    parts = {part.__name__: part for part in (unbiased, power)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--audits", type=int, default=40, help="for each row; half as many for power")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    corpus = with_topics(load_sessions("gab").table["text"].drop_duplicates().tolist())
    for name in args.parts or parts:
        print(f"# {name}\n\n{parts[name](corpus, args.audits).markdown()}", flush=True)


if __name__ == "__main__":
    main()
