import urllib.error
import urllib.request

import pytest
from helpers import PICK_AND_PLACE, serving, write_dataset
from playwright.sync_api import expect

from lerobot_craft import segment
from lerobot_craft.commands.review.episodes import LabelEditor
from lerobot_craft.commands.review.server import ReviewServer
from lerobot_craft.skills.labels import Labels

MARKUP = "put the <img src=x onerror=boom()> on the mat"
BRIGHTNESS = """() => {
    const canvas = document.createElement("canvas").getContext("2d"), video = document.querySelector("video");
    if (!video || video.seeking || video.readyState < 2) return false;
    canvas.drawImage(video, 0, 0);
    return Math.abs(canvas.getImageData(4, 4, 1, 1).data[0] - WANTED) <= 1;
}"""


@pytest.fixture
def server(tmp_path):
    episodes = [
        (MARKUP, PICK_AND_PLACE),
        ("put the cup on the mat", PICK_AND_PLACE * [1, 1, 1, 0]),
        ("", PICK_AND_PLACE),
    ]
    with serving(
        ReviewServer(LabelEditor(write_dataset(tmp_path / "data", episodes), tmp_path / "labels.json", None))
    ) as server:
        yield server


def saved(server):
    return [(e.source, e.needs_review, [s.start for s in e.segments]) for e in Labels.read(server.editor.path).episodes]


def test_a_person_corrects_by_keyboard_and_by_drag(server, page):
    page.goto(server.url)
    expect(page.locator("nav button")).to_have_text(["Episode 1", "Episode 2", "Episode 0"])
    expect(page.locator("#note")).to_contain_text("grasps")
    for key in ("Enter", "Shift+ArrowRight", "Shift+ArrowRight", "ArrowLeft"):  # Enter cannot accept what is not there.
        page.keyboard.press(key)
    page.wait_for_function(BRIGHTNESS.replace("WANTED", "19"))
    assert saved(server)[1] == ("motion", True, [])
    page.keyboard.press("1")
    expect(page.locator("#status")).to_have_text("Saved")
    assert saved(server)[1] == ("person", False, [0, 19])

    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Episode 2: ")
    page.keyboard.press("x")
    expect(page.locator("h1")).to_have_text(f"Episode 0: {MARKUP}")
    assert (page.locator("main img").count(), page.locator("polyline").count()) == (0, 1)
    box = page.locator("#timeline").bounding_box()
    page.locator(".boundary").hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 40 / 71, box["y"] + 50, steps=4)
    page.mouse.up()
    expect(page.locator("#status")).to_have_text("Saved")

    segment(server.editor.dataset.roots, server.editor.path)
    assert saved(server) == [("person", False, [0, 40]), ("person", False, [0, 19]), ("person", False, [])]


def test_it_listens_on_loopback_and_refuses_bad_requests(server):
    assert server.server_address[0] == "127.0.0.1"
    before = saved(server)
    for url, body, status in (
        (server.url.replace(server.prefix, "/") + "episodes/0", b"[5]", 404),
        (server.url + "episodes/0", b"[71]", 400),
        (server.url + "episodes/0", b"[3, 5]", 400),
        (server.url + "episodes/9", b"[5]", 400),
    ):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(urllib.request.Request(url, body, method="PUT"))
        assert refusal.value.code == status
    assert saved(server) == before
