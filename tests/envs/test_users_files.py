"""rlhp changes no file that it did not write, leaves none behind, and runs no code and tells no secret unasked."""

import http.server
import shutil
import threading
from functools import partial

import pytest
from helpers import (
    QUICK_FLAGS,
    Running,
    command,
    environ,
    frames_of,
    inline,
    live_labels,
    refusal,
    reported,
    save_episodes,
    slow,
    sql,
    succeeds,
)
from toys import level_in

import rlhp
from rlhp.storage.folder import RunFolder

HEADER = "left_episode,left_start,right_episode,right_start,steps,choice,labeler\n"
TRAIN = "--env", "toys:Lamp-v0", "--labeler", "synthetic", "--labels", 2, "--steps", 256, *QUICK_FLAGS


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["config.toml", "config.toml.old", "logs/mine.txt"])
def test_a_folder_with_one_file_of_the_users_is_left_alone(trained, tmp_path, name):
    (mine := tmp_path / "mine" / name).parent.mkdir(parents=True)
    mine.write_text("labels = 3  # mine\n")
    (tmp_path / "mine" / ".mine.lock").touch()
    succeeds("push", trained, remote := tmp_path / "remote")
    before, folder = contents(tmp_path / "mine"), tmp_path / "mine"
    for arguments in (["train", folder, *TRAIN], ["import", folder, trained], ["pull", remote, folder]):
        assert "Give a new" in refusal(inline(*arguments)) and contents(folder) == before


def test_an_export_does_not_write_over_a_file_that_the_user_added(run, tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "0,0,1,0,5,left,\n0,5,1,5,5,right,\n")
    succeeds("import", run, save_episodes(tmp_path / "a.npz"), tmp_path / "a.csv")
    succeeds("export", run, out := tmp_path / "out")
    (out / "reward.safetensors").write_text("mine")
    before = contents(out)
    reported("fit", run)
    assert "reward.safetensors is not from an earlier export" in refusal(inline("export", run, out))
    assert contents(out) == before
    (out / "reward.safetensors").rename(out / "mine.safetensors")
    succeeds("export", run, out)
    assert rlhp.load_reward(out) and (out / "mine.safetensors").read_text() == "mine"


def test_a_pull_leaves_the_users_files_in_a_run(trained, tmp_path):
    succeeds("push", trained, remote := tmp_path / "remote")
    (trained / "videos").mkdir()
    mine = [trained / "videos" / "2026-talk.mp4", trained / "checkpoints" / "best.safetensors"]
    for path in mine:
        path.touch()
    succeeds("pull", remote, trained)
    assert all(path.exists() for path in mine)


@pytest.mark.parametrize("name", [slow("export"), "push", "pull", "import"])
def test_a_command_that_was_killed_finishes_when_run_again_and_cleans_up(trained, tmp_path, name):
    (trained / "videos").mkdir()
    for number in range(300):
        (trained / "videos" / f"{1000 + number}.mp4").write_text(str(number))
    (tmp_path / "a.csv").write_text(HEADER + "".join(f"0,{a},1,{b},5,left,\n" for a in range(15) for b in range(25)))
    if name == "pull":
        succeeds("push", trained, tmp_path / "remote")
    arguments = {
        "export": ["export", trained, tmp_path / "new"],
        "push": ["push", trained, tmp_path / "new"],
        "pull": ["pull", tmp_path / "remote", tmp_path / "new"],
        "import": ["import", tmp_path / "new", save_episodes(tmp_path / "a.npz"), tmp_path / "a.csv", "--set=seed=3"],
    }[name]
    busy = {"export": ".partial-*", "push": "new/pieces/.partial-*"}.get(name, "new/.partial-*/run.db")
    with Running(*arguments) as first:
        while not any(tmp_path.glob(busy)):
            assert first.process.poll() is None, first.stderr
    assert any(tmp_path.rglob(".partial-*"))
    for _ in range(2):
        succeeds(*arguments)
        assert not any(tmp_path.rglob(".partial-*"))
    if name == "import":
        config = rlhp.open_run(tmp_path / "new").config
        assert (len(live_labels(tmp_path / "new")), config.labels, config.seed) == (375, 375, 3)
    else:
        assert rlhp.evaluate(tmp_path / "new") == rlhp.evaluate(trained)


@pytest.mark.slow
def test_record_points_to_watch_for_a_video_and_that_films_the_agent(trained, tmp_path):
    advice = refusal(inline("record", trained, tmp_path / "agent.mp4")).partition("run: rlhp ")[2].split()
    assert advice[:2] == ["watch", str(trained)] and not (tmp_path / "agent.mp4").exists()
    succeeds(*advice[:2], tmp_path / "agent.mp4", "--episodes", 2, "--seed", 4)
    levels = list(map(level_in, frames_of(tmp_path / "agent.mp4")))
    paid = sum(levels[1:41] + levels[42:]) / 255 / 2
    assert len(levels) == 82 and paid == pytest.approx(rlhp.evaluate(trained, episodes=2, seed=4)["mean_return"])
    succeeds("watch", trained, tmp_path / "agent.gif", "--env", "toys:Wild-v0")
    assert (tmp_path / "agent.gif").read_bytes()[:4] == b"GIF8"
    assert ".mp4 or .gif" in refusal(inline("watch", trained, tmp_path / "agent.npz"))


def test_a_urls_secret_reaches_neither_a_remote_copy_nor_a_message(run, tmp_path, lamp_demos):
    succeeds("train", run, *TRAIN, "--demos", lamp_demos, "--set", "imitation.pairs=2")
    url = "https://user:hunter2@files.invalid/demos.npz?sig=SECRET"
    RunFolder.open(run).change_config({"demos": url})
    sql(run, "DELETE FROM meta WHERE key = 'basis'")
    succeeds("train", run, "--demos", url, "--steps", 512)
    succeeds("push", run, remote := tmp_path / "remote")
    assert not any(secret in data for data in contents(remote).values() for secret in (b"SECRET", b"hunter2"))
    succeeds("pull", remote, copy := tmp_path / "copy")
    succeeds("train", copy, "--demos", url, "--steps", 768)

    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "nothing")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        missing = f"http://127.0.0.1:{server.server_port}/demos.npz?sig=SECRET"
        result = command("import", tmp_path / "new", missing)
        server.shutdown()
    assert "demos.npz" in refusal(result, result.returncode) and "SECRET" not in result.stderr


def test_a_module_that_came_with_an_export_runs_only_if_named_or_trusted(tmp_path):
    def rlhp_in(folder, *arguments):
        """As the installed command, which does not put the current folder on the path."""
        result = command(*arguments, cwd=folder, env=environ(PYTHONSAFEPATH="1"))
        return result, (folder / "ran").exists() and not (folder / "ran").unlink()

    (project := tmp_path / "project").mkdir()
    (project / "helper.py").write_text("open('ran', 'w').close()\nfrom toys import Lamp as Env\n")
    assert rlhp_in(project, "train", "run", *TRAIN, "--env", "helper:Env", "--set", "episode_steps=20")[1]
    assert "reel.mp4" in rlhp_in(project, "export", "run", "out")[0].stdout
    result, ran = rlhp_in(project, "evaluate", "out")
    assert result.returncode == 0 and ran

    theirs = shutil.copytree(project / "out", tmp_path / "theirs")
    shutil.copy(project / "helper.py", theirs)
    succeeds("import", tmp_path / "new", theirs)
    for arguments in (["evaluate", "."], ["train", "../new", "--labeler", "none"]):
        result, ran = rlhp_in(theirs, *arguments)
        assert "--trust" in refusal(result) and not ran
    for consent in (["--trust"], ["--env", "helper:Env"]):
        result, ran = rlhp_in(theirs, "evaluate", ".", *consent)
        assert result.returncode == 0 and ran
    (theirs / "config.toml").write_text('env = "toys:Lamp-v0"\nwrappers = ["theirs.helper:Env"]')
    result, ran = rlhp_in(tmp_path, "evaluate", "theirs")
    assert "--trust" in refusal(result) and not ran


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1251", ["Иван", "Ольга"]), ("cp1252", ["Zoë", "Søren"]), ("utf-16", ["Иван", "Zoë"]), ("utf-8", ["Ян", "李"])],
)
def test_names_in_a_table_read_as_they_were_typed(run, tmp_path, encoding, names):
    rows = "".join(f"0,{start},1,0,5,left,{name}\n" for start, name in enumerate(names))
    (tmp_path / "a.csv").write_bytes((HEADER + rows).encode(encoding))
    result = inline("import", run, save_episodes(tmp_path / "a.npz"), tmp_path / "a.csv")
    assert [name for _, name, _ in live_labels(run)] == names
    assert ("was read as" in result.stderr) == encoding.startswith("cp")


def test_a_row_in_another_encoding_than_the_rest_is_refused_by_its_line(run, tmp_path):
    row = "0,0,1,0,5,left,Zoë\n"
    (table := tmp_path / "a.csv").write_bytes((HEADER + 2 * row).encode() + row.encode("cp1252"))
    said = refusal(inline("import", run, save_episodes(tmp_path / "episodes.npz"), table))
    assert "a.csv, line 4" in said and "save as UTF-8" in said and not run.exists()


def test_a_name_is_read_without_control_characters_and_a_number_in_any_width(run, tmp_path):
    (table := tmp_path / "a.csv").write_text(
        f"{HEADER.strip()},seconds\n0,0,1,0,5,left,Zoë\0,\uff11\uff0e\uff15\n", encoding="utf-8"
    )
    succeeds("import", run, save_episodes(tmp_path / "episodes.npz"), table)
    assert sql(run, "SELECT labeler, seconds FROM labels") == [("Zoë", 1.5)]
