"""Fails if the site links to a missing file or anchor, or loads from outside: python tests/check_links.py _docs"""

import html
import re
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit


@cache
def anchors(page):
    found = re.findall(r'<[a-z][^>]*? (?:id|name)="([^"]+)"', page.read_text(encoding="utf-8"))
    return {"", "top", *map(html.unescape, found)}  # a browser knows the first two on every page


def broken(site):
    for page in site.rglob("*.html"):
        text = page.read_text(encoding="utf-8")
        yield from (
            f"{page}: loads {link}" for link in re.findall(r'<[a-z]+ [^>]*?src="(https?:[^"]+)"', text)
        )
        for link in re.findall(r'<[a-z]+ [^>]*?(?:href|src)="([^"]+)"', text):
            parts = urlsplit(html.unescape(link))
            start = site if parts.path.startswith("/") else page.parent
            if parts.scheme or parts.netloc:
                continue
            target = start / unquote(parts.path).lstrip("/") if parts.path else page
            target = target / "index.html" if target.is_dir() else target
            if not target.exists():
                yield f"{page}: {link}"
            elif target.suffix == ".html" and unquote(parts.fragment) not in anchors(target):
                yield f"{page}: {link} names no anchor"


if __name__ == "__main__":
    site = Path(sys.argv[1])
    sys.exit(
        "\n".join(broken(site)) or None if (site / "index.html").exists() else f"{site} has no index.html"
    )
