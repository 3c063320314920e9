import pytest
from helpers import snapshot
from people import Person

from lerobot_craft import CraftError, preview


def test_the_page_shows_bridges_blends_and_instructions_and_keeps_text_as_text(tmp_path, page):
    root = Person(joints=True, goes_home=True).record(tmp_path / "<b>arm")
    before = snapshot(root)
    assert preview(root, tmp_path / "page.html")["bridged"] == {"pick": 1, "place": 1}
    page.goto((tmp_path / "page.html").as_uri())
    text = page.inner_text("body")
    assert "<b>arm: 8 episodes" in text and "put the red cube on the blue plate" in text
    assert page.locator("img[alt^='The bridges of']").count() == 2
    assert page.locator("h2:text('Blends') ~ div >> nth=0").locator("img").count() == 6
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert snapshot(root) == before


def test_no_other_file_is_overwritten(tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(CraftError, match="left as it is"):
        preview(Person().record(tmp_path / "data"), tmp_path / "notes.html")
    assert (tmp_path / "notes.html").read_text() == "mine"
