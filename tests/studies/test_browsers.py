"""A study as its people meet it, and the page behind proxies."""

import contextlib
import re
import zipfile

import pytest
from firefox import Firefox
from helpers import WEBSOCKET, Running, ask, free_port, queued_run, serving, sql, succeeds, until
from playwright.sync_api import expect
from proxying import nginx
from studying import Person, participants_link, sets

from rlhp.storage import study_pairs
from rlhp.storage.folder import RunFolder
from rlhp.storage.study_pairs import StudyPair

CONSENT = "## Your data\n\nWe keep <script>document.title = 'run'</script> **answers**."
DRAWN = """[...document.querySelectorAll("canvas")]
    .filter((one) => one.getContext("2d").getImageData(5, 5, 1, 1).data[3]).length"""
BRIGHTER = """([left, right]) => [left, right].map((video) => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(video, 0, 0, 1, 1);
    return canvas.getImageData(0, 0, 1, 1).data[0];
}).reduce((one, other) => one > other)"""


def with_known_pairs(run, pairs):
    """In each of them, the query's right clip is the brighter."""
    with queued_run(run, pairs + 3, labels=1).connect() as db:
        for query, use in enumerate(("practice", "check", "check"), 1):
            study_pairs.store(db, StudyPair(query, use, "right", "It is <b>brighter</b>."))


def start(tab):
    tab.page.get_by_role("button", name="I agree").click()
    tab.page.get_by_role("button", name="Start").click()


def answer(tab, *, well=True):
    """Returns whether there was a pair."""
    page = tab.page
    page.locator(".judging.seen:visible, .sheet h1:text('Thank you'):visible").wait_for(timeout=90_000)
    if page.locator(".sheet").is_visible():
        return False
    shown = tab.root.get_attribute("data-query")
    page.keyboard.press("ArrowLeft" if page.locator(".stage video").evaluate_all(BRIGHTER) == well else "ArrowRight")
    if "Practice" in page.locator(".standing").inner_text():
        tab.sees(re.compile(f"{'Right' if well else 'Not quite'}.*It is <b>brighter</b>", re.DOTALL))
    if page.locator(".after").is_visible():
        page.keyboard.press("Enter")
    expect(tab.root).not_to_have_attribute("data-query", shown)
    expect(page.locator(".judging.seen")).to_have_count(0)
    return True


@pytest.mark.slow
def test_six_people_go_through_a_study_behind_nginx_whatever_befalls_them(run, tmp_path, open_tab):
    with_known_pairs(run, 6)
    port, own = free_port(), free_port()
    study = sets(quota=3, raters=2, consent=CONSENT, id_parameter="PID", finish_url="https://example.org/?id={id}")
    command = "label", run, "--port", own, "--no-open", "--allow-host", f"https://localhost:{port}/rlhp", *study
    ids = [f"{name}-5f3c9a" for name in ("reloads", "leaves", "fails", "withdraws", "killed", "phone")]
    with nginx(tmp_path, port, own), contextlib.ExitStack() as stack:
        link = participants_link(server := stack.enter_context(Running(*command)))
        open_tab(link, ignore_https_errors=True).sees("Your link has no PID")
        reloads, leaves, fails, withdraws = tabs = [
            open_tab(f"{link}&PID={one}", ignore_https_errors=True) for one in ids[:4]
        ]
        reloads.sees("We keep <script>document.title = 'run'</script> answers.")
        for tab in tabs:
            start(tab)
        for tab in (reloads, leaves, withdraws):
            while not sql(run, "SELECT 1 FROM labels WHERE labeler = ?", ids[tabs.index(tab)]):
                answer(tab)
        leaves.page.close()
        withdraws.page.get_by_role("button", name="Withdraw from the study").click()
        withdraws.page.get_by_role("button", name="Withdraw", exact=True).click()
        withdraws.sees("You have withdrawn")
        standing = reloads.page.locator(".standing").inner_text()
        reloads.page.reload()
        reloads.sees(standing.strip())
        for tab in (reloads, fails):
            while answer(tab, well=tab is reloads):
                pass
        expect(fails.page.get_by_role("link", name="Finish")).to_have_attribute(
            "href", f"https://example.org/?id={ids[2]}"
        )

        start(killed := open_tab(f"{link}&PID={ids[4]}", ignore_https_errors=True))
        answer(killed)
        expect(killed.page.locator(".judging.seen")).to_be_visible()
        server.process.kill()
        stack.close()
        answer(killed)
        killed.sees("The connection is down")
        participants_link(server := stack.enter_context(Running(*command)))
        phone = open_tab(
            f"{link}&PID={ids[5]}", ignore_https_errors=True, viewport={"width": 360, "height": 640}, has_touch=True
        )
        start(phone)
        for tab in (killed, phone):
            while answer(tab):
                assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not [error for tab in (*tabs, killed, phone) for error in tab.errors]
        assert all(
            one.startswith((f"https://localhost:{port}/rlhp/study/", "blob:", "data:")) for one in killed.requests
        )

        owner = open_tab(f"{server.link}&name=Ada")
        owner.go("Team")
        owner.sees("Finished, but failed the checks: 1")
        owner.sees("Withdrew")
    assert sql(run, "SELECT count(DISTINCT labeler) FROM training_labels GROUP BY query_id") == [(2,)] * 6
    counts = dict(sql(run, "SELECT labeler, count(*) FROM labels GROUP BY 1"))
    assert [counts[one] for one in ids[:4]] == [3, 1, 3, 1] and sorted(counts[one] for one in ids[4:]) == [2, 3]
    succeeds("export", run, tmp_path / "public", "--anonymous")
    assert not any(b"5f3c9a" in path.read_bytes() for path in (tmp_path / "public").iterdir())


@pytest.mark.slow
def test_the_path_works_in_firefox_by_keyboard_alone(run, tmp_path):
    with_known_pairs(run, 1)
    with (
        serving(run, *sets(quota=1, checks=0, reasons=True, key_frames=3)) as server,
        Firefox(tmp_path / "profile") as firefox,
    ):
        firefox.open(participants_link(server))
        for title in ("I agree", "Start"):
            firefox.sees(title)
            firefox.press("Tab", "Enter")
        for standing, prompt, typed in (
            ("Practice pair 1 of 1", "brighter", ""),
            ("Pair 1 of 1", "Why?", "it is tall"),
        ):
            firefox.sees(standing)
            firefox.sees("You can answer now")
            firefox.press("ArrowLeft")
            firefox.sees(prompt)
            until(lambda: firefox.value(DRAWN) == 6)
            firefox.press(*typed, "Enter")
        firefox.sees("Your completion code is")
        firefox.sees(sql(run, "SELECT detail FROM study_events WHERE event = 'finished'")[0][0])
    assert sql(run, "SELECT use, reason FROM responses ORDER BY id") == [("practice", ""), ("pair", "it is tall")]


@pytest.mark.parametrize("strips", [False, True])
def test_the_owner_sets_a_study_up_in_the_studio_under_a_path(run, tmp_path, open_tab, strips):
    queued_run(run, 6)
    port, own = free_port(), free_port()
    public = f"https://localhost:{port}/rlhp"
    with (
        nginx(tmp_path, port, own, strips=strips),
        Running("studio", run.parent, "--port", own, "--no-open", "--allow-host", public) as studio,
    ):
        tab = open_tab(
            until(lambda: re.search(r"^https\S+(?=\n)", studio.stdout, re.MULTILINE))[0],
            ignore_https_errors=True,
            viewport={"width": 1280, "height": 1200},
        )
        page = tab.page
        page.get_by_role("link", name="run", exact=True).click()
        page.get_by_label("Your name", exact=True).fill("Ada")
        page.get_by_role("button", name="Start labeling").click()
        tab.answer("ArrowRight")
        expect(page.get_by_role("link", name="Study")).to_have_count(0)
        tab.go("Manage")
        page.get_by_role("button", name="Set up a study").click()
        page.get_by_label("Instructions, in Markdown").fill("Which is **brighter**?\n\n- Look at <i>all</i> of it")
        page.get_by_label("Practice pairs", exact=True).fill("1")
        page.get_by_label("Key frames").fill("4")
        page.get_by_role("button", name="Save").click()
        tab.sees("study.practice is 1, but you have made 0")
        page.get_by_role("link", name="Review", exact=True).click()
        page.get_by_text("Use in the study").click()
        page.get_by_label("Explanation, for a practice pair").fill("It shines.")
        page.get_by_role("button", name="As a practice pair").click()
        tab.sees("Practice pair, answer: Right")
        page.get_by_role("button", name="Left", exact=True).click()
        tab.sees("Practice pair, answer: Left")
        page.get_by_role("link", name="Study").click()
        tab.sees("It shines.")
        tab.sees(re.compile(rf"{public}/runs/\w+/study/\?token="))
        assert all(one.startswith((f"{public}/", "blob:", "data:")) for one in tab.requests)

        preview = open_tab(
            page.get_by_role("link", name="Preview").get_attribute("href"),
            ignore_https_errors=True,
            viewport={"width": 390 if strips else 1200, "height": 750},
        )
        preview.sees("Nothing is stored")
        start(preview)
        preview.sees("Practice pair 1 of 1")
        expect(preview.page.get_by_role("heading", name="Which is brighter?", exact=True)).to_be_visible()
        preview.sees("You can answer now")
        preview.page.get_by_role("button", name="Tie").click()
        preview.sees("It shines.")
        preview.page.get_by_role("button", name="Next").click()
        preview.sees("Pair 1 of 20")
    assert not sql(run, "SELECT * FROM study_events") and RunFolder.open(run).read_config().study.key_frames == 4


def test_the_studios_download_of_a_study_is_anonymous_unless_the_owner_says_otherwise(run, open_tab):
    queued_run(run, 2)
    with serving(run, *sets(quota=1)) as server:
        Person(participants_link(server), "5f3c9a7e21b04d6f").join().answer()
    with Running("studio", run.parent, "--port", free_port(), "--no-open") as studio:
        page = (tab := open_tab(studio.link)).page
        page.get_by_role("link", name="run", exact=True).click()
        page.get_by_role("link", name="Manage", exact=True).click()
        for is_named in (False, True):
            page.get_by_role("button", name="Prepare the export").click()
            with page.expect_download(timeout=90_000) as download:
                page.get_by_role("link", name="Download run.zip").click(timeout=90_000)
            with zipfile.ZipFile(download.value.path()) as archive:
                assert any(b"5f3c9a7e21b04d6f" in archive.read(one) for one in archive.namelist()) == is_named
            tab.sees("with pseudonyms")
            page.get_by_text("with pseudonyms").click()
            expect(page.get_by_role("link", name="Download run.zip")).to_have_count(0)


def test_a_wildcard_answers_to_each_of_its_names_but_none_may_speak_for_another(run):
    queued_run(run, 1)
    own, other = "mine-8501.app.example.dev", "theirs-8501.app.example.dev"
    with serving(run, "--allow-host", "*.app.example.dev") as server:
        for headers, status in (
            ({"Host": own, "Origin": f"https://{own}"}, 101),
            ({"Host": "localhost", "X-Forwarded-Host": own, "Origin": f"https://{own}"}, 101),
            ({"Host": own, "Origin": f"https://{other}"}, 403),
            ({"Host": "localhost", "X-Forwarded-Host": own, "Origin": f"https://{other}"}, 403),
            ({"Host": "evilapp.example.dev"}, 403),
        ):
            assert ask(server.link, "/_stcore/stream", WEBSOCKET | headers)[0] == status, headers
        assert "*" not in server.stdout and "Participants" not in server.stdout
