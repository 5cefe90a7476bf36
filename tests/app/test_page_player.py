"""The pair player's speed menu, and its layout on a phone."""

import pytest
from helpers import live_labels, queued_run, serving, slow, until
from playwright.sync_api import expect

PHONE = {"has_touch": True, "is_mobile": True}


@pytest.fixture
def link(run):
    queued_run(run, 8)
    with serving(run) as server:
        yield server.link


def test_answer_keys_answer_after_the_speed_menu_was_opened_and_closed(run, link, open_tab):
    tab = open_tab(link)
    menu = tab.page.get_by_label("Speed of both clips")
    for given, key in enumerate(("2", "ArrowUp"), 1):
        tab.pair()
        menu.click()
        tab.page.keyboard.press("Escape")
        expect(menu).to_be_focused()
        tab.page.wait_for_timeout(1000)
        tab.page.keyboard.press(key)
        expect(menu).to_have_value("1", timeout=1000)
        until(lambda: len(live_labels(run)) == given, 20)  # noqa: B023
    assert [choice for _, _, choice in live_labels(run)] == ["right", "tie"]


@pytest.mark.slow
def test_the_speed_can_be_set_by_keyboard_and_outlasts_a_reload(run, link, open_tab):
    tab = open_tab(link)
    tab.pair()
    menu = tab.page.get_by_label("Speed of both clips")
    menu.focus()
    for key in ("Space", "ArrowUp", "Enter"):
        tab.page.keyboard.press(key)
        tab.page.wait_for_timeout(500)
    expect(menu).to_have_value("0.5")
    tab.page.reload()
    tab.pair()
    expect(menu).to_have_value("0.5")
    assert max(tab.clips("playbackRate")) == 0.5
    assert live_labels(run) == []


@pytest.mark.parametrize(("width", "height"), [slow(844, 390), (667, 375), slow(360, 640)])
def test_on_a_phone_all_is_on_screen_and_no_badge_covers_a_clip(link, open_tab, width, height):
    tab = open_tab(link, viewport={"width": width, "height": height}, **PHONE)
    tab.pair()
    for name in ("Left is better", "Tie", "Skip", "Right is better", "Replay", "Undo"):
        expect(tab.page.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=1, timeout=5000)
    badge = tab.page.locator(".stage .ending:visible")
    expect(badge).to_be_in_viewport(ratio=1)
    for video in tab.page.locator(".stage video").all():
        expect(video).to_be_in_viewport(ratio=0.99)
        picture = video.bounding_box()
        assert picture["height"] > 100
        assert badge.bounding_box()["y"] >= picture["y"] + picture["height"]


@pytest.mark.parametrize("lines", [6, 30])
def test_all_of_the_instructions_are_shown_and_scrolling_them_answers_nothing(run, open_tab, lines):
    queued_run(run, task="\n".join(f"Line {number}" for number in range(lines)))
    with serving(run) as server:
        (tab := open_tab(server.link)).pair()
        task = tab.page.locator(".task")
        assert task.evaluate("(task) => task.scrollHeight - task.clientHeight") <= 2
        assert tab.page.locator(".stage video").first.bounding_box()["height"] > 150
        task.click()
        for key in ("ArrowDown", "ArrowUp", "ArrowDown"):
            tab.page.keyboard.press(key)
        first = tab.answer("ArrowLeft")
        second = tab.answer("ArrowDown")  # an answer has given the keys back
        assert until(lambda: live_labels(run)[1:]) and live_labels(run) == [
            (first, "owner", "left"),
            (second, "owner", "skip"),
        ]


def test_on_a_phone_the_menu_closes_once_a_view_is_chosen(link, open_tab):
    (tab := open_tab(link, viewport={"width": 390, "height": 740}, **PHONE)).pair()
    tab.page.get_by_test_id("stExpandSidebarButton").click()
    tab.go("Review")
    tab.sees("No labels here yet")
    expect(tab.page.get_by_role("link", name="Review")).not_to_be_in_viewport()
