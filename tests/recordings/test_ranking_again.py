"""Coming back to a run of recorded episodes, after its files have changed."""

import itertools
import shutil

import pytest
import toy_datasets as toy
from helpers import inline, refusal, reported, serving, sql, succeeds, until, watched

import rlhp
from rlhp.recordings import scoring


@pytest.fixture(scope="module")
def _videos(tmp_path_factory):
    return toy.video_folder(tmp_path_factory.mktemp("videos") / "takes", 6)


@pytest.fixture
def videos(_videos, tmp_path):
    return shutil.copytree(_videos, tmp_path / "takes")


@pytest.fixture
def labelled(run, videos, tmp_path):
    table = toy.label_table(tmp_path / "t.csv", itertools.combinations(range(6), 2), "take-{}".format)
    assert f"rlhp score {run}\nTo label them, run: rlhp label {run} --labels 35" in succeeds(
        "import", run, videos, table
    )
    return run


def names(run):
    return {one["episode"] for one in reported("score", run)["episodes"]}


def test_folders_that_share_a_video_are_both_kept_and_a_copy_takes_its_originals_place(labelled, videos, tmp_path):
    toy.write_video(tmp_path / "later" / "new.mp4", toy.frames(20))
    shutil.copy(videos / "take-0.mp4", tmp_path / "later")
    assert "Added 1 episode" in succeeds("import", labelled, tmp_path / "later")
    assert names(labelled) == {"new", *(f"take-{one}" for one in range(6))}
    succeeds("import", before := tmp_path / "before", labelled)
    kept = shutil.copytree(videos, tmp_path / "kept", ignore=lambda *_: ["take-5.mp4"])
    said = succeeds("import", labelled, kept)
    assert f"the place of {videos}. Gone, though any labels are kept: 1 ep" in said
    assert f"To undo that, run: rlhp import {labelled} {videos}" in said
    succeeds("import", labelled, before)
    assert names(labelled) == {"new", *(f"take-{one}" for one in range(5))}


def test_an_exports_table_names_the_episodes_of_two_folders_or_points_to_the_export(labelled, videos, tmp_path):
    toy.write_video(tmp_path / "later" / "take-0.mp4", toy.frames(20))
    succeeds("import", labelled, tmp_path / "later")
    succeeds("export", labelled, out := tmp_path / "out")
    assert f"which has its clips: {out}" in refusal(inline("import", tmp_path / "b", videos, out / "labels.csv"))
    succeeds("import", tmp_path / "b", tmp_path / "later", videos)
    assert "15 labels" in succeeds("import", tmp_path / "b", out / "labels.csv")
    succeeds("import", tmp_path / "c", out)
    assert f"rlhp import {tmp_path / 'c'} FOLDER" in reported("status", tmp_path / "c")["message"]


def test_a_video_that_is_away_is_not_ranked_until_it_is_back(labelled, videos, tmp_path):
    (videos / "take-0.mp4").rename(tmp_path / "away.mp4")
    said = succeeds("score", labelled)
    assert "5 episodes, worst first, from 10 labels" in said
    assert "no video that can be read: 1." in said and "with these settings: 5." in said
    (tmp_path / "away.mp4").rename(videos / "take-0.mp4")
    assert "6 episodes, worst first, from 15 labels" in succeeds("score", labelled)


def test_labels_on_a_deleted_video_count_only_with_the_settings_that_read_it(labelled, videos):
    succeeds("score", labelled)
    for one in range(4):
        (videos / f"take-{one}.mp4").unlink()
    succeeds("import", labelled, videos)
    assert reported("score", labelled)["labels"] == 15
    assert "with these settings: 14." in succeeds("score", labelled, "--set", "dataset.frames=3")
    (videos / "take-4.mp4").unlink()
    assert "No label is on two episodes" in refusal(inline("score", labelled, "--set", "dataset.frames=2"))


def test_commands_for_an_agent_point_to_score_and_change_nothing(labelled):
    before = rlhp.open_run(labelled).config
    for command in (["evaluate"], ["train", "--labeler", "none"]):
        assert "rlhp score" in refusal(inline(command[0], labelled, *command[1:]))
    assert f"rlhp label {labelled}" in refusal(inline("train", labelled, "--labeler", "synthetic"))
    assert rlhp.open_run(labelled).config == before


@pytest.mark.slow
def test_the_page_says_that_the_folder_has_moved_and_goes_on_once_it_is_found(run, videos, tmp_path, open_tab):
    succeeds("import", run, videos)
    moved = videos.rename(tmp_path / "moved")
    with serving(run, "--labels", 40) as server:
        tab = open_tab(server.link)
        tab.sees("is not there any more")
        succeeds("import", run, moved)
        tab.pair()
        away = moved.rename(tmp_path / "unplugged")
        until(lambda: "is not there any more" in reported("status", run)["message"])
        away.rename(moved)
        until(lambda: "after each answer" in reported("status", run)["message"])
        for one in range(2, 6):
            (moved / f"take-{one}.mp4").unlink()
        succeeds("import", run, moved)
        until(lambda: sql(run, "SELECT count(*) FROM queries WHERE wanted") == [(1,)])


def test_a_second_folder_that_is_gone_is_named_and_the_run_goes_on_with_the_first(run, videos, tmp_path):
    later = toy.write_video(tmp_path / "later" / "new.mp4", toy.frames(20)).parent
    succeeds("import", run, videos, later)
    later.rename(tmp_path / "away")
    assert len(watched(run, 3)) == 3 and f"{later} is missing" in succeeds("score", run) and "new" not in names(run)
    (tmp_path / "away").rename(later)
    assert "new" in names(run)


def test_once_every_pair_has_been_asked_new_videos_make_more(run, videos, tmp_path):
    few = shutil.copytree(videos, tmp_path / "few", ignore=lambda _, names: sorted(names)[2:])
    succeeds("import", run, few)
    assert len(watched(run, 9)) == 1 and "every pair has been asked" in reported("status", run)["message"]
    shutil.copy(videos / "take-5.mp4", few)
    succeeds("import", run, few)
    assert f"To go on, run: rlhp label {run}" in reported("status", run)["message"] and len(watched(run, 9)) == 2


def test_where_no_video_can_be_cut_it_says_so(run, videos):
    succeeds("import", run, videos)
    for video in videos.iterdir():
        video.write_bytes(b"")
    with pytest.raises(rlhp.RlhpError, match="No two videos can be shown"):
        watched(run, 3)
    assert reported("status", run)["state"] == "failed"


def test_a_ranking_that_an_import_overtakes_is_not_taken_for_current(labelled, videos):
    def importing_meanwhile(items, *_):
        toy.write_video(videos / "new.mp4", toy.frames(20))
        succeeds("import", labelled, videos)
        return items

    assert len(scoring.score(labelled, {}, track=importing_meanwhile)[1]) == 6 and "new" in names(labelled)
