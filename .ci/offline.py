"""Run by Quarto after rendering. It adds scripts from a CDN to any page with a table, for widgets that we lack."""

import os
import re
from pathlib import Path

WIDGETS = re.compile(
    r"""<script (src="https://cdn\.jsdelivr\.net/[^>]*>|[^>]*>define\('jquery'[^<]*)</script>"""
)

for page in Path(os.environ["QUARTO_PROJECT_OUTPUT_DIR"]).rglob("*.html"):
    if WIDGETS.search(text := page.read_text(encoding="utf-8")):
        page.write_text(WIDGETS.sub("", text), encoding="utf-8")
