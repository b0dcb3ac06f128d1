"""One template in every format, and its page in a real browser."""

import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from hatedebias.support.formatting import Bar, Bold, plain
from hatedebias.support.templates import Document, show_table

NAME = "=<b>a|b</b> $x$ \\input{y} [z](http://z.example) ```{{ 7 * 7 }}\x1b"
WIDE = pd.DataFrame([{"Method": "clf+cl"} | {f"Heading{i}": f"{i}1.625" for i in range(14)}])
EVERYTHING = """
# {{ name }}

{% call section("verdict", tone="verdict") %}
## {{ name }}

{{ name }}

- {{ name }}
{% endcall %}
{{ facts({name: "1.6"}) }}
{{ table(rates, name) }}
{{ table(narrow) }}
{{ code("hatedebias debias log.csv " + "--a-long-option value " * 9) }}
{% call section(folded="Details") %}
{{ table(wide) }}
{% endcall %}
{{ chart(draw, name) }}
"""


def draw():
    figure = Figure(figsize=(4, 1))
    figure.subplots().barh(["a"], [1])
    return figure


def everything(name=NAME):
    row = [name, 240, Bold("16.7 (12.4 to 22.0)"), Bar(0.167, 0.124, 0.22, 0.065, 0.4)]
    rates = pd.DataFrame([row], columns=["Group", "Harmless", "FPR (95% interval)", "0 to 40%"])
    narrow = pd.DataFrame({"Group": ["older"], "FPR": ["16.7"]})
    return Document(EVERYTHING, name=name, rates=rates, narrow=narrow, wide=WIDE, draw=draw)


def test_names_stay_text_in_every_format():
    document = everything()
    assert not any("\x1b" in text for text in (document.text(), document.markdown(), document.latex()))
    assert r"\input" not in document.latex() and "$x$" not in document.latex()
    assert not re.search(r"(?<!\\)[<$]|http:", document.markdown())
    for html in (document.html(), document._repr_html_()):
        assert "<b>a" not in html and "&lt;b&gt;a|b" in html


@given(st.text(st.sampled_from("-+=*_#>`~[]()!<&;:\\|1. aw\n"), max_size=8))
def test_any_value_reads_as_it_was_given(value):
    for template, prefix in (("{{ value }}", ""), ("Before\n{{ value }}", "Before ")):
        assert Document(template, value=value).text().split() == (prefix + plain(value)).split()


def test_a_table_may_be_empty_long_or_have_two_columns_of_one_name():
    long = pd.DataFrame([["a", "007", "1e3"]] * 120, columns=["Name", "x", "x"])
    assert show_table(long).latex().count(r"\begin{table*}") == 3
    assert show_table(long).text().splitlines()[1].split() == ["a", "007", "1e3"]
    empty = show_table(long[:0])
    assert all("Name" in text for text in (empty.text(), empty.markdown(), empty.latex(), empty.html()))


def test_printing_draws_no_chart():
    code = "from hatedebias.support.templates import Document; import sys;"
    code += "print(Document('{{ chart(None, \"c\") }}')); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


CUT_OFF = """() => [...document.querySelectorAll('tbody th, td, pre, p, dd, img')].filter(e => {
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
        for width in range(320, 1300, 70):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate(CUT_OFF) == [], width
            assert page.get_by_role("columnheader", name="FPR", exact=True).is_visible()
