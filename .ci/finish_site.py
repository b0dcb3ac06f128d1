"""Run by Quarto after rendering: keep the site offline, and make its search find each term's definition first."""

import html
import json
import os
import re
from pathlib import Path

SITE = Path(os.environ["QUARTO_PROJECT_OUTPUT_DIR"])
# Quarto adds scripts from a CDN to any page with a table, for widgets that we lack.
WIDGETS = re.compile(
    r"""<script (src="https://cdn\.jsdelivr\.net/[^>]*>|[^>]*>define\('jquery'[^<]*)</script>"""
)


def definitions(page):
    """A search entry for each bold term in a table. The search ranks exact titles and headings above all else."""
    for section, body in re.findall(r'<section id="([^"]+)"(.*?)</section>', page, re.S):
        for row in re.findall(r"<tr.*?</tr>", body, re.S):
            text = re.sub(r"<annotation .*?</annotation>|<[^>]+>", "", row.replace("</td>", " "), flags=re.S)
            for term in re.findall(r"<strong>(.*?)</strong>", row):
                place = {"objectID": f"term:{term}", "href": f"terms.html#{section}", "crumbs": ["Terms"]}
                yield place | {"title": term, "section": term, "text": " ".join(html.unescape(text).split())}


for file in SITE.rglob("*.html"):
    if WIDGETS.search(text := file.read_text(encoding="utf-8")):
        file.write_text(WIDGETS.sub("", text), encoding="utf-8")

if (terms := SITE / "terms.html").exists():
    entries = json.loads((SITE / "search.json").read_text(encoding="utf-8"))
    entries = [entry for entry in entries if not entry["href"].startswith("terms.html")]
    entries[:0] = definitions(terms.read_text(encoding="utf-8"))  # in a tie, the earlier entry wins
    (SITE / "search.json").write_text(json.dumps(entries), encoding="utf-8")
