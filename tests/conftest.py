import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["CRAFT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    """Twelve scenes of Pick-Place: 48 episodes in two files."""
    from lerobot_craft import collect

    folder = tmp_path_factory.mktemp("data") / "pick-place"
    collect("pick-place", folder, scenes=12)
    return folder


@pytest.fixture
def dataset_copy(demonstrations, tmp_path):
    return shutil.copytree(demonstrations, tmp_path / "copy")


@pytest.fixture(scope="session")
def trained(demonstrations, tmp_path_factory):
    """A short nano run."""
    from lerobot_craft import train

    run = tmp_path_factory.mktemp("runs") / "nano"
    train(demonstrations, run, steps=60, checkpoints=2)
    return run


@pytest.fixture(scope="session")
def outside_data():
    if not (folder := os.environ.get("CRAFT_TEST_DATA")):
        pytest.skip("CRAFT_TEST_DATA does not name the folder of outside data")
    return Path(folder)


@pytest.fixture
def page():
    """A Chromium page. The test fails on any script error."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    if not (browser := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser)
        tab, errors = chromium.new_page(viewport={"width": 1200, "height": 900}), []
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
        chromium.close()
    assert not errors
