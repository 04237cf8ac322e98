"""The fenced blocks, links and headings of the project's pages."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.outside import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]

_FENCED = re.compile(
    r"^(?:[ ]*<!-- from: (?P<source>\S+) -->\n)?"
    r"[ ]*(?P<fence>`{3,})(?P<language>\w*).*\n(?P<text>(?:.*\n)*?)[ ]*(?P=fence)[ ]*$",
    re.MULTILINE,
)
_CODE = re.compile(r"(`+).+?\1")
_LINK = re.compile(r"""\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: (\S+)|\b(?:src|href)="([^"]+)["]""", re.M)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str
    source: str | None  # the file that it is an excerpt of

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def blocks_in(page):
    text = page.read_text()
    return [
        Block(
            page,
            text.count("\n", 0, found.start("fence")) + 1,
            found["language"],
            textwrap.dedent(found["text"]),
            found["source"],
        )
        for found in _FENCED.finditer(text)
    ]


def standalone(*languages):
    return [block for block in BLOCKS if block.language in languages and not block.source]


def prose(page):
    return _FENCED.sub("", page.read_text())


def local_links(page):
    """Each link's file, and its anchor or an empty string."""
    targets = ["".join(groups) for groups in _LINK.findall(_CODE.sub("", prose(page)))]
    parts = [target.partition("#") for target in targets if not re.match(r"[a-z]+:", target)]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ +(.+)$", prose(page), re.MULTILINE)
    return {
        re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings
    }


BLOCKS = [block for page in PAGES for block in blocks_in(page)]
