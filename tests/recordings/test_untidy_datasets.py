"""Data sets as tools really leave them: what is sound comes in with its own frames, and the rest is named."""

import csv
import json
import shutil
import subprocess

import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toy_datasets as toy
from helpers import inline, refusal, reported, save_episodes, sql, succeeds, watched

from rlhp.recordings.recorded import Recorded
from rlhp.storage import catalog
from rlhp.storage.folder import RunFolder
from rlhp.storage.upgrades.episode_keys import _former_key

LISTING = "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def _v3(tmp_path_factory):
    return toy.lerobot_v3(tmp_path_factory.mktemp("v3") / "robot", 6, 3, ["cam"], lambda _: "Shine")


@pytest.fixture
def v3(_v3, tmp_path):
    return shutil.copytree(_v3, tmp_path / "robot")


def shown(run):
    """By each episode's name, the episode and the frame that its video begins with, or None if it has no video."""
    with (folder := RunFolder.open(run)).connect() as db:
        recorded = Recorded(folder, db)
        return {
            entry.name: next(
                (
                    toy.spelled(recorded.sample(db, entry, one, most=99, side=48).frames[0])[:2]
                    for one in entry.episode.videos
                ),
                None,
            )
            for entry in recorded.entries.values()
        }


def imported(run, *paths):
    result = inline("import", run, *paths)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_rows_are_found_by_their_episode_wherever_the_listing_says(run, v3):
    toy.edit_table(v3 / LISTING, lambda rows: [rows[at].update({"data/file_index": to}) for at, to in ((3, 0), (1, 7))])
    assert imported(run, v3) == "" and shown(run) == {one: (one, 0) for one in range(6)}


def test_an_interrupted_recording_gives_its_whole_episodes(run, v3):
    listing = pq.read_table(v3 / LISTING)
    for number in (0, 1):
        pq.write_table(listing.slice(3 * number, 3), v3 / f"meta/episodes/chunk-000/file-00{number}.parquet")
    for file in v3.glob("**/file-001.parquet"):
        file.write_bytes(file.read_bytes()[:-20])
    said = imported(run, v3)
    assert "2 files cut short" in said and said.count("file-001.parquet") == 2 and set(shown(run)) == {0, 1, 2}


@pytest.mark.parametrize(("claimed", "wrong"), [(1, "0 to 2"), (0, "3 to 5")])
def test_episodes_that_claim_the_frames_of_others_go_without_video(run, v3, claimed, wrong):
    toy.edit_table(v3 / LISTING, lambda rows: [row.update({"videos/cam/file_index": claimed}) for row in rows])
    assert f"also listed for another episode, and left out: {wrong}." in imported(run, v3)
    assert shown(run) == {one: (one, 0) if one // 3 == claimed else None for one in range(6)}


def test_where_nothing_says_whose_frames_they_are_nobody_gets_them(run, v3):
    toy.edit_table(v3 / LISTING, lambda rows: rows[1].update({"videos/cam/from_timestamp": 0.0}))
    imported(run, v3)
    assert [name for name, first in shown(run).items() if first is None] == [0, 1]


def test_templates_may_say_chunk_index_and_rows_may_begin_late_in_their_video(run, tmp_path):
    root = toy.lerobot_v2(tmp_path / "robot", chunk="chunk_index")
    pq.write_table(toy.rows_of(1).slice(5), root / "data/chunk-000/episode_000001.parquet")
    pq.write_table(toy.rows_of(2).take([0, 1, 2, 9, 10]), root / "data/chunk-000/episode_000002.parquet")
    assert "cut by their timestamps: episode 1" in imported(run, root)
    assert shown(run) == {0: (0, 0), 1: (1, 5), 2: None, 3: (3, 0)}


def test_depths_and_other_columns_are_named_and_are_neither_states_nor_a_camera(run, v3):
    features = json.loads((v3 / "meta/info.json").read_text())["features"]
    depths = {"observation.depth": {"dtype": "uint16", "shape": [48, 64]}, "next.done": {"dtype": "bool", "shape": [1]}}
    toy.edit_info(
        v3, features=features | depths | {"far": {"dtype": "video", "video_info": {"video.is_depth_map": True}}}
    )
    said = imported(run, v3)
    assert "2 columns of depths or points, and not read: observation.depth, far." in said and "next.done" in said
    assert sql(run, "SELECT content -> '$.columns.observations' FROM datasets") == [('["observation.state"]',)]


def test_an_episodes_task_is_that_of_most_of_its_rows(run, v3):
    tasks = pa.table({"task_index": [0, 1], "__index_level_0__": ["Reach", "Lift"]})
    pq.write_table(tasks, v3 / "meta/tasks.parquet")
    for file in v3.glob("data/*/*.parquet"):
        toy.edit_table(
            file,
            lambda rows: [row.update(task_index=row["episode_index"] % 2 * (row["timestamp"] > 0.25)) for row in rows],
        )
    succeeds("import", run, v3, toy.label_table(v3.parent / "t.csv", [(0, 2)]))
    assert {(one["episode"] % 2, one["task"]) for one in reported("score", run)["episodes"]} == {
        (0, "Reach"),
        (1, "Lift"),
    }


@pytest.mark.parametrize("together", [False, True])
def test_a_lerobot_set_takes_the_videos_that_were_kept_apart(run, tmp_path, together):
    robot = toy.lerobot_v3(tmp_path / "robot", 4, cameras=(), task=lambda _: "Shine")
    videos = toy.video_folder(tmp_path / "clips", 4)
    for given in [(robot, videos)] if together else [(robot,), (videos,), (robot,)]:
        succeeds("import", run, *given)
    for clip, frames in (one for pair in watched(run, 2) for one in pair):
        np.testing.assert_allclose(clip.actions, toy.rows_of(toy.spelled(frames[0])[0])["action"].to_pylist(), 1e-6)
    assert len(reported("score", run)["episodes"]) == 4


@pytest.mark.parametrize(
    ("names", "equal", "expected"),
    [
        ({"v0": None, "v1": 0, "v2": 1, "v3": 2}, True, [0, 1, 2, None]),  # a seeding reset, and the last is lost
        ({"v1": 0, "v2": 1, "v3": 2, "v4": 3}, True, [0, 1, 2, 3]),
        ({"v1": 1, "v2": 2, "v3": 3}, True, [None, 1, 2, 3]),
        ({"v1": 0, "v2": 1, "v3": 2}, False, [0, 1, 2, None]),
        ({"a": 0, "b": 1, "c": 2, "d": 3}, False, [0, 1, 2, 3]),
        ({"a": 0, "b": 1, "c": 2, "d": 3}, True, None),
        ({"a": 1, "b": 0, "c": 2, "d": 3}, False, None),
    ],
)
def test_videos_are_matched_to_an_episode_file_on_evidence_or_refused(run, tmp_path, names, equal, expected):
    lengths = [12 if equal else 10 + 3 * one for one in range(4)]
    for name, episode in names.items():
        toy.write_video(
            tmp_path / "v" / f"{name}.mp4", toy.frames(episode or 0, count=1 if episode is None else lengths[episode])
        )
    result = inline("import", run, save_episodes(tmp_path / "a.npz", lengths), tmp_path / "v")
    if expected is None:
        assert "End each name with its episode's number" in refusal(result)
    else:
        assert [first and first[0] for first in shown(run).values()] == expected


def test_copies_count_once_and_all_that_is_passed_over_is_named(run, tmp_path):
    videos = toy.video_folder(tmp_path / "logs" / "videos", 2).parent
    shutil.copytree(videos / "videos", videos / "wandb" / "media")
    shutil.copytree(videos / "videos", videos / ".trash")
    (videos / "linked").symlink_to(videos / "videos")
    (videos / "old.wmv").touch()
    said = imported(run, videos)
    assert all(name in said for name in ("wandb/media/take-1.mp4 (as videos/take-1.mp4)", ".trash, linked", "old.wmv"))
    assert shown(run) == {"take-0": (0, 0), "take-1": (1, 0)}


@pytest.mark.parametrize("path", ["eval/take-{}.mp4", "./eval/take-{}.mp4", "C:\\data\\all\\eval\\take-{}.mp4"])
def test_a_table_may_name_videos_by_their_paths(run, tmp_path, path):
    videos = toy.video_folder(tmp_path / "all" / "eval", 2).parent
    assert "1 label" in succeeds("import", run, videos, toy.label_table(tmp_path / "t.csv", [(0, 1)], path.format))
    assert "episodes are named" in refusal(
        inline("import", run, toy.label_table(tmp_path / "t.csv", [(0, 1)], "x/take-{}.mp4".format))
    )


@pytest.fixture
def alike(tmp_path):
    """Uncompressed videos that differ only in their middles."""
    (folder := tmp_path / "raw").mkdir()
    for episode in range(4):
        pictures = np.zeros((30, 48, 64, 3), np.uint8)
        pictures[10:20] = toy.frames(episode, count=10)
        source = "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "64x48", "-i", "-", "-pix_fmt", "bgr24"
        command = imageio_ffmpeg.get_ffmpeg_exe(), *source, "-c:v", "rawvideo", folder / f"take-{episode}.avi"
        subprocess.run(command, input=pictures.tobytes(), check=True)
    return folder


@pytest.mark.parametrize("format_2", [False, True])
def test_labels_stay_with_their_videos_when_one_that_looks_alike_is_deleted(
    run, alike, tmp_path, monkeypatch, format_2
):
    def as_format_2(found, *_):
        keys = catalog.distinct(_former_key(found, one) for one in found.episodes)
        episodes = (
            catalog.RecordedEpisode(next(keys), one.name, one.steps, videos=one.videos) for one in found.episodes
        )
        return catalog.Dataset(found.kind, found.root, tuple(episodes))

    def exported():
        succeeds("export", run, tmp_path / "out")
        with (tmp_path / "out" / "labels.csv").open() as file:
            return [(row["left_episode"], row["right_episode"]) for row in csv.DictReader(file)]

    table = toy.label_table(tmp_path / "t.csv", [(1, 2), (2, 3)], "take-{}".format)
    with monkeypatch.context() as patch:
        if format_2:
            patch.setattr("rlhp.commands.importing.with_known_keys", as_format_2)
        succeeds("import", run, alike, table, toy.label_table(tmp_path / "u.csv", [(0, 1)], "take-{}".format))
    before = exported()
    (alike / "take-0.avi").unlink()
    assert "Added 0 episodes and 0 labels" in succeeds("import", run, alike, table) and exported() == before
    (alike / "take-3.avi").rename(alike / "take-0.avi")
    succeeds("import", run, alike)
    assert exported()[1] == ("take-2", "take-0")


def test_episodes_with_the_same_rows_are_told_apart_by_their_video(run, tmp_path):
    root = toy.lerobot_v2(tmp_path / "robot")
    for one in range(4):
        rows = toy.rows_of(0).drop_columns("episode_index").append_column("episode_index", [[one] * toy.length(0)])
        pq.write_table(rows, root / f"data/chunk-000/episode_{one:06}.parquet")
        toy.write_video(root / f"videos/chunk-000/episode_{one:06}.mp4", toy.frames(one, count=toy.length(0)))
    succeeds("import", run, root, toy.label_table(tmp_path / "t.csv", [(1, 2)]))
    (root / "data/chunk-000/episode_000000.parquet").unlink()
    succeeds("import", run, root)
    assert {one["episode"]: one["compared"] for one in reported("score", run)["episodes"]} == {1: 1, 2: 1, 3: 0}
