import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_map_from_the_papers_names_only_code_that_exists():
    page = (ROOT / "docs" / "papers.md").read_text()
    paths = re.findall(r"`((?:engine|profiles|tests)/[\w/.-]+)`", page)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []
