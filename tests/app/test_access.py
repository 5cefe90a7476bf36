"""Who may reach the page. Every request goes to the test's own server, whatever its headers claim."""

import json
import shutil
from urllib.parse import urlsplit

import psutil
import pytest
from helpers import WEBSOCKET, ask, key_of_pair, live_labels, queued_run, serving

from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import read_tokens, renew_tokens

DOORS = [
    ("/", {}, 200),
    ("/studio/clips/1.mp4", {}, 200),
    ("/_stcore/health", {}, 200),
    ("/_stcore/stream", WEBSOCKET, 101),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    run = queued_run(tmp_path_factory.mktemp("site") / "run", 4).path
    with serving(run, "--allow-host", "labels.test") as server:
        yield run, server, *server.links(2)


@pytest.mark.parametrize(("path", "headers", "success"), DOORS)
def test_each_door_needs_the_token_and_our_own_host_and_origin(site, path, headers, success):
    link = site[3]
    assert ask(link, path, headers)[0] == success
    assert ask(link, path, headers | {"Host": "labels.test", "Origin": "https://labels.test"})[0] == success
    for token in (False, "token=", "token=wrong", "token=%C3%A9"):
        assert ask(link, path, headers, token=token)[0] == 403
    for foreign in ({"Host": "other.test"}, {"Origin": "http://other.test"}, {"Origin": "null"}):
        assert ask(link, path, headers | foreign)[0] == 403


def test_it_listens_on_loopback_alone(site):
    listening = [one for one in site[1].child("page").net_connections() if one.status == psutil.CONN_LISTEN]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}


def test_a_labeler_cannot_pass_for_the_owner_undo_anothers_label_or_see_the_models_view(site):
    run, _, owner, labeler = site

    def visit(link, name, *actions):
        return ask(link, "/studio/sync", body={"tab": name, "name": name, "actions": actions})

    answer = {"receipt": "a", "query": 1, "pair": key_of_pair(run, 1), "choice": "left"}
    assert visit(owner, "owner", answer)[0] == visit(owner, "owner", answer)[0] == 200
    assert visit(labeler, "Owner", {"receipt": "b", "undo": "a"})[0] == 401
    reply = json.loads(visit(labeler, "Bo", {"receipt": "b", "undo": "a"})[1])
    assert "refused" in reply["results"]["b"] and live_labels(run) == [(1, "owner", "left")]
    assert set(reply["pairs"][0]["clips"][0]) == {"id", "url", "ends"}
    assert visit(labeler, "Bo", answer | {"choice": "both"})[0] == 400
    assert visit(labeler, "Bo", {"receipt": "c", "query": 2, "choice": "left"})[0] == 400


def test_renewed_tokens_shut_out_the_old_links_at_once(run):
    queued_run(run, 1)
    with serving(run, "--host", "127.0.0.1") as server:
        owner, labeler = server.links(2)
        renew_tokens(RunFolder.open(run), ("labeler",))
        assert (ask(owner, "/")[0], ask(labeler, "/")[0]) == (200, 403)
    with serving(run, "--new-tokens") as server:
        assert (ask(server.link, "/")[0], ask(server.link, "/", token=urlsplit(owner).query)[0]) == (200, 403)
    assert (run / "tokens.json").stat().st_mode & 0o077 == 0


def test_a_proxys_name_gets_links_of_its_own(site):
    _, server, *links = site
    assert all(f"https://labels.test/?{urlsplit(link).query}\n" in server.stdout for link in links)


def test_a_copy_of_a_run_gets_new_links_and_a_moved_run_keeps_its_own(run, tmp_path):
    tokens = read_tokens(queued_run(run, 1, film=False))
    copy = RunFolder(shutil.copytree(run, tmp_path / "copy"))
    assert not set(read_tokens(copy).values()) & set(tokens.values())
    assert read_tokens(moved := RunFolder(run.rename(tmp_path / "moved"))) == tokens
    assert read_tokens(RunFolder(shutil.copytree(moved.path, run))) != tokens


def test_links_that_a_release_stored_still_open_the_run(run):
    folder, stored = queued_run(run, 1, film=False), {"owner": "a" * 32, "labeler": "b" * 32}
    (run / "tokens.json").write_text(json.dumps(stored))
    assert read_tokens(folder) == stored
