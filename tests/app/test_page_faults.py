"""Nothing that a person or a server does loses a label, doubles one, or puts one on a pair that was not seen."""

import contextlib
import sqlite3
from urllib.parse import urlsplit

import pytest
from helpers import live_labels, queued_run, serving, sql, until
from playwright.sync_api import expect


@pytest.fixture
def link(run):
    queued_run(run, 8)
    with serving(run) as server:
        yield server.link


def stored(run, expected):
    until(lambda: len(live_labels(run)) >= len(expected))
    return [(query, choice) for query, _, choice in live_labels(run)] == expected


def test_every_key_does_what_the_page_says(run, link, open_tab):
    tab = open_tab(link)
    tab.pair()
    tab.sees("Episode ended")
    given = [
        (tab.answer(key), choice)
        for key, choice in (("ArrowUp", "tie"), ("T", "tie"), ("ArrowDown", "skip"), ("s", "skip"))
    ]
    wrong = tab.answer("1")
    tab.page.keyboard.press("u")
    expect(tab.root).to_have_attribute("data-query", str(wrong))
    assert tab.answer("2") == wrong
    until(lambda: sql(run, "SELECT count(*) FROM labels") == [(6,)])
    assert stored(run, [*given, (wrong, "right")])
    assert sql(run, "SELECT choice FROM labels WHERE retracted_at") == [("left",)]

    tab.pair()
    tab.page.get_by_label("Position in both clips").fill("0.5")
    assert tab.clips("paused") == [True, True]
    assert tab.clips("currentTime") == pytest.approx([0.56, 0.56], abs=0.01)
    tab.page.get_by_label("Speed of both clips").select_option("0.25")
    tab.page.wait_for_timeout(500)
    fetched = [url for url in tab.requests if ".mp4" in url]
    tab.page.keyboard.press("r")
    until(lambda: tab.clips("paused") == [False, False])
    assert max(tab.clips("currentTime")) < 0.5 and max(tab.clips("playbackRate")) == 0.25
    assert [url for url in tab.requests if ".mp4" in url] == fetched
    assert tab.page.evaluate(
        "[...document.querySelectorAll('html, section')].every((one) => one.scrollHeight <= one.clientHeight)"
    )


def test_a_double_tap_or_a_held_key_gives_one_label_and_is_shown_as_refused(run, link, open_tab):
    tab = open_tab(link)
    first = tab.pair()
    tab.page.wait_for_timeout(1000)
    tab.page.evaluate(
        "for (const _ of [1, 2]) document.body.dispatchEvent(new KeyboardEvent('keydown', {key: '1', bubbles: true}))"
    )
    expect(tab.page.locator(".said.refused")).to_contain_text("Not counted")
    second = tab.pair()
    tab.page.wait_for_timeout(1000)
    for _ in range(4):
        tab.page.keyboard.down("2")  # all but the first are repeats
        tab.page.wait_for_timeout(400)
    tab.sees("the key is held down")
    assert stored(run, [(first, "left"), (second, "right")])


def test_a_refresh_neither_loses_an_unsent_answer_nor_doubles_an_unacknowledged_one(run, link, open_tab):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    tab, given = open_tab(link), []
    for fault in (lambda route: route.abort(), lose_the_reply):
        tab.pair()
        tab.page.route(lambda url: urlsplit(url).path.endswith("/studio/sync"), fault)
        tab.page.evaluate("navigator.sendBeacon = () => true")
        given.append((tab.answer("1"), "left"))
        tab.sees("1 answer is kept in this browser")
        tab.page.goto("about:blank")
        tab.page.unroute_all(behavior="ignoreErrors")
        tab.page.goto(link)
        assert tab.pair() != given[-1][0]
    assert stored(run, given) and sql(run, "SELECT count(*) FROM labels") == [(2,)]


def test_a_second_tab_gets_other_pairs(run, link, open_tab):
    first = open_tab(link)
    first.pair()
    second = open_tab(link, beside=first)
    given = [tab.answer("1") for tab in (second, first, second, first)]
    until(lambda: len(live_labels(run)) == 4)
    assert sorted(query for query, _, _ in live_labels(run)) == sorted(set(given))


def test_a_busy_database_delays_an_answer_and_says_so(run, link, open_tab):
    tab = open_tab(link)
    tab.pair()
    with contextlib.closing(sqlite3.connect(run / "run.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        answered = tab.answer("2")
        tab.sees("1 answer is kept in this browser")
    assert stored(run, [(answered, "right")])


def test_answers_given_while_the_server_is_down_arrive_when_it_is_back(run, open_tab):
    queued_run(run, 3)
    with serving(run) as server:
        tab, port = open_tab(server.link), urlsplit(server.link).port
        tab.pair()
        tab.page.wait_for_timeout(1000)
    given = [(tab.answer("1"), "left"), (tab.answer("2"), "right")]
    tab.view("disconnected")
    tab.page.keyboard.press("1")
    tab.sees("there is no pair on screen")
    with serving(run, "--port", port):
        given.append((tab.answer("t"), "tie"))
        tab.view("finished")
    assert stored(run, given)


def test_a_phone_labels_by_touch(run, link, open_tab):
    tab = open_tab(link, viewport={"width": 390, "height": 664}, has_touch=True, is_mobile=True)
    shown = tab.pair()
    tab.page.wait_for_timeout(1000)
    button = tab.page.get_by_role("button", name="Right is better")
    expect(button).to_be_in_viewport(ratio=1)
    button.tap()
    assert stored(run, [(shown, "right")])
