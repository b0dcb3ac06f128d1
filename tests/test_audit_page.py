"""What an audit says to its reader, and its page in a real browser: on a phone, without scripts, and on paper."""

import re
import shlex
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hatedebias import audit
from hatedebias.auditing.advice import next_step
from hatedebias.auditing.inputs import Decisions
from hatedebias.auditing.options import AuditOptions

MARKUP = "</script><b id=mine>{{ 7 * 7 }}</b> ' & co"
ALIKE = [f"{'e' * 150}{middle}{'e' * 150}" for middle in "xy"]
PHONE = {"width": 360, "height": 640}
CUT_OFF = """[...document.querySelectorAll('td, th, pre, li, svg')].filter(e => e.checkVisibility()).filter(
    e => e.getBoundingClientRect().right > innerWidth + 1 || (e.tagName != 'svg' && e.scrollWidth > e.clientWidth + 1)
).map(e => e.textContent)"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@contextmanager
def opened(browser, **settings):
    """`out/audit.html` on a phone. It must load nothing else, and report no error."""
    page, requests, errors = browser.new_page(viewport=PHONE, **settings), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address := Path("out/audit.html").resolve().as_uri())
    yield page
    page.close()
    assert (requests, errors) == ([address], [])


@pytest.fixture(scope="module")
def posts():
    """`score` fears one topic. `old` does not, and `timid` is `score` with less recall."""
    rng = np.random.default_rng(0)
    topic, label = rng.choice(["wife", "darn dog", "garden"], 1500), rng.random(1500) < 0.3
    old = 0.35 * label + 0.6 * rng.random(1500)
    score = (old + 0.15 * (topic == "wife")).clip(0, 1)
    words = ["bread", "train", "lamp", "song", "cloud", "table", "paper", "coffee", "film", "soup", "chair"]
    texts = [" ".join([*rng.choice(words, 9), "my", name]) for name in topic]
    scores = {"old": old, "score": score, "timid": score * 0.75}
    groups = {
        "age": rng.choice(["old", "young"], 1500),
        "region": rng.choice([MARKUP, "red\x1b[31m", *ALIKE], 1500),
    }
    return pd.DataFrame({"text": texts, "label": label.astype(int), **scores, **groups})


def run(table, **options):
    table.to_csv("log.csv", index=False)
    return audit("log.csv", **{"lexicon": "demo", "slices": "women,swearing", "resamples": 99} | options)


def words_of(result):
    return " ".join(str(result).split())


def queue(posts, others):
    """Labels on every flagged post, and on one in `others` of the rest."""
    drawn = (np.arange(len(posts)) % others == 0) if others else False
    return posts.assign(label=posts.label.where((posts.old >= 0.5) | drawn).astype("Int64"))


@pytest.mark.parametrize(
    ("rows", "new", "opening", "reason"),
    [
        (1500, "score", "Release the new model", "abusive posts, and the old one"),
        (1500, "timid", "Do not release: the new model is clearly worse", "more abusive posts missed"),
        (30, "score", "Do not release yet: too little evidence", "The new model may"),
    ],
)
def test_a_gate_answers_within_a_phones_first_screen(browser, posts, rows, new, opening, reason):
    result = run(posts[:rows], score=new, against="score", out="out")
    last = result.next_step.then or result.next_step.command
    assert str(result).startswith(opening)
    assert last.startswith("hatedebias debias") if result.passed else "--against score" in last
    with opened(browser) as page:
        shown, box = page.inner_text("main"), page.locator("#gate li").first.bounding_box()
        assert shown.startswith(opening) and box["y"] + box["height"] < PHONE["height"]
        assert reason in page.inner_text("#gate") and "too often" not in page.inner_text("#gate")
        assert "equal recall" not in shown and "equal recall" in page.text_content("#equal")


def test_the_slider_gives_each_slices_rates_and_tables_stand_in_for_it(browser, posts):
    def expected(threshold):
        women = posts[posts.text.str.contains("wife")]
        flagged, abusive = women.score >= threshold, women.label == 1
        return [f"{share.mean():.1%}" for share in (flagged[~abusive], flagged[abusive], abusive[flagged])]

    def cells(page, where):
        return page.locator(f"{where} tr", has_text="mention women").locator("td").all_inner_texts()

    run(posts.drop_duplicates("text"), attributes="region", out="out")
    assert str(posts.score[0])[:8] not in Path("out/audit.html").read_text("utf-8")
    with opened(browser) as page:
        assert cells(page, ".slider") == expected(0.5) and not page.locator(".still").is_visible()
        page.get_by_role("slider").focus()
        for _ in range(4):
            page.keyboard.press("ArrowRight")
        assert cells(page, ".slider") == expected(0.6) != expected(0.5)
        assert page.get_by_role("slider").get_attribute("aria-valuetext") == "0.6"
        page.emulate_media(media="print")
        assert page.locator(".still").is_visible() and not page.locator(".slider").is_visible()
    with opened(browser, java_script_enabled=False) as page:
        assert page.locator(".still").is_visible() and not page.locator(".slider").is_visible()
        assert cells(page, ".still")[3::5] == expected(0.7)


def test_the_page_is_whole_on_a_phone_and_in_print(browser, posts):
    result = run(posts, attributes="age,region", examples=1, out="out")
    figures = result.metrics
    assert "\x1b" not in str(result)
    with opened(browser) as page:
        top = page.inner_text("main").partition("Try another threshold")[0]
        assert all(line in page.inner_text("#verdict") for line in figures["verdict"])
        assert "log.csv" in top and figures["date"] in top and not re.search("FPED|BPSN|Holm", top)
        assert "hatedebias debias log.csv" in page.inner_text("#next") and "margin of error" in top
        assert MARKUP in page.inner_text("#groups") and page.locator("#mine").count() == 0
        names = page.locator("#groups tbody th").all_inner_texts()
        assert len(set(names)) == len(names) == 6
        assert f"{100 * figures['fped']['age']:.1f}" in page.inner_text("#gaps")
        assert (
            "d**n" in page.text_content("#words")
            and not page.locator("#intersections table").first.is_visible()
        )

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})
        assert all(table.is_visible() for table in page.locator("table:not(.slider table)").all())
        assert page.evaluate(CUT_OFF) == []
        assert "may be offensive" in top and "my wife" not in page.inner_text("main")

        page.emulate_media(media="screen")
        page.set_viewport_size(PHONE)
        page.click("#examples summary")
        number, text = re.fullmatch(
            r"id (\d+): (.+)", page.locator("#examples li").first.inner_text()
        ).groups()
        assert posts.text[int(number)] == text
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360 and page.evaluate(CUT_OFF) == []


def test_the_headline_counts_missed_abuse_and_unjudged_slices(posts):
    headline = run(posts, score="old", slices="identity").findings[0]
    missed = (posts.old[posts.label == 1] < 0.5).mean()
    assert (
        headline.startswith("There is not enough data to judge")
        and f"misses {missed:.0%} of abusive" in headline
    )
    blind = posts.old.where(~posts.text.str.contains("wife"), posts.old - 0.25).clip(0, 1)
    assert run(posts.assign(score=blind)).findings[0].endswith("and more of those that mention women.")


def test_the_summary_says_what_the_figures_rest_on(posts):
    copied = pd.concat([posts, posts[:40]]).assign(author=np.arange(1540) // 2, weight=3)
    said = words_of(run(copied))
    assert "column “weight”. The rows stand for 4,620" in said and "column “author”" in said
    assert "counted once" in said and said.index("(recall)") < said.index("(precision)")
    assert "assumes" in words_of(run(queue(posts, 10), score="old"))
    flagged_only = run(queue(posts, 0), score="old")
    assert f"{posts.label[posts.old >= 0.5].mean():.1%} are abusive" in flagged_only.findings[1]
    assert "cannot be known" in flagged_only.findings[1]


def test_debias_is_suggested_for_weighted_samples_and_review_queues(posts):
    for table in (posts, posts.assign(weight=1 + posts.label), queue(posts.assign(old=posts.score), 2)):
        step = run(table).next_step
        assert (
            step.command.startswith("hatedebias debias log.csv --score score") and "review.csv" in step.first
        )


def test_debias_is_not_suggested_for_slices_that_must_not_be_repaired(posts):
    figures = run(posts).figures
    slurs = replace(figures, slices=[replace(one, repairable=False) for one in figures.slices])
    step = next_step(slurs, AuditOptions("log.csv"), Decisions((posts.score >= 0.5).to_numpy(int)))
    assert step.command.startswith("hatedebias audit log.csv --examples")


def test_an_inconclusive_gate_is_settled_by_the_commands_that_it_gives(cli, posts):
    table = queue(posts, 10).assign(stands_for=1.0)
    step = run(table, score="old", against="old", min_recall=0.5, tolerance=0.1).next_step
    assert step.command.startswith("hatedebias sample log.csv") and "--tolerance 0.1" in step.then
    assert cli(*shlex.split(step.command)[1:])[0] == 0
    drawn = pd.read_csv("to-label.csv")
    drawn.assign(label=drawn.text.map(dict(zip(posts.text, posts.label)))).to_csv("to-label.csv", index=False)
    status, out, _ = cli(*shlex.split(step.then)[1:])
    assert status == 0 and out.startswith("Release")
    again = run(table, score="timid", against="old", labels="to-label.csv", weight="stands_for").next_step
    assert {"--against", "--labels", "--weight"} <= set(shlex.split(again.then or again.command))
