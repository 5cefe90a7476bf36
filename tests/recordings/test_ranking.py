"""Ranking recorded episodes: the reward, `rlhp score`, the export, and the page."""

import csv
import itertools
import os
import shutil
import subprocess
import urllib.error
import urllib.request

import numpy as np
import pyarrow.parquet as pq
import pytest
import toy_datasets as toy
from helpers import (
    Running,
    frames_of,
    inline,
    live_labels,
    refusal,
    reported,
    save_episodes,
    serving,
    sql,
    succeeds,
    until,
)
from playwright.sync_api import expect
from scipy.stats import spearmanr

import rlhp
from rlhp.config.merging import nested
from rlhp.config.schema import keys
from rlhp.recordings.figures import rank_correlation


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return toy.lerobot_v3(
        tmp_path_factory.mktemp("v3") / "robot", 30, 15, toy.CAMERAS[:1], lambda _: "Shine <b>now</b>"
    )


@pytest.fixture(scope="module")
def _labelled(robot, tmp_path_factory):
    succeeds("import", run := tmp_path_factory.mktemp("labelled") / "run", robot)
    succeeds("train", run, "--labeler", "synthetic", "--labels", 30)
    return run


@pytest.fixture
def labelled(_labelled, run):
    return shutil.copytree(_labelled, run)


def agreement(run, *flags, truth=toy.quality):
    episodes = reported("score", run, *flags)["episodes"]
    assert [one["score"] for one in episodes] == sorted(one["score"] for one in episodes)
    return spearmanr([one["score"] for one in episodes], [truth(one["episode"]) for one in episodes])[0]


@pytest.mark.parametrize("inputs", ["states", "video", "both"])
def test_a_few_labels_rank_the_episodes_from_either_input(labelled, inputs):
    assert agreement(labelled, "--set", f"dataset.inputs={inputs}") > 0.85
    assert rlhp.open_run(labelled).config.dataset.inputs == inputs


def test_the_data_sets_own_reward_is_no_input(run, tmp_path):
    root = toy.lerobot_v3(tmp_path / "robot", 40, 40, cameras=())
    toy.edit_info(root, features={key: {"dtype": "float32"} for key in ("action", "next.reward", "episode_index")})
    succeeds("import", run, root)
    succeeds("train", run, "--labeler", "synthetic", "--labels", 12)
    assert abs(agreement(run)) < 0.6


def table_of(path, truth, count, episodes=200):
    pairs = np.random.default_rng(1).choice(episodes, (count, 2), replace=False)
    rows = (f"{a},{b},{'left' if truth[a] > truth[b] else 'right'}\n" for a, b in pairs)
    path.write_text("left_episode,right_episode,choice\n" + "".join(rows))
    return path


@pytest.mark.parametrize("judged_by", ["level", "length", "end", "nothing"])
def test_length_counts_only_if_the_labels_say_so(run, tmp_path, judged_by):
    rng = np.random.default_rng(0)
    lengths, levels, ends = rng.integers(20, 200, 200), rng.uniform(5, 6, 200), rng.normal(size=200)
    observations = [
        np.c_[rng.normal(levels[at], 0.3, steps + 1), rng.normal(size=steps + 1)] for at, steps in enumerate(lengths)
    ]
    for one, end in zip(observations, ends, strict=True):
        one[-len(one) // 6 :, 1] += 2 * end
    truth = {"level": levels, "length": -lengths, "end": ends, "nothing": rng.random(200)}[judged_by]
    file = save_episodes(tmp_path / "a.npz", lengths, obs=np.concatenate(observations))
    succeeds("import", run, file, table_of(tmp_path / "t.csv", truth, 80))
    found = reported("score", run)
    assert (found["length_accuracy"] > 0.7) == (judged_by == "length")
    assert (found["accuracy"] > 0.7) == found["settled"] == (judged_by != "nothing")
    assert (agreement(run, truth=truth.__getitem__) > 0.85) == (judged_by != "nothing")


def test_the_rank_correlation_is_spearmans():
    first, second = np.random.default_rng(0).integers(5, size=(2, 40))
    assert rank_correlation(first, second) == pytest.approx(spearmanr(first, second)[0])


def test_score_refits_only_when_something_has_changed_and_features_are_kept(labelled, tmp_path):
    first, features = reported("score", labelled), sql(labelled, "SELECT rowid, * FROM features")
    assert set(first["episodes"][0]) == {"episode", "score", "std", "steps", "task", "compared", "drop"}
    assert len(features) == 30
    assert "30 episodes, worst first, from 30 labels" in succeeds("score", labelled)
    sql(labelled, "DELETE FROM features WHERE rowid = (SELECT max(rowid) FROM features)")  # as if it had been stopped
    assert reported("score", labelled) == first and len(sql(labelled, "SELECT 1 FROM features")) == 29
    succeeds("import", labelled, toy.label_table(tmp_path / "t.csv", itertools.combinations(range(8), 2)))
    second = reported("score", labelled)
    assert second["labels"] > 30 and second["episodes"] != first["episodes"]
    assert sql(labelled, "SELECT rowid, * FROM features") == features


CHANGED = {
    **{"dataset.inputs": "video", "dataset.frames": 2, "seed": 1},
    **{"reward.members": 1, "reward.hidden": 0, "reward.ard": False, "reward.mistake_rate": 0.3},
}
ELSEWHERE = ("dataset.encoder", "dataset.cameras", "dataset.clip_seconds")


def test_each_setting_takes_effect_or_is_refused(labelled):
    assert {key for key, _ in keys() if key.startswith("dataset.")} <= {*CHANGED, *ELSEWHERE}
    before = reported("score", labelled)
    for key, value in CHANGED.items():
        assert before != (before := reported("score", labelled, "--set", f"{key}={value}")), key
    for key, value in {"reward.kind": "mlp", "steps": 5, "ppo.gamma": 0.5, "video.seconds": 3}.items():
        with pytest.raises(rlhp.RlhpError, match=f"{key} has no effect on ranking"):
            rlhp.train(labelled, rlhp.Config(**nested(key, value)))
    assert "at most 2, or 0" in refusal(inline("train", labelled, "--set", "dataset.clip_seconds=9"))
    assert rlhp.open_run(labelled).config.dataset.clip_seconds == 0


def test_a_selector_of_your_own_chooses_and_undo_asks_again(run, robot):
    def dimmest_and_brightest(clips, returns, rng):
        assert returns.shape[1] == len(clips) and clips[0].true_rewards is None
        order = np.argsort([clip.observations[:, 0].mean() for clip in clips])
        return [(order[0], order[-1])]

    asked, answers = [], iter(["left", rlhp.Undo, "right", "skip", rlhp.Quit])

    def labeler(left, right):
        asked.append(abs(left.true_rewards.sum() - right.true_rewards.sum()))
        if not isinstance(answer := next(answers), str):
            raise answer
        return answer

    succeeds("import", run, robot)
    assert rlhp.train(run, gatherer=labeler, selector=dimmest_and_brightest).status()["state"] == "stopped"
    assert asked[0] == asked[2] > 0.9 and live_labels(run) == [(1, "gatherer", "right"), (2, "gatherer", "skip")]


def test_the_export_has_scores_rewards_and_the_command_that_drops_the_worst(run, robot, tmp_path):
    succeeds("import", labelled := run, robot, toy.label_table(tmp_path / "t.csv", toy.many_pairs(30)))
    succeeds("export", labelled, out := tmp_path / "out")
    episodes, tables = reported("score", labelled)["episodes"], {}
    for name in ("scores", "rewards"):
        tables[name] = pq.read_table(out / f"{name}.parquet").to_pylist()
        with (out / f"{name}.csv").open() as file:
            assert list(csv.DictReader(file)) == [{key: str(one[key]) for key in one} for one in tables[name]]
    assert tables["scores"] == episodes and episodes[0]["task"] == "Shine <b>now</b>"
    dropped = [one["episode"] for one in episodes if one["drop"]]
    assert (
        dropped
        and max(map(toy.quality, dropped)) < 0.25
        and (out / "drop.txt").read_text().split() == list(map(str, dropped))
    )
    indices = str(sorted(dropped)).replace(" ", "")
    assert (out / "exclude_episodes.txt").read_text() == f"--dataset.exclude_episodes={indices}\n"
    frames = sorted((row["index"], row["episode"], row["step"]) for row in tables["rewards"])
    assert frames == [(toy.first_index(one) + step, one, step) for one in range(30) for step in range(toy.length(one))]
    for one in episodes:
        steps, rewards = zip(
            *((row["step"], row["reward"]) for row in tables["rewards"] if row["episode"] == one["episode"]),
            strict=True,
        )
        assert steps == tuple(range(one["steps"])) and np.mean(rewards) == pytest.approx(one["score"], abs=1e-5)
    (tool := tmp_path / "lerobot-edit-dataset").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    tool.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    for given, root in (([], str(robot)), (["my data"], "my data")):
        words = subprocess.check_output(["sh", out / "drop-worst.sh", *given], env=path, text=True).splitlines()
        assert dict(zip(words[::2], words[1::2], strict=True)) == {
            **{"--repo_id": "local/robot", "--root": root, "--new_repo_id": "local/robot_kept"},
            **{"--operation.type": "delete_episodes", "--operation.episode_indices": indices},
        }
    assert [path.name for path in out.iterdir() if str(robot.parent).encode() in path.read_bytes()] == ["drop-worst.sh"]
    for at, given in enumerate([(out, robot), (robot, out / "labels.csv"), (labelled,)]):
        succeeds("import", tmp_path / str(at), *given)
        assert reported("score", tmp_path / str(at))["episodes"] == episodes


def test_labels_on_videos_come_back_from_an_export(run, tmp_path):
    videos, name = toy.video_folder(tmp_path / "takes", 6), "take-{}".format
    succeeds("import", run, videos, toy.label_table(tmp_path / "t.csv", itertools.combinations(range(6), 2), name))
    assert agreement(run, truth=lambda one: toy.quality(int(one[-1]))) > 0.9
    assert reported("fit", run).items() <= reported("score", run).items() and "later labels" not in succeeds("fit", run)
    succeeds("export", run, tmp_path / "out")
    second = tmp_path / "second"
    assert "15 labels" in succeeds("import", second, tmp_path / "out")
    assert f"rlhp import {second} FOLDER" in refusal(inline("score", second))
    assert len(sql(second, "SELECT 1 FROM features")) == 6
    succeeds("import", second, videos)
    assert reported("score", second) == reported("score", run)


def test_what_cannot_be_ranked_says_what_to_do(run, tmp_path):
    succeeds("import", run, save_episodes(tmp_path / "a.npz"))
    assert "has no labels" in refusal(inline("score", run))
    assert f"rlhp import {run} FOLDER" in refusal(inline("train", run))
    assert "no video for the reward" in refusal(inline("score", run, "--set", "dataset.inputs=video"))


def test_a_pretrained_encoder_reads_the_frames(labelled, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4, "image_size": 64}
    transformers.set_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder := tmp_path / "tiny")
    assert "cannot be used" in refusal(inline("score", labelled, "--set", f"dataset.encoder={folder}"))
    assert rlhp.open_run(labelled).config.dataset.encoder == "random"
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.2, 0.2]}')
    assert agreement(labelled, "--set", f"dataset.encoder={folder}", "--set", "dataset.inputs=video") > 0.8
    read_by = {encoder for (encoder,) in sql(labelled, "SELECT encoder FROM features")}
    assert read_by == {f"{folder}, 16 frames", "random, 64 frames"}
    folder.rename(tmp_path / "gone")  # the features are cached
    assert agreement(labelled, "--set", "seed=1") > 0.8


def test_label_asks_in_the_page_and_ranks_as_people_answer(run, robot, open_tab):
    succeeds("import", run, robot)
    with serving(run, "--task", "Brighter is better", "--labels", 6, "--host", "127.0.0.1") as server:
        owner, theirs = server.links(2)
        tab = open_tab(f"{owner}&name=Model")
        for _ in range(6):
            tab.pair()
            tab.sees("Brighter is better\nTask: Shine <b>now</b>")
            seen = [list(map(toy.spelled, frames_of(video))) for video in tab.videos()]
            assert seen == [[(one[0][0], step, 0) for step in range(toy.length(one[0][0]))] for one in seen]
            tab.answer("1" if toy.quality(seen[0][0][0]) > toy.quality(seen[1][0][0]) else "2")
        tab.sees("See the episodes, worst first")
        worst = reported("score", run)["episodes"][0]["episode"]
        assert agreement(run) > 0.7
        tab.go("Ranking")
        tab.sees(f"Episode {worst}", exact=True), tab.sees("Episode length alone"), tab.sees("no pattern yet")
        expect(tab.page.locator(".chosen video")).to_be_visible()
        assert "torch" not in " ".join(mapped.path for mapped in server.child("page").memory_maps())
        video = next(url for url in tab.requests if "/studio/episodes/" in url)
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(f"{video}&{theirs.partition('?')[2]}")
        tab.go("Review")
        tab.page.get_by_role("button", name="Retract").first.click()
        until(lambda: sql(run, "SELECT value ->> 'labels' FROM meta WHERE key = 'ranking'") == [(5,)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts", "said"),
    [
        ("g1_bottle", "100 episodes of 35,965 frames in all, 6 with video", "Task: Pick up the yellow bottle"),
        ("gr00t_pick", "5 episodes of 2,096 frames in all, 5 with video", "Right: pick the"),
    ],
)
def test_real_lerobot_sets_are_labelled_and_scored(run, real_data, open_tab, name, counts, said):
    assert counts in succeeds("import", run, real_data / "lerobot" / name)
    with Running("train", run, "--port", 0, "--no-open", "--labels", 2) as server:
        tab = open_tab(server.link)
        for _ in range(2):
            tab.sees(said)
            tab.answer("1")
        assert server.wait() == 0
    steps = {one["episode"]: one["steps"] for one in reported("score", run)["episodes"]}
    assert f"{len(steps)} episodes of {sum(steps.values()):,} frames" in counts
