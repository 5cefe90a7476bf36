"""The studio without a browser: what it finds, what it runs, and who may reach it."""

import json
import shutil
import subprocess
import zipfile

import pytest
import toy_datasets
from helpers import WEBSOCKET, Running, ask, key_of_pair, live_labels, new_run, queued_run, succeeds, until

from rlhp.app.server.routes import ROUTES
from rlhp.app.studio import commands, contents, downloads, installed
from rlhp.app.studio.jobs import as_typed
from rlhp.app.studio.workspace import base_of
from rlhp.config.merging import flatten
from rlhp.errors import InputError
from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import read_tokens

OWN = """import gymnasium as gym
open("ran", "w")
class Base(gym.Env[int, int]): ...
class Maze(Base): ...
class Helper: ...
gym.register("Maze-v1", Maze)
gym.register(id="Maze-v2", entry_point="x:Maze")
atexit.register("no")
"""


def test_it_finds_what_lies_below_the_folder_runs_none_of_it_and_follows_no_link(tmp_path):
    root, outside = tmp_path / "root", new_run(tmp_path / "outside").path
    new_run(root / "a" / "deep")
    toy_datasets.video_folder(root / "takes" / "good", 1)
    for name in (
        "envs/own.py",
        "a/deep/came_along.py",
        ".hidden/own.py",
        "venv/own.py",
        "venv/pyvenv.cfg",
        "not-a-module.py",
    ):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(OWN)
    (root / "typo.py").write_text("class Half(gym.Env):\n  def (\ngym.register(\n  id='Half-v0', entry_point=Half)")
    (root / "linked").symlink_to(outside), (root / "linked.py").symlink_to(root / "envs" / "own.py")
    found = contents.scan(root)
    assert (found.runs, sorted(found.recordings)) == (["a/deep"], ["takes", "takes/good"])
    own = [f"envs.own:{name}" for name in ("Maze-v1", "Maze-v2", "Base", "Maze")]
    assert contents.environments_in(root, found.modules) == ["typo:Half", "typo:Half-v0", *own] and not list(
        root.rglob("ran")
    )


def test_no_typed_name_leads_outside_the_folder_or_into_something_else(tmp_path):
    new_run(tmp_path / "old"), (tmp_path / "link").symlink_to("/"), (tmp_path / "file").touch()
    for typed in (
        *(
            "..",
            "../up",
            "a/../../up",
            "/abs",
            "~",
            "~/x",
            ".hidden",
            "a//b",
            "-rf",
            "a\0b",
            "a\nb",
            "$(x)",
            "a;b",
            "a@1",
        ),
        *("", "x" * 200, "old", "old/inner", "link/tmp/x", "file/x", "node_modules/x", "s3://bucket", "a /b"),
    ):
        with pytest.raises(InputError):
            contents.new_name(tmp_path, typed)
    assert contents.new_name(tmp_path, " runs/Zweiter Lauf-1.5/ ") == "runs/Zweiter Lauf-1.5"


@pytest.mark.parametrize("task", ["--help", "a 'b' \"c\" $(echo d); `e`\nf \\", "x" * 90])
def test_the_command_that_is_shown_is_the_one_that_is_run(task):
    wanted = commands.new_run("my run", commands.environment("m:E", "sac", 2.5), task=task, budget=3, steps=9)
    shell = f"rlhp() {{ printf '%s\\0' \"$@\"; }}\n{as_typed(wanted)}"
    assert subprocess.run(["sh", "-c", shell], capture_output=True, text=True).stdout.split("\0")[:-1] == wanted[0]
    assert task in wanted[0] or f"--task={task}" in wanted[0]


def test_a_branch_has_all_its_settings_before_it_first_trains(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := RunFolder.open(trained.rename("-old"))).change_config(
        {"ppo": {"net_arch": [8, 8]}, "reward": {"ard": False, "kind": "mlp"}}
    )
    with folder.connect() as db:
        importing, training = commands.branch("-old", "new", db, folder.read_config(), seed=5, more=3, steps=777)
    succeeds(*importing)
    new, old = flatten(RunFolder.open("new").read_config()), flatten(folder.read_config())
    assert training == ["train", "new"]
    assert {key: new[key] for key in old if new[key] != old[key]} == {
        **{"labeler": "browser", "labels": 15, "steps": 777, "seed": 5},
        "reward.ard": True,  # which an MLP does not use
    }


@pytest.mark.parametrize("task", ["", "tie", "7", "true", 'a "b" = c\nd \\ \u00e9 \U0001f600'])
def test_a_ranking_has_its_task_and_budget_before_it_is_first_served(tmp_path, monkeypatch, task):
    monkeypatch.chdir(toy_datasets.video_folder(tmp_path / "takes", 2).parent)
    succeeds(*commands.new_ranking("new", "takes", task=task, budget=7)[0])
    assert ((config := RunFolder.open("new").read_config()).task, config.labels) == (task, 7)


def test_a_listing_that_fails_says_why_and_can_be_made_again(monkeypatch):
    listing = installed.Installed()
    with monkeypatch.context() as patch:
        patch.setattr(installed, "LISTING_SECONDS", 0)
        listing.look_if_stale()
        until(lambda: not listing.is_looking)
    assert "did not answer" in listing.failure and listing.ids == []
    listing.look()
    until(lambda: not listing.is_looking)
    assert listing.failure is None and "Pendulum-v1" in listing.ids


def test_what_an_export_is_said_to_hold_is_what_it_holds(trained, tmp_path):
    for number, folder in enumerate((new_run(tmp_path / "new"), RunFolder.open(trained))):
        succeeds("export", folder.path, into := tmp_path / f"export-{number}")
        held = {path.name for path in into.iterdir()} & set(downloads.PARTS)
        assert downloads.to_be_held(folder) == held - {"reel.mp4"}
        assert (
            downloads.listed(held)
            == ("only the settings", "the agent, the reward, a reel, the labels and the settings")[number]
        )


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    root = tmp_path_factory.mktemp("studio")
    shutil.copytree(queued_run(root / "a", 2).path, root / "copy")
    with Running("studio", root, "--port", 0, "--no-open") as server:
        link = server.link
        tokens = {
            f"{name} {role}": token
            for name in ("a", "copy")
            for role, token in read_tokens(RunFolder(root / name)).items()
        }
        tokens |= {f"studio {role}": token for role, token in read_tokens(RunFolder(root / ".rlhp-studio")).items()}

        def status(who, path, headers=None, body=None):
            return ask(link, path, headers, token=f"token={tokens[who]}", body=body)

        yield root, link, status


def test_only_the_studios_own_token_reaches_the_home_and_the_new_routes(studio):
    root, link, status = studio
    base, scratch = base_of("a"), root / ".rlhp-studio" / "scratch"
    scratch.mkdir(exist_ok=True), (scratch / "sample-ab.mp4").write_text("a sample")
    zipfile.ZipFile(scratch / f"export-{base.rpartition('/')[2]}.zip", "w").close()
    marks = {"tab": "t", "name": "owner", "clip": 1}
    doors = [
        *((path, None, None) for path in ("/", "/new", "/compare", "/studio/alive", "/studio/samples/ab.mp4")),
        *((f"{base}{path}", None, None) for path in ("/studio/samples/ab.mp4", "/studio/export.zip")),
        ("/_stcore/stream", WEBSOCKET, None),
        ("/_stcore/stream", WEBSOCKET | {"Rlhp-Base": f"{base}/"}, None),
    ]
    for door in doors:
        assert status("studio owner", *door)[0] in (200, 101), door
        assert {status(who, *door)[0] for who in ("a labeler", "a owner", "studio labeler")} == {403}, door
    assert [
        status(who, f"{base}/studio/marks", None, marks)[0] for who in ("a labeler", "a owner", "studio owner")
    ] == [403, 200, 200]
    for door in ((f"{base}/studio/ranking", None, {"tab": "t", "name": "Ada"}), (f"{base}/studio/drop.txt", None)):
        assert status("a labeler", *door)[0] == 403
    assert ask(link, "/", {"Host": "other.test"})[0] == 403
    assert status("studio owner", "/studio/sync", None, {"tab": "t", "name": "Ada"})[0] == 404
    assert (root / ".rlhp-studio" / "tokens.json").stat().st_mode & 0o077 == 0
    assert {route.path.split("/")[2] for route in ROUTES} == {
        "alive",
        "sync",
        "marks",
        "ranking",
        "drop.txt",
        "clips",
        "episodes",
        "web",
    }


def test_a_labelers_link_opens_one_run_and_not_even_its_copy(studio):
    root, _, status = studio
    sync = {
        "tab": "t",
        "name": "Ada",
        "actions": [{"receipt": "r", "query": 1, "pair": key_of_pair(root / "a", 1), "choice": "left"}],
    }
    for door in (
        ("/", None),
        ("/studio/clips/1.mp4", None),
        ("/_stcore/stream", WEBSOCKET),
        ("/studio/sync", None, sync),
    ):
        assert status("a labeler", base_of("copy") + door[0], *door[1:])[0] == 403
        assert status("a labeler", base_of("a") + door[0], *door[1:])[0] in (200, 101)
    assert (live_labels(root / "a"), live_labels(root / "copy")) == ([(1, "Ada", "left")], [])
    assert status("studio owner", f"{base_of('..')}/")[0] == 410
    progress = json.loads(status("a labeler", f"{base_of('a')}/studio/sync", None, sync)[1])["progress"]
    assert progress["advice"] == ""


def test_a_second_studio_a_run_and_a_file_are_refused(studio):
    root = studio[0]
    for folder, code, said in (
        (root, 1, "already serving"),
        (root / "a", 2, "is one run"),
        (root / "a" / "run.db", 2, "is a file"),
    ):
        with Running("studio", folder, "--port", 0, "--no-open") as second:
            assert second.wait() == code and said in second.stderr
