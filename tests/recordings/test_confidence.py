"""A ranking claims no more than its labels show, and proposes for dropping only what they support."""

import itertools
import shutil

import numpy as np
import pytest
import torch
import toy_datasets as toy
from helpers import reported, succeeds

import rlhp
from rlhp.bradley_terry import p_left
from rlhp.recordings.forecasts import evidence
from rlhp.recordings.propagation import GaussianPosterior
from rlhp.storage import verdicts
from rlhp.storage.folder import RunFolder


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return toy.lerobot_v3(tmp_path_factory.mktemp("v3") / "robot", 60, 60, cameras=(), task=lambda _: "Shine")


def dropped(run):
    return [one["episode"] for one in reported("score", run)["episodes"] if one["drop"]]


def table(path, answers):
    path.write_text("left_episode,right_episode,choice\n" + "".join(f"{a},{b},{choice}\n" for a, b, choice in answers))
    return path


def test_the_posterior_and_its_evidence_are_those_of_brute_force():
    generator = torch.Generator().manual_seed(0)
    design, weights = (torch.randn(*shape, generator=generator).double() for shape in ((12, 2), (200_000, 2)))
    target = (design[:, 0] > 0).double().index_fill(0, torch.tensor([3]), 0.5)
    chance = p_left(3 * weights @ design.T, 0.05)
    likelihood = (chance**target * (1 - chance) ** (1 - target)).prod(1)
    found = GaussianPosterior(design[None], target, torch.full((1, 2), 9.0).double(), 0.05)
    assert found.log_evidence().item() == pytest.approx(likelihood.mean().log().item(), abs=0.15)
    assert found.weights[0].numpy() == pytest.approx((3 * likelihood @ weights / likelihood.sum()).numpy(), abs=0.2)


def test_on_coin_tosses_the_evidence_is_1_on_average_whatever_was_forecast():
    chances = np.random.default_rng(0).random(8)
    found = [evidence(chances, np.array(tosses)) for tosses in itertools.product((0, 1), repeat=8)]
    assert np.mean(found) == pytest.approx(1) and max(found) > 2


@pytest.mark.parametrize("teacher", ["random", "perfect"])
def test_its_own_pairs_show_a_pattern_only_if_there_is_one(run, robot, tmp_path, teacher):
    succeeds("import", run, robot)
    succeeds("train", run, "--labeler", "synthetic", "--labels", 50, "--set", f"teacher.kind={teacher}")
    found, status, said = reported("score", run), reported("status", run), succeeds("score", run)
    assert [found["accuracy"], found["accuracy_count"]] == pytest.approx([status["accuracy"], status["accuracy_count"]])
    succeeds("export", run, tmp_path / "out")
    offered = {"drop.txt", "exclude_episodes.txt", "drop-worst.sh"} & {
        path.name for path in (tmp_path / "out").iterdir()
    }
    if teacher == "random":
        assert found["accuracy_interval"][0] < 0.5 < found["accuracy_interval"][1] and not (found["settled"] or offered)
        assert "The answers show no pattern" in said and "no better than chance" in said
    else:
        assert (
            found["settled"]
            and len(offered) == 3
            and len(dropped(run)) > 2
            and max(map(toy.quality, dropped(run))) < 0.35
        )


@pytest.mark.parametrize(
    "answers", [[(one, one + 30, "tie") for one in range(30)], [(0, 1, "left")]], ids=["ties", "one"]
)
def test_ties_or_one_label_propose_nothing(run, robot, tmp_path, answers):
    succeeds("import", run, robot, table(tmp_path / "t.csv", answers))
    assert not dropped(run) and "no pattern" in succeeds("score", run)


def test_all_pairs_of_six_episodes_say_nothing_of_the_others(run, robot, tmp_path):
    answers = [(a, b, "left") for a, b in itertools.combinations([3, 0, 4, 1, 5, 2], 2)]
    succeeds("import", run, robot, table(tmp_path / "t.csv", answers))
    found = reported("score", run)
    assert found["accuracy_interval"][0] < 0.5 and found["pattern"] != "general" and not found["settled"]
    assert sorted(one["compared"] for one in found["episodes"]) == [0] * 54 + [5] * 6 and set(dropped(run)) <= {1, 2, 5}


def test_each_task_is_judged_by_itself_and_one_without_labels_loses_nothing(run, tmp_path):
    task = {one: "Good" if toy.quality(one) > 0.6 else "Poor" if toy.quality(one) > 0.2 else "New" for one in range(80)}
    root, rng = toy.lerobot_v3(tmp_path / "robot", 80, 80, (), task.get), np.random.default_rng(0)
    members = {name: sorted((one for one in task if task[one] == name), key=toy.quality) for name in ("Good", "Poor")}
    pairs = [rng.choice(members[name], 2, replace=False) for _ in range(40) for name in members]
    succeeds("import", run, root, toy.label_table(tmp_path / "t.csv", pairs))
    assert {task[one] for one in dropped(run)} == {"Good", "Poor"} and not reported("score", run)["settled"]
    assert set(dropped(run)) <= {*members["Good"][:10], *members["Poor"][:10]}


def test_new_episodes_unsettle_a_run_until_they_are_compared_and_an_export_scores_them_without(run, robot, tmp_path):
    later = toy.lerobot_v3(tmp_path / "later", 66, 60, cameras=(), task=lambda _: "Shine")
    (later / "data/chunk-000/file-000.parquet").unlink()
    succeeds("import", run, robot)
    succeeds("train", run, "--labeler", "synthetic", "--labels", 40)
    assert reported("score", run)["settled"]
    succeeds("export", run, tmp_path / "out")
    succeeds("import", tmp_path / "second", tmp_path / "out", later)
    assert [one["episode"] for one in reported("score", tmp_path / "second")["episodes"]] == sorted(
        range(60, 66), key=toy.quality
    )
    succeeds("import", run, later)
    assert (
        "new episodes have yet to be compared (6)" in succeeds("score", run) and not reported("score", run)["settled"]
    )
    succeeds("train", run, "--labels", 46)
    assert reported("score", run)["settled"]


def test_verdicts_outrank_and_train_the_reward_and_travel_with_the_run(run, robot, tmp_path):
    def decide(folder, **choices):
        with RunFolder.open(folder).connect() as db:
            keys = dict(db.execute("SELECT name, key FROM known_episodes").fetchall())
            for choice, names in choices.items():
                for name in names:
                    verdicts.give(db, keys[str(name)], choice, by="owner")

    order = sorted(range(60), key=toy.quality)
    succeeds("import", run, robot)
    decide(alone := shutil.copytree(run, tmp_path / "alone"), drop=order[:4], keep=order[-4:])
    ranked = [one["episode"] for one in reported("score", alone)["episodes"]]
    assert set(dropped(alone)) == set(order[:4]) and np.mean([ranked.index(one) for one in order[4:14]]) < 15
    succeeds("train", run, "--labeler", "synthetic", "--labels", 40)
    succeeds("push", run, tmp_path / "remote")
    succeeds("pull", tmp_path / "remote", pulled := tmp_path / "pulled")
    assert order[0] in dropped(run)
    decide(run, keep=order[:1], drop=order[-2:], undecided=order[-1:])
    assert not {order[0], order[-1]} & set(expected := dropped(run)) and order[-2] in expected
    succeeds("push", run, tmp_path / "remote"), succeeds("pull", tmp_path / "remote", pulled)
    succeeds("export", run, tmp_path / "out")
    assert "4 verdicts" in succeeds("import", tmp_path / "a", tmp_path / "out", robot)
    assert "4 verdicts" in succeeds("import", tmp_path / "b", run) and "Added: " not in succeeds(
        "import", tmp_path / "b", run
    )
    assert dropped(pulled) == dropped(tmp_path / "a") == dropped(tmp_path / "b") == expected
    assert rlhp.open_run(run).status()["labels"] == 40
