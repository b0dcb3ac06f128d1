"""Fails if a page of the built site links to a local file that is not there: python tests/check_links.py _docs"""

import html
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit


def broken(site):
    for page in site.rglob("*.html"):
        for link in re.findall(r'<[a-z]+ [^>]*?(?:href|src)="([^"]+)"', page.read_text(encoding="utf-8")):
            parts = urlsplit(html.unescape(link))
            start = site if parts.path.startswith("/") else page.parent
            if not parts.scheme and parts.path and not (start / unquote(parts.path).lstrip("/")).exists():
                yield f"{page}: {link}"


if __name__ == "__main__":
    site = Path(sys.argv[1])
    sys.exit(
        "\n".join(broken(site)) or None if (site / "index.html").exists() else f"{site} has no index.html"
    )
