"""`rlhp import` and `rlhp fit`."""

import csv
import json
import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import (
    QUICK_FLAGS,
    dump,
    environ,
    inline,
    live_labels,
    refusal,
    reported,
    save_episodes,
    sql,
    stored_clip,
    succeeds,
)

import rlhp
from rlhp.storage import labels
from rlhp.storage.folder import RunFolder

HEADER = "left_episode,left_start,right_episode,right_start,steps,choice,labeler\n"
CLEAN = HEADER + "0,0,1,15,5,left,Zoë\n2,3,0,10,10,tie,Zoë\n1,1,2,2,4,right,Bo\n"
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "case and spaces": (HEADER.upper() + CLEAN[len(HEADER) :].replace("left", "Left")).replace(",", " , ").encode(),
    "title and empty rows": ("Labels, second batch\n\n" + CLEAN.replace("\n2", "\n,,,,,,\n\n2")).encode(),
    "decimals": CLEAN.replace(",15,", ",15.0,").encode(),
    "p_left": CLEAN.replace("choice", "p_left")
    .replace(",left,", ",1,")
    .replace("tie", ".5")
    .replace(",right,", ",0,")
    .encode(),
    "JSON Lines": "\n".join(map(json.dumps, csv.DictReader(CLEAN.splitlines()))).encode(),
}


@pytest.fixture
def episodes(tmp_path):
    return save_episodes(tmp_path / "episodes.npz")


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "labels.csv").write_text(CLEAN)
    return path


def content(run):
    pairs = "SELECT a.digest, b.digest, labeler, p_left FROM preferences, clips a, clips b"
    return sql(run, f"{pairs} WHERE a.id = left_clip AND b.id = right_clip ORDER BY label_id")


def test_a_table_cuts_the_clips_that_it_names_and_importing_twice_adds_nothing(run, episodes, table):
    assert "3 episodes and 3 labels" in succeeds("import", run, episodes, table)
    first, arrays = rlhp.open_run(run).preferences()[0], np.load(episodes)
    assert (first["labeler"], first["p_left"]) == ("Zoë", 1)
    right = stored_clip(run, first["right_clip"])
    np.testing.assert_array_equal(right.observations, arrays["obs"][21 + 15 : 21 + 21])
    np.testing.assert_array_equal(right.actions, arrays["acts"][20 + 15 : 20 + 20])
    before = dump(run)
    assert "0 episodes and 0 labels" in succeeds("import", run, table, episodes)
    assert "Already there: 3" in succeeds("import", run, table) and dump(run) == before


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, episodes, table, name):
    (tmp_path / "saved").write_bytes(VARIANTS[name])
    succeeds("import", tmp_path / "a", episodes, table)
    succeeds("import", tmp_path / "b", episodes, tmp_path / "saved")
    assert content(tmp_path / "a") == content(tmp_path / "b")


@pytest.mark.parametrize(("side", "p_left"), [("left", [1, 0]), ("right", [0, 1])])
def test_choices_as_0_and_1_need_a_flag(run, episodes, table, side, p_left):
    table.write_text(HEADER + "0,0,1,0,5,1,\n0,1,1,0,5,0,\n")
    assert "--one-means" in refusal(inline("import", run, episodes, table)) and not run.exists()
    succeeds("import", run, episodes, table, "--one-means", side)
    assert [row["p_left"] for row in rlhp.open_run(run).preferences()] == p_left


def test_a_date_that_may_be_day_or_month_first_is_not_guessed(run, episodes, table):
    table.write_text(HEADER.replace("labeler", "created_at") + "0,0,1,0,5,left,2020-01-01\n0,1,1,0,5,tie,03/04/2020\n")
    assert "line 3: created_at is '03/04/2020'" in inline("import", run, episodes, table).stderr
    assert not run.exists()


def test_a_label_retracted_here_does_not_come_back(run, episodes, table):
    succeeds("import", run, episodes, table)
    with RunFolder.open(run).connect() as db:
        labels.retract(db, 1)
    succeeds("import", run, table)
    assert len(live_labels(run)) == 2


def objects(path):
    save_episodes(path, obs=np.array([{}] * 78))


def truncated(path):
    path.write_bytes(save_episodes(path).read_bytes()[:-200])


def oversized(path):
    """It only claims to be: nothing of that size is made, or may be unpacked."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("obs.npy", b"0")
        archive.filelist[0].file_size = 5 * 10**9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (objects, "array of Python objects"),
        (truncated, "damaged or cut short"),
        (oversized, "the limit is 4,000 MB"),
        (lambda path: save_episodes(path, features=5), "Box(2,), but"),
        (lambda path: save_episodes(path, obs=np.full((78, 2), np.nan)), "episode 0 has NaN"),
        (lambda path: path.write_text(HEADER + "0,1,1,1,5,left,\n0,18,1,0,5,left,\n"), "line 3: the left clip runs"),
        (lambda path: path.write_text(HEADER + "\n7,1,1,1,5,left,\n"), "line 3: left_episode is 7"),
        (lambda path: path.write_text(HEADER + "0,1,1,1,5,best,\n"), "line 2: choice is 'best'"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: None, "does not exist"),
    ],
)
def test_a_bad_file_is_refused_and_the_good_one_beside_it_is_not_imported(
    run, tmp_path, episodes, table, make, message
):
    succeeds("import", run, episodes)
    before = dump(run)
    make(tmp_path / "bad")
    assert message in refusal(inline("import", run, episodes, table, tmp_path / "bad"))
    assert dump(run) == before


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_within_less_memory(run, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "small.npz", "w", zipfile.ZIP_DEFLATED) as small,
        small.open("obs.npy", "w") as file,
    ):
        np.lib.format.write_array(file, np.broadcast_to(np.uint8(0), 6 * 10**8))
    result = subprocess.run(
        [sys.executable, "-m", "rlhp", "import", run, tmp_path / "small.npz"],
        capture_output=True,
        text=True,
        env=environ(OPENBLAS_NUM_THREADS="1"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (5 * 10**8,) * 2),
    )
    assert "unpacks to 600 MB, over the limit of 800 times its size" in refusal(result)


def test_old_labels_train_a_new_agent_and_labeling_goes_on(trained, tmp_path):
    assert "rlhp import NEW_RUN" in refusal(inline("train", trained, "--seed", 1))
    succeeds("import", new := tmp_path / "new", trained)
    flags = "--seed", 1, "--set", "ppo.net_arch=[16]", "--steps", 2048, *QUICK_FLAGS
    succeeds("train", new, "--labeler", "none", *flags)
    assert rlhp.evaluate(new)["mean_return"] > 30
    succeeds("train", new, "--labeler", "synthetic", "--labels", 15)
    assert content(new)[:12] == content(trained) and len(content(new)) == 15


def test_a_fit_is_the_runs_reward_until_the_next_round(trained):
    def curvature():
        levels = np.float32([[0.2], [0.5], [0.8]])
        return np.diff(rlhp.load_reward(trained).predict(levels, [1] * 3, levels), 2)[0]

    assert reported("fit", trained, "--set", "reward.hidden=0")["labels"] == 12
    assert curvature() == pytest.approx(0, abs=1e-5)
    succeeds("train", trained, "--steps", 2304)
    assert abs(curvature()) > 1e-3


@pytest.mark.slow
def test_the_door_labels_are_predicted_well(run, real_data):
    succeeds("import", run, real_data / "door" / "episodes.npz", real_data / "door" / "labels.csv")
    assert dict(sql(run, "SELECT choice, count(*) FROM labels GROUP BY 1")) == {"left": 452, "right": 465, "tie": 83}
    found = reported("fit", run)
    assert found["labels"] == 1000 and found["accuracy_interval"][1] >= 0.95
    assert found["accuracy_interval"][0] > 0.909  # how often the task's own reward agrees with these people
