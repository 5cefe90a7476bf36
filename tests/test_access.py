"""Who may reach the page. Every request goes to the test's own server, whatever its headers claim."""

import http.client
import json
from urllib.parse import urlsplit

import psutil
import pytest
from helpers import live_labels, queued_run, serving

from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import renew_tokens

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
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


def ask(link, path, headers=None, *, token=True, body=None):
    parts = urlsplit(link)
    connection = http.client.HTTPConnection("127.0.0.1", parts.port)
    query = {True: parts.query, False: ""}.get(token, token)
    connection.request("POST" if body else "GET", f"{path}?{query}", body and json.dumps(body), headers or {})
    response = connection.getresponse()
    content = response.read() if response.status != 101 else b""
    connection.close()
    return response.status, content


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

    answer = {"receipt": "a", "query": 1, "choice": "left"}
    assert visit(owner, "owner", answer)[0] == visit(owner, "owner", answer)[0] == 200
    assert visit(labeler, "Owner", {"receipt": "b", "undo": "a"})[0] == 403
    reply = json.loads(visit(labeler, "Bo", {"receipt": "b", "undo": "a"})[1])
    assert "refused" in reply["results"]["b"] and live_labels(run) == [(1, "owner", "left")]
    assert set(reply["pairs"][0]["clips"][0]) == {"id", "url", "ends"}
    assert visit(labeler, "Bo", answer | {"choice": "both"})[0] == 400


def test_renewed_tokens_shut_out_the_old_links_at_once(run):
    queued_run(run, 1)
    with serving(run, "--host", "127.0.0.1") as server:
        owner, labeler = server.links(2)
        renew_tokens(RunFolder.open(run), ("labeler",))
        assert (ask(owner, "/")[0], ask(labeler, "/")[0]) == (200, 403)
    with serving(run, "--new-tokens") as server:
        assert (ask(server.link, "/")[0], ask(server.link, "/", token=urlsplit(owner).query)[0]) == (200, 403)
    assert (run / "tokens.json").stat().st_mode & 0o077 == 0
