"""What was asked is not lost while a trainer starts, and a change that is undone costs nothing."""

import time
import tomllib

import pytest
import toys
from helpers import (
    QUICK_FLAGS,
    ROOT,
    Running,
    brighter,
    inline,
    queued_run,
    quick,
    reported,
    sql,
    succeeds,
    until,
)

import rlhp
from rlhp.app.studio.workspace import Workspace
from rlhp.filming.on_demand import OnDemand
from rlhp.models import actors
from rlhp.runs import settings
from rlhp.storage import labels, rounds, steering, tokens
from rlhp.storage.folder import RunFolder
from rlhp.storage.videos import NEW_EPISODE, Videos


def lamp_for(run, meanwhile):
    """Trains a run, and returns its environment, during whose next checks something happens to the run."""
    waiting = []

    def make():
        if waiting:
            with (folder := RunFolder(run)).connect() as db:
                waiting.pop()(folder, db)
        return toys.Lamp()

    rlhp.train(run, quick(env=make, episode_steps=16, labels=4, steps=256), gatherer=brighter)
    waiting.append(meanwhile)
    return make


def test_a_budget_that_is_raised_while_the_trainer_starts_stays_raised(run):
    env = lamp_for(run, lambda folder, db: settings.edit(folder, db, {"labels": 8}))
    assert rlhp.train(run, rlhp.Config(env=env, labels=6), gatherer=brighter).status()["labels"] == 8


def test_a_stop_while_the_trainer_starts_holds_and_is_shown(run):
    states = []

    def stop(folder, db):
        rounds.ask_to_stop(db)
        states.append(rlhp.open_run(run).status()["state"])

    again = rlhp.Config(env=lamp_for(run, stop), steps=512)
    assert rlhp.train(run, again, gatherer=brighter).status()["steps"] == 256 and states == ["stopping"]
    assert rlhp.train(run, again, gatherer=brighter).status()["steps"] == 512


def test_a_run_that_was_paused_says_that_it_goes_on(trained):
    with RunFolder.open(trained).connect() as db:
        rounds.set_paused(db, True)
    assert "had been paused" in inline("train", trained, "--steps", 2304).stderr
    assert "paused" not in inline("train", trained, "--steps", 2560).stderr


def test_a_label_that_is_retracted_and_restored_under_a_waiting_trainer_changes_nothing(trained):
    before = sql(trained, "SELECT * FROM rounds")
    with RunFolder.open(trained).connect() as db:
        labels.retract(db, 3)
        with Running("train", trained, "--labeler", "browser", "--port", 0, "--no-open") as trainer:
            until(lambda: reported("status", trained)["state"] == "waiting")
            assert rlhp.open_run(trained).config.steps > 2048
            labels.restore(db, 3, by="owner")
            assert trainer.wait() == 0
    assert sql(trained, "SELECT * FROM rounds") == before and rlhp.open_run(trained).config.steps == 2048


def test_so_does_one_that_is_restored_after_the_trainer_has_stopped(trained):
    def quit(left, right):
        raise rlhp.Quit

    with RunFolder.open(trained).connect() as db:
        labels.retract(db, 3)
        assert rlhp.train(trained, gatherer=quit).config.steps > 2048
        labels.restore(db, 3, by="owner")
    assert reported("status", trained)["state"] == "finished"
    assert (status := rlhp.train(trained).status())["steps"] == status["step_budget"] == 2048


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path, lambda folder: None) as workspace:
        yield workspace


def test_go_on_as_a_trainer_is_ending_starts_another(trained, workspace):
    with (folder := RunFolder.open(trained)).locked(), folder.connect() as db:
        settings.edit(folder, db, {"steps": 2304})
        workspace.run("run", [["train", "run"]])
    until(lambda: reported("status", trained)["steps"] == 2304)


def test_but_not_after_a_ctrl_c(trained, workspace):
    with (folder := RunFolder.open(trained)).locked(), folder.connect() as db:
        settings.edit(folder, db, {"steps": 2304})
        workspace.run("run", [["train", "run"]])
        rounds.beat(db, rounds.Beat("stopped", 2048))
    time.sleep(1.5)
    assert workspace.job("run", "run") is None


def test_a_command_that_is_cancelled_just_stops(tmp_path, workspace):
    (tmp_path / "slow.py").write_text("import pathlib, time\npathlib.Path('began').touch()\ntime.sleep(60)")
    job = workspace.start("check", "a", [["check", "--env", "slow:Slow"]])
    until((tmp_path / "began").exists)
    job.interrupt(), job.wait(30)
    assert not job.running and job.failure is None and "sys.exit" not in job.output and "Traceback" not in job.output


def test_a_new_episode_is_filmed_once_the_file_is_mended(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "dinghy.py").write_text(sound := "import toys\nclass Dinghy(toys.Lamp): ...\n")
    succeeds("expert", run, "--env", "dinghy:Dinghy", "--steps", 256, "--set", "episode_steps=8", *QUICK_FLAGS)
    videos = Videos(folder := RunFolder.open(run))
    with folder.connect() as db, OnDemand(folder, actors.load_actor) as renderer:
        for source, failure in (("def (", "SyntaxError"), (sound, None)):
            file.write_text(source)
            videos.remove(NEW_EPISODE), videos.request(NEW_EPISODE)
            until(lambda: renderer.supervise(db) or not videos.is_requested(NEW_EPISODE))
            assert failure in videos.failure(NEW_EPISODE) if failure else steering.opened(db)


def test_nothing_brings_back_the_folder_of_a_run_that_was_renamed(run, tmp_path):
    videos = Videos(folder := queued_run(run, 1))
    run.rename(tmp_path / "renamed")
    assert not folder.has_trainer()
    videos.request(7)
    for use in (
        videos.has_renderer,
        lambda: tokens.read_tokens(folder),
        lambda: videos.settle(7, failure="x"),
        folder.config_lock,
    ):
        with pytest.raises(FileNotFoundError):
            use()
    assert not run.exists()


def test_the_command_gives_its_version():
    assert (
        succeeds("--version") == f"rlhp {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}\n"
    )
