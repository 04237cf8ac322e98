import pytest

from tests.docs.markdown import PAGES, anchors, local_links
from tests.outside import ROOT

README = ROOT / "README.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in local_links(page)
        if not (path.exists() and path.is_relative_to(ROOT))
        or (anchor and path.suffix == ".md" and anchor not in anchors(path))
    ]

    assert broken == []


def test_the_readme_links_to_every_page():
    """A page in a folder of docs/, such as a rule's, may be one link further away."""
    near = {README, *(path for path, _ in local_links(README))}
    further = {path for page in near.intersection(PAGES) for path, _ in local_links(page)}
    reached = near | {path for path in further if path.parent not in (ROOT, ROOT / "docs")}

    assert [str(page.relative_to(ROOT)) for page in PAGES if page not in reached] == []
