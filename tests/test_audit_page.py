"""The audit's page in a real browser: on a phone, and on paper."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hatedebias import audit

MARKUP = "<b id=mine>{{ 7 * 7 }}</b> & co"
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


@pytest.mark.parametrize("bias", [0.15, 0])
def test_the_page_is_whole_on_a_phone_and_in_print(browser, bias):
    rng = np.random.default_rng(0)
    topic, label = rng.choice(["wife", "darn dog", "garden"], 1500), rng.random(1500) < 0.3
    old = 0.35 * label + 0.6 * rng.random(1500)
    columns = {"text": [f"day {i}, my {t}" for i, t in enumerate(topic)], "label": label, "old": old}
    groups = {
        "age": rng.choice(["old", "young"], 1500),
        "region": rng.choice([MARKUP, "red\x1b[31m", "e" * 300], 1500),
    }
    pd.DataFrame(columns | groups | {"score": (old + bias * (topic == "wife")).clip(0, 1)}).to_csv("log.csv")
    result = audit("log.csv", attributes="age,region", lexicon="demo", against="old", examples=1, out="out")
    figures = result.metrics
    assert "\x1b" not in str(result) and result.passed == (not bias)

    page, requests, errors = browser.new_page(viewport={"width": 360, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(address := Path("out/audit.html").resolve().as_uri())
    top, opening = page.inner_text("main").partition("Macro-F1")[0], page.inner_text("#verdict")
    assert all(line in opening for line in figures["verdict"]) and (
        "hatedebias debias log.csv" in opening
    ) == bool(bias)
    assert "log.csv" in top and figures["date"] in top and not re.search("FPED|BPSN|Holm", top)
    assert ("FAIL" if bias else "PASS") in page.inner_text("#gate") and page.locator(
        "#chart svg"
    ).first.is_visible()
    assert MARKUP in page.inner_text("#groups") and page.locator("#mine").count() == 0
    assert f"{100 * figures['fped']['age']:.1f}" in page.inner_text("#gaps") and "d**n" in page.text_content(
        "#words"
    )
    assert not page.locator("#intersections table").first.is_visible()

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    assert all(table.is_visible() for table in page.locator("table").all()) and page.evaluate(CUT_OFF) == []

    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 360, "height": 800})
    page.click("#intersections summary")
    assert page.locator("#intersections table").first.is_visible()
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360 and page.evaluate(CUT_OFF) == []
    assert (requests, errors) == ([address], [])
