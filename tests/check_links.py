"""Fails if the built site links to a missing file, or loads from outside: python tests/check_links.py _docs"""

import html
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit


def broken(site):
    for page in site.rglob("*.html"):
        text = page.read_text(encoding="utf-8")
        yield from (
            f"{page}: loads {link}" for link in re.findall(r'<[a-z]+ [^>]*?src="(https?:[^"]+)"', text)
        )
        for link in re.findall(r'<[a-z]+ [^>]*?(?:href|src)="([^"]+)"', text):
            parts = urlsplit(html.unescape(link))
            start = site if parts.path.startswith("/") else page.parent
            if not parts.scheme and parts.path and not (start / unquote(parts.path).lstrip("/")).exists():
                yield f"{page}: {link}"


if __name__ == "__main__":
    site = Path(sys.argv[1])
    sys.exit(
        "\n".join(broken(site)) or None if (site / "index.html").exists() else f"{site} has no index.html"
    )
