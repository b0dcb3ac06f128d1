"""One document in every format, and its page in a real browser."""

import re
import shutil
import subprocess
import sys

import pytest

from hatedebias.reports.printing import plot
from hatedebias.support.document import Bar, Bold, Bullets, Chart, Code, Document, Facts, Section, Table

NAME = "=<b>a|b</b> $x$ \\input{y} [z](http://z.example)\x1b"
WIDE = [["Method", *(f"Heading{i}" for i in range(14))], ["clf+cl", *(f"{i}1.625" for i in range(14))]]


def chart():
    with plot() as (figure, axes):
        axes.barh([NAME[:-1]], [1])
    return figure


def everything(name=NAME):
    rates = [["Group", "Harmless", "FPR (95% interval)", "0 to 40%"]]
    rates += [[name, 240, Bold("16.7 (12.4 to 22.0)"), Bar(0.167, 0.124, 0.22, 0.065, 0.4)]]
    return Document(
        name,
        Section(name, name, Bullets([name]), tone="verdict", id="verdict"),
        Facts({name: "1.6"}),
        Table(rates, name),
        Table([["Group", "FPR"], ["older", "16.7"]]),
        Code("hatedebias debias log.csv " + "--a-long-option value " * 9),
        Section("Details", Table(WIDE), folded=True, detail=True),
        Chart(chart, name),
    )


def test_names_stay_text_in_every_format():
    document = everything()
    assert not any("\x1b" in text for text in (document.text(), document.markdown(), document.latex()))
    assert r"\input" not in document.latex() and "$x$" not in document.latex()
    assert not re.search(r"(?<!\\)[<$]|http:", document.markdown())
    for html in (document.html(), document._repr_html_()):
        assert "<b>a" not in html and "&lt;b&gt;a|b" in html


def test_printing_loads_neither_pandas_nor_matplotlib():
    code = "from hatedebias.support import document as d, result; import sys;"
    code += "print(d.Document('T', d.Chart(None, 'c'))); sys.exit(bool({'pandas', 'matplotlib'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


CUT_OFF = """() => [...document.querySelectorAll('tbody th, td, pre, p, dd, figure > svg')].filter(e => {
    const box = e.getBoundingClientRect();
    return !box.width || box.right > innerWidth || e.scrollWidth > Math.ceil(box.width) + 1 }).map(e => e.outerHTML)"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_nothing_is_cut_on_a_phone_or_in_print():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(everything("a_very_long_name_" * 6).html())
        assert not page.get_by_text("131.625").is_visible()
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 900})
        assert page.evaluate(CUT_OFF) == []
        page.emulate_media(media="screen")
        page.get_by_text("Details").click()
        for width in (320, 390, 768, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate(CUT_OFF) == [], width
            assert page.get_by_role("columnheader", name="FPR", exact=True).is_visible()
