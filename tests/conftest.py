import os
import shutil
from pathlib import Path

import pytest
from browsing import Tab, find_chromium, launch
from helpers import QUICK_FLAGS, ROOT, quick, succeeds
from playwright.sync_api import sync_playwright

import rlhp

os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side, one to a core
# On a disk, a third of the time goes on waiting for fsync. No test needs its files to outlast a power cut.
if os.access(MEMORY := "/dev/shm", os.W_OK) and shutil.disk_usage(MEMORY).free > 4 * 2**30:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)


def require(found, what):
    """A missing program skips a test on a laptop, and fails it under CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed; `make test` installs it")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def xvfb():
    require(shutil.which("Xvfb"), "Xvfb")


@pytest.fixture
def real_data():
    folder = Path(os.environ.get("RLHP_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"other people's files are not at {folder}; RLHP_TEST_DATA says where they are")
    return folder


@pytest.fixture(scope="session")
def browser():
    require(find_chromium(), "Chromium")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def open_tab(browser):
    """Opens a link in a browser profile of its own, or beside another tab."""
    tabs = []

    def open_link(link, *, beside=None, **options):
        options = {"viewport": {"width": 1280, "height": 720}} | options
        context = beside.page.context if beside else browser.new_context(**options)
        tabs.append(Tab(context.new_page(), link))
        return tabs[-1]

    yield open_link
    for tab in tabs:
        tab.page.context.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    return rlhp.train(tmp_path_factory.mktemp("trained") / "run", quick(labeler="synthetic", labels=12)).path


@pytest.fixture
def trained(_trained, run):
    """A finished run of the Lamp, with 12 synthetic labels."""
    return shutil.copytree(_trained, run)


@pytest.fixture(scope="session")
def lamp_expert(tmp_path_factory):
    """Unlike `trained`, it has had the steps to learn on any seed."""
    run = tmp_path_factory.mktemp("expert") / "run"
    succeeds("expert", run, "--env", "toys:Lamp-v0", "--steps", 8192, *QUICK_FLAGS)
    return run


@pytest.fixture(scope="session")
def lamp_demos(lamp_expert, tmp_path_factory):
    succeeds("record", lamp_expert, path := tmp_path_factory.mktemp("demos") / "lamp.npz", "--episodes", 5)
    return path
