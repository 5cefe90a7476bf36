"""`rlhp import` of LeRobot data sets, folders of videos and image episodes, and the clips that are cut from them."""

import hashlib
import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toy_datasets as toy
from helpers import dump, inline, refusal, reported, save_episodes, sql, succeeds, watched
from PIL import Image


@pytest.fixture(scope="module")
def _v3(tmp_path_factory):
    return toy.lerobot_v3(tmp_path_factory.mktemp("v3") / "robot")


@pytest.fixture
def v3(_v3, tmp_path):
    return shutil.copytree(_v3, tmp_path / "robot")


@pytest.fixture(scope="module")
def _videos(tmp_path_factory):
    return toy.video_folder(tmp_path_factory.mktemp("videos") / "takes")


@pytest.fixture
def videos(_videos, tmp_path):
    return shutil.copytree(_videos, tmp_path / "takes")


def fingerprint(folder):
    return {path: hashlib.md5(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


@pytest.mark.parametrize("seconds", [0, 0.7])
def test_a_clip_of_a_v3_set_shows_exactly_its_rows_in_every_camera(run, v3, seconds):
    before = fingerprint(v3)
    assert "12 episodes of 186 frames in all, 12 with video" in succeeds("import", run, v3)
    for pair in watched(run, 5, dataset={"clip_seconds": seconds}):
        tasks = set()
        for clip, frames in pair:
            front, wrist = (
                [toy.spelled(half) for half in side]
                for side in zip(*(np.vsplit(one, 2) for one in frames), strict=True)
            )
            episode, start, _ = front[0]
            steps = range(start, start + (7 if seconds else toy.length(episode)))
            assert (front, wrist) == tuple([(episode, step, camera) for step in steps] for camera in (0, 1))
            np.testing.assert_allclose(
                clip.actions, toy.rows_of(episode)["action"].to_pylist()[start : steps.stop], 1e-6
            )
            tasks |= {clip.excerpt.task, f"Task {episode % 2}"}
        assert len(tasks) == 1
    assert fingerprint(v3) == before


@pytest.mark.slow
def test_other_cameras_mean_other_videos(run, v3):
    succeeds("import", run, v3)
    watched(run, 2)
    seen = watched(run, 8, dataset={"cameras": [toy.CAMERAS[1]]})
    assert {toy.spelled(frame)[2] for pair in seen for _, frames in pair for frame in frames} == {1}
    assert "can have: observation.images.front, " in refusal(inline("score", run, "--set", "dataset.cameras=['top']"))


def test_each_kind_of_video_file_is_an_episode_named_by_its_stem(run, tmp_path):
    names = ["a b.MP4", "-2.webm", "sub/é'%d.mov", "007.gif"]
    for episode, name in enumerate(names):
        toy.write_video(tmp_path / "mixed" / name, toy.frames(episode))
    (tmp_path / "mixed" / "._a b.MP4").write_bytes(b"a Mac's note")
    assert inline("import", run, tmp_path / "mixed").stderr == ""
    for clip, frames in (one for pair in watched(run, 100) for one in pair):
        episode = toy.spelled(frames[0])[0]
        assert list(map(toy.spelled, frames)) == [(episode, step, 0) for step in range(len(clip))]
    assert (reported("status", run)["labels"], reported("status", run)["state"]) == (6, "finished")
    steps = {one["episode"]: one["steps"] for one in reported("score", run)["episodes"]}
    assert steps == {"a b": 12, "-2": 17, "é'%d": 13, "007": 18}
    (tmp_path / "t.csv").write_text("left_episode,right_episode,choice\n7,a b.MP4,left\n'-2,e\u0301'%d,tie\n")
    assert "2 labels" in succeeds("import", run, tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("left_episode,right_episode,choice\nb,007,left\n")
    assert "the episodes are named" in refusal(inline("import", run, tmp_path / "t.csv"))


@pytest.mark.parametrize("how", ["together", "later", "inside"])
def test_videos_beside_an_episode_file_show_its_episodes(run, videos, tmp_path, how):
    lengths = [toy.length(episode) - episode % 2 for episode in range(9)]  # some videos have the last observation too
    file = save_episodes((videos if how == "inside" else tmp_path) / "episodes.npz", lengths)
    for given in {"together": [(videos, file)], "later": [(file,), (videos,)], "inside": [(videos,)]}[how]:
        said = inline("import", run, *given).stderr
    assert said == "Warning: 1 video missing, of these episodes: 8.\n"
    actions = np.split(np.load(file)["acts"], np.cumsum(lengths)[:-1])
    for clip, frames in (one for pair in watched(run, 2) for one in pair):
        episode = toy.spelled(frames[0])[0]
        assert (len(frames), clip.actions.tolist()) == (toy.length(episode), actions[episode].tolist())
    succeeds("import", run, toy.label_table(tmp_path / "t.csv", [(0, 1)], "take-{}".format))
    assert sorted(one["episode"] for one in reported("score", run)["episodes"]) == list(range(9))


@pytest.mark.parametrize("layout", [lambda frames: frames, lambda frames: frames.transpose(0, 3, 1, 2)])
def test_observations_that_are_images_are_their_own_video(run, tmp_path, layout):
    pictures = np.concatenate([layout(toy.frames(episode, count=10)) for episode in range(5)])
    succeeds("import", run, save_episodes(tmp_path / "a.npz", [9] * 5, obs=pictures))
    for clip, frames in (one for pair in watched(run, 2, dataset={"clip_seconds": 0.1}) for one in pair):
        assert [toy.spelled(one)[1] for one in frames] == list(range(clip.excerpt.start, clip.excerpt.start + 4))
    assert sql(run, "SELECT count(*) FROM features") == [(5,)]


def test_pictures_in_a_lerobot_sets_rows_are_its_video(run, tmp_path):
    def png(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    root = toy.lerobot_v3(tmp_path / "robot", 4, cameras=())
    pictures = pa.array([png(frame) for episode in range(4) for frame in toy.frames(episode)])
    pq.write_table(
        pq.read_table(file := root / "data/chunk-000/file-000.parquet").append_column("image", pictures), file
    )
    toy.edit_info(root, video_path=None, features={"action": {"dtype": "float32"}, "image": {"dtype": "image"}})
    assert "4 with video" in succeeds("import", run, root)
    for clip, frames in (one for pair in watched(run, 2) for one in pair):
        assert [toy.spelled(one)[1] for one in frames] == list(range(len(clip)))


def test_missing_damaged_and_ill_fitting_videos_are_named_and_the_rest_goes_on(run, tmp_path):
    root = toy.lerobot_v3(tmp_path / "robot", 7, a_file=1, cameras=["cam"])
    video = str(root / "videos/cam/chunk-000/file-00{}.mp4").format
    (root / video(1)).unlink()
    truncate(root / video(2))
    toy.write_video(root / video(3), toy.frames(3, count=5))
    (root / "data/chunk-000/file-006.parquet").unlink()
    result = inline("import", run, root)
    assert "6 episodes of 93 frames in all, 3 with video" in result.stdout
    for said in ("missing, of these episodes: 1.", "file-002.mp4, as it is damaged", "(5 frames, 18 rows)", "out: 6."):
        assert said in result.stderr
    assert {toy.spelled(frames[0])[0] for pair in watched(run, 9) for _, frames in pair} == {0, 4}
    assert len(reported("score", run)["episodes"]) == 6


def without_actions(root):
    pq.write_table(pq.read_table(file := root / "data/chunk-000/file-001.parquet").drop_columns("action"), file)


LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
SPOILED = {
    "lacks the column action": without_actions,
    "file-001.parquet is damaged": lambda root: (root / "data/chunk-000/file-001.parquet").write_text("a,b"),
    "run: git lfs pull": lambda root: (root / "data/chunk-000/file-001.parquet").write_text(LFS_POINTER),
    "Lance format, which rlhp does not support": lambda root: toy.edit_info(root, storage_format="lance"),
    "outside the data set's folder": lambda root: toy.edit_info(root, data_path="data/../../{file_index}.parquet"),
    "video_path leads to /etc/": lambda root: toy.edit_info(root, video_path="/etc/{video_key}"),
    "may only have the fields": lambda root: toy.edit_info(root, data_path="{file_index.__class__}"),
    "'v4.0', and rlhp reads v2.0, v2.1, v3.0": lambda root: toy.edit_info(root, codebase_version="v4.0"),
    "fps is wrong": lambda root: toy.edit_info(root, fps=0),
    "info.json is damaged": lambda root: truncate(root / "meta/info.json"),
}


@pytest.mark.parametrize("said", SPOILED)
def test_a_spoiled_data_set_is_refused_and_leaves_the_run_as_it_was(run, v3, tmp_path, said):
    succeeds("import", run, v3)
    before = dump(run)
    SPOILED[said](v3)
    assert said in refusal(inline("import", run, v3)) and dump(run) == before
    assert said in refusal(inline("import", tmp_path / "new", v3)) and not (tmp_path / "new").exists()


@pytest.mark.parametrize("suffix", toy.CODECS)
def test_a_truncated_video_is_named_and_takes_nothing_from_the_run(run, videos, tmp_path, suffix):
    bad = toy.write_video(videos / f"bad{suffix}", toy.frames(9))
    succeeds("import", run, videos)
    listed = sql(run, "SELECT content -> 'episodes' FROM datasets")
    truncate(bad)
    assert f"bad{suffix}, as it is damaged or cut short" in inline("import", run, videos).stderr
    assert sql(run, "SELECT content -> 'episodes' FROM datasets") == listed
    before = dump(run)
    (tmp_path / "alone").mkdir()
    shutil.copy(bad, tmp_path / "alone")
    assert f"bad{suffix}, as it is damaged or cut short" in refusal(inline("import", run, tmp_path / "alone"))
    assert dump(run) == before


def test_a_playlist_under_a_videos_name_opens_nothing_else(run, videos):
    (videos / "list.mp4").write_text("ffconcat version 1.0\nfile take-0.mp4\n")
    result = inline("import", run, videos)
    assert "Added 8 episodes" in result.stdout and "list.mp4, as it is damaged" in result.stderr


def test_labels_outlive_a_data_set_and_find_it_again_moved_and_renumbered(run, v3, tmp_path):
    table = toy.label_table(tmp_path / "t.csv", [(one, one + 2) for one in range(10)])
    succeeds("import", run, v3, table)
    assert "Added 0 episodes and 0 labels" in succeeds("import", run, v3, table)
    scored = reported("score", run)
    moved = v3.rename(tmp_path / "elsewhere")
    assert reported("score", run) == scored and reported("fit", run)["labels"] == 10
    assert "has no rewards for each step" in inline("export", run, tmp_path / "out").stderr
    assert f"rlhp import {run} FOLDER" in refusal(inline("score", run, "--set", "seed=1"))
    for file in moved.rglob("*.parquet"):
        rows = pq.read_table(file)
        numbers = pa.array(rows["episode_index"].to_numpy() + 100)
        pq.write_table(rows.drop_columns("episode_index").append_column("episode_index", numbers), file)
    assert f"It takes the place of {v3}." in succeeds("import", run, moved)
    succeeds("import", tmp_path / "second", tmp_path / "out", moved)
    for again in (reported("score", one, "--set", "seed=0") for one in (run, tmp_path / "second")):
        assert again["episodes"] == [one | {"episode": one["episode"] + 100} for one in scored["episodes"]]


def test_a_data_set_that_was_edited_in_place_is_noticed(run, v3, tmp_path):
    succeeds("import", run, v3, toy.label_table(tmp_path / "t.csv", [(0, 2), (11, 1)]))
    rows = pa.concat_tables([toy.rows_of(10), toy.rows_of(11).slice(1)])
    pq.write_table(rows, v3 / "data/chunk-000/file-002.parquet")
    assert "has changed since it was imported, in episode 11" in refusal(inline("score", run))
    assert "Gone, though any labels are kept: 1 episode." in succeeds("import", run, v3)
    assert reported("score", run)["labels"] == 2


def test_a_second_folder_joins_the_first_and_another_kind_is_refused(run, videos, v3, tmp_path):
    toy.write_video(tmp_path / "later" / "take-0.mp4", toy.frames(20))
    succeeds("import", run, videos, toy.label_table(tmp_path / "t.csv", [(0, 1)], "take-{}".format))
    assert "Added 1 episode" in succeeds("import", run, tmp_path / "later")
    assert {f"{videos.name}/take-0", "later/take-0"} < {one["episode"] for one in reported("score", run)["episodes"]}
    assert "Import it into a new run" in refusal(inline("import", run, v3))
    assert "Give the folder" in refusal(inline("import", run, videos / "take-0.mp4"))
    assert "trains an agent in" in refusal(inline("import", tmp_path / "b", videos, "--set", "env=CartPole-v1"))
