"""The manual's snippets run, and its links lead somewhere."""

import re

import pytest

from augfeed_augment.recipes import load_recipe
from augfeed_server.feeds.config import read_config
from tests.docs.snippets import PAGES, blocks, python_pages, run
from tests.server.datasets.test_oriented import dota


def test_python_snippets_run(serve_ssd, data, tmp_path, monkeypatch):
    address = serve_ssd().address
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUGFEED_STATE_DIR", str(tmp_path))
    dota(tmp_path / "DOTA")
    pages = python_pages(torch=False)
    assert "docs/client.md" in pages
    for codes in pages.values():
        run(codes, address, data / "voc")


def test_yaml_snippets_load(tmp_path):
    file, loaded = tmp_path / "snippet.yaml", 0
    for text in (text for page in PAGES for text in blocks(page, "yaml")):
        file.write_text(text)
        if re.search("^feeds:", text, re.MULTILINE):
            loaded += bool(read_config(file))
        elif re.search("^(preset|train):", text, re.MULTILINE) and "plugin:" not in text:
            loaded += bool(load_recipe(file).batch_size)
    assert loaded >= 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
