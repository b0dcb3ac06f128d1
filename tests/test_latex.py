"""Tables for a paper. Those tests that compile them need pdflatex, with Cyrillic."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from invented_runs import invent, invented_rows

from hatedebias import report
from hatedebias.reports import plots
from hatedebias.reports.printing import published
from hatedebias.support.formatting import Bold
from hatedebias.support.latex import _CYRILLIC, _LATIN
from hatedebias.support.templates import show_table

FOUR = ("age", "gender", "country", "ethnicity")
HAS_LATEX = (
    shutil.which("pdflatex") and subprocess.run(["kpsewhich", "t2aenc.def"], capture_output=True).stdout
)
needs_latex = pytest.mark.skipif(
    not HAS_LATEX, reason="needs texlive-latex-recommended and texlive-lang-cyrillic"
)


def compiled(text, options=""):
    """Compile under the preamble that the first line states, and give the number of pages."""
    Path("table.tex").write_text(text)
    preamble = text.splitlines()[0].removeprefix("% Needs ")
    body = r"\begin{document}\input{table}\end{document}"
    Path("paper.tex").write_text(rf"\documentclass[{options}]{{article}}{preamble}{body}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    log = Path("paper.log").read_text(errors="replace")
    faults = re.findall(r"^(?:!|Overfull|Missing character|LaTeX Warning: Float too large).*", log, re.M)
    assert not faults and done.returncode == 0
    return int(re.search(r"\((\d+) pages?", log)[1])


def test_marks_are_the_corrected_verdicts_and_the_plot_has_intervals():
    alike = {"rows": invented_rows(1500, FOUR[:2]), "seeds": range(3), "forgets": 1}
    for method, bias in (("finetune", 0.9), ("fairer", 0), ("worse", 1.6), ("same", 0.9), ("slightly", 0.75)):
        invent("runs", method, bias=bias, **alike)
    result = report()
    text = result.files()["table_5.tex"].latex()
    lines = {line.split(" & ")[0]: line for line in text.splitlines()}
    assert "^{*}" in lines["fairer"] and r"\dagger" in lines["worse"] and "^" not in lines["Fine-tune"]
    for column, name in ((3, "paired"), (4, "matched")):
        for row in result.tables[name][1:].itertuples():
            cell = lines[row.method].split(" & ")[column]
            assert ("^{*}" in cell, "dagger" in cell) == (
                row.verdict == "holds",
                row.verdict == "does not hold",
            )
            assert row.p_holm <= 0.05 or "^" not in cell
    assert r"\label{tab:5}" in text and "Holm's correction for 4 comparisons" in text
    assert "resizebox" not in text

    figure, main = result.figures["tradeoff_1"], result.tables["5"].sort_values("aab")
    across, up = (bars.get_segments() for bars in figure.axes[0].collections)
    for row, ((left, y), (right, _)), ((x, low), (_, high)) in zip(
        main.itertuples(), across, up, strict=True
    ):
        assert (x, y) == pytest.approx((100 * row.aab, 100 * row.f1_macro))
        assert 0 <= left < x < right and low < y < high
    assert "95% intervals of each mean, over test rows and seeds" in figure.get_supxlabel()


def test_the_preamble_follows_the_script():
    def first_lines(name):
        return show_table(pd.DataFrame({"Group": [name]})).latex().partition(r"\begin")[0]

    assert "[T1]{fontenc}" in first_lines("mężczyźni, β") and "[T2A,T1]{fontenc}" in first_lines("жінки")
    for name in ("女性", "γυναίκες", "نساء", "phụ nữ"):
        assert "{fontspec}" in first_lines(name) and "lualatex" in first_lines(name)


@needs_latex
def test_every_letter_that_is_left_to_pdflatex_compiles():
    letters = re.findall(f"[{_LATIN}{_CYRILLIC}]", "".join(map(chr, range(32, 0x2100))))
    names = ["".join(letters[start : start + 9]) for start in range(0, len(letters), 9)]
    compiled(show_table(pd.DataFrame({"Płeć": names, "Пол": map(Bold, names)}), "Żółć и вік").latex())


@needs_latex
@pytest.mark.parametrize("options", ["10pt", "12pt,twocolumn"])
def test_a_long_wide_table_stays_on_its_pages(options):
    rows = [
        ["mężczyźni " * (i % 4), "Женщины" * (i % 9), *["-10.23 [-12.00, -10.50]"] * 7] for i in range(54)
    ]
    cells = pd.DataFrame(rows, columns=["Attribute", "Group", *["AAB difference"] * 7])
    assert compiled(show_table(cells, "A long caption. " * 30, keys=2).latex(), options) > 1


def test_the_papers_26_methods_fit_one_page_and_every_table_compiles(monkeypatch):
    for name in ("tradeoff", "forgetting", "order_effect"):
        monkeypatch.setattr(plots, name, lambda measured: None)
    real = {"rows": invented_rows(200, FOUR), "config": {"data": "hatedebias"}, "orders": [FOUR]}
    for method in published("5").method:
        invent("runs", method, seeds=[0, 1], joint=method.startswith("mtl"), **real)
    tables = {name: file.latex() for name, file in report().files().items() if name.endswith(".tex")}
    assert tables["table_5.tex"].count(r"\toprule") == 1
    if HAS_LATEX:
        assert compiled(tables["table_5.tex"]) == 1 and compiled("".join(tables.values())) > 1
