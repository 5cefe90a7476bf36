"""Marks: how they are kept, what they teach, and what the trainer does about them."""

import csv

import numpy as np
import pytest
import toys
from helpers import brighter, inline, lamp_clip, new_run, quick, refusal, reported, sql, succeeds
from stable_baselines3.common.callbacks import BaseCallback

import rlhp
from rlhp.app.server.marking_api import MarksRequest, sync_marks
from rlhp.app.server.places import Access, Place
from rlhp.queries.similarity import most_similar
from rlhp.storage import clips, marks, rounds, steering, team
from rlhp.storage.folder import RunFolder
from rlhp.storage.marks import Mark
from rlhp.storage.videos import Videos
from rlhp.teaching.algorithms.marks import NEIGHBOURS, comparisons
from rlhp.types import stack, window

RISING = lamp_clip(60, steps=120)  # a level a step, from 60 to 180
BAND = 55, 65  # its steps around level 120


def mark(run, span=BAND, *, good=False, clip=RISING, by="Ada"):
    with RunFolder.open(run).connect() as db:
        clip_id = clips.with_digest(db, clips.digest(clip)) or clips.add_clip(db, clip, round_number=1)
        return marks.add_mark(db, Mark(clip_id, *span, good, by))


def decide(run, mark_id, keeps):
    with RunFolder.open(run).connect() as db:
        marks.decide(db, mark_id, keeps=keeps, by="Ada")


def standing(run):
    """What makes each mark the same mark in any run, and whether it stands."""
    with RunFolder.open(run).connect() as db:
        found = marks.every(db)
        return sorted(
            (
                clips.digest_of(db, one.clip),
                one.start,
                one.stop,
                one.good,
                one.labeler,
                round(one.created_at, 3),
                one.retracted,
            )
            for one in found
        )


def dip(run):
    """How far the reward in the band lies below that on both sides of it."""
    levels = np.float32([[90], [120], [150]]) / 255
    low, middle, high = rlhp.load_reward(run).predict(levels - 1 / 255, np.ones(3, int), levels)
    return min(low, high) - middle


def test_a_stretch_is_compared_with_the_nearest_of_equal_length_that_lack_its_verdict():
    rng = np.random.default_rng(0)
    for _ in range(300):
        steps, longest = int(rng.integers(2, 80)), int(rng.integers(1, 30))
        spans = (sorted(rng.choice(steps + 1, 2, replace=False).tolist()) for _ in range(rng.integers(1, 4)))
        marked = [Mark(1, start, stop, bool(rng.integers(2)), "") for start, stop in spans if stop - start < steps]
        found = list(comparisons(marked, steps=steps, longest=longest))
        assert bool(found) or len(marked) != 1
        for own, other, good in found:
            alike = {step for one in marked if one.good == good for step in range(one.start, one.stop)}
            assert (
                own.stop - own.start == other.stop - other.start <= longest and 0 <= other.start < other.stop <= steps
            )
            assert set(range(own.start, own.stop)) <= alike and not set(range(other.start, other.stop)) <= alike
    found = list(comparisons([Mark(1, 40, 50, False, "")], steps=100, longest=30))
    assert [(other.start, good) for _, other, good in found] == [(at, False) for at in (30, 50, 20, 60)][:NEIGHBOURS]


@pytest.mark.parametrize("good", [False, True])
def test_a_mark_moves_the_reward_there_alone_and_retracting_it_leaves_no_trace(trained, good):
    succeeds("fit", trained)
    before, view = dip(trained), rlhp.open_run(trained).preferences()
    mark_id = mark(trained, good=good)
    succeeds("fit", trained)
    levels = np.float32([[90], [120], [150], [230]]) / 255
    low, middle, high, top = rlhp.load_reward(trained).predict(levels - 1 / 255, np.ones(4, int), levels)
    assert before < 0 and (middle > max(low, high) if good else middle < min(low, high)) and top > low
    assert rlhp.open_run(trained).preferences() == view and reported("status", trained)["labels"] == len(view)
    decide(trained, mark_id, keeps=False)
    succeeds("fit", trained)
    assert dip(trained) == before


def test_a_finished_run_trains_on_for_a_mark_and_keeps_the_curve_from_before_it(trained):
    steps, reward = reported("status", trained)["steps"], rlhp.load_reward(trained)
    mark(trained)
    assert "marks have been made" in reported("status", trained)["message"]
    succeeds("train", trained)
    status = reported("status", trained)
    assert (status["state"], status["marks"]) == ("finished", 1) and status["steps"] >= 1.5 * steps and dip(trained) > 0
    mark(trained, (100, 110), good=True)
    succeeds("train", trained)
    with RunFolder.open(trained).connect() as db:
        curves = steering.curves(db, marks.every(db)[0].clip)
    transitions = RISING.observations[:-1], RISING.actions, RISING.observations[1:]
    assert curves.marks == [1, 2]
    assert curves.before == pytest.approx(reward.predict(*transitions), abs=2e-3)
    assert curves.after == pytest.approx(rlhp.load_reward(trained).predict(*transitions), abs=2e-3)


def test_the_next_pairs_after_a_mark_are_like_its_stretch(run):
    asked = []

    def answer(left, right):
        asked.append([np.abs(255 * clip.observations - 120).min() for clip in (left, right)])
        if len(asked) == 12:
            mark(run)
        return brighter(left, right)

    rlhp.train(run, quick(labels=20, queries={"rounds": 8}), gatherer=answer)
    assert np.max(asked[12:14]) < 8 < np.median(asked[:12] + asked[14:])


def test_similar_clips_are_found_in_pictures_and_dicts_too():
    env = toys.Panel()
    spaces = env.observation_space, env.action_space
    env.action_space.seed(0), env.observation_space.seed(0)

    def clip():
        observations = [env.observation_space.sample() for _ in range(6)]
        return rlhp.Clip(stack(observations), np.array([env.action_space.sample() for _ in range(5)]))

    others, wanted = [clip() for _ in range(20)], clip()
    found = most_similar(window(wanted, 1, 3), [others[:10], [wanted], others[10:]], spaces, count=3)
    assert found[0] is wanted and len(found) == 3


def test_a_mark_made_during_a_round_ends_it_and_is_learned_from(run):
    class MarkOnce(BaseCallback):
        done = False

        def _on_step(self):
            if not self.done and self.num_timesteps > 300:
                self.done = mark(run)
            return True

    config = quick(labeler="synthetic", queries={"rounds": 1})
    first, *_, last = rlhp.train(run, config, callback=MarkOnce()).rounds()
    assert first["steps"] < 700 and last["steps"] == config.steps and dip(run) > 0


def test_a_reward_model_of_ones_own_gets_a_mark_as_comparisons(trained):
    mark(trained)
    succeeds("fit", trained, "--set", "reward.kind=mlp")
    levels = np.float32([[100], [120], [140]]) / 255
    low, middle, high = rlhp.load_reward(trained).predict(levels - 1 / 255, np.ones(3, int), levels)
    assert middle < (low + high) / 2


def test_the_marks_of_someone_who_is_left_out_do_not_train(trained):
    mark(trained)
    with RunFolder.open(trained).connect() as db:
        team.set_excluded(db, "Ada", True)
    assert (reported("status", trained)["marks"], reported("status", trained)["state"]) == (0, "finished")


@pytest.mark.parametrize("way", ["run", "export"])
def test_marks_and_their_retractions_come_along_in_an_import_once(trained, tmp_path, way):
    def bring():
        source = trained if way == "run" else tmp_path / "export"
        if way == "export":
            succeeds("export", trained, source)
        return succeeds("import", tmp_path / "other", source)

    first, second = mark(trained, by="=Ada"), mark(trained, (3, 9), good=True)
    decide(trained, second, keeps=False)
    assert "1 mark" in bring() and standing(tmp_path / "other") == standing(trained)
    decide(trained, first, keeps=False), decide(trained, second, keeps=True)
    assert "2 marks" in bring() and standing(tmp_path / "other") == standing(trained)
    assert "mark" not in succeeds("import", tmp_path / "other", trained).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("cells", "said"),
    [({"stop": 500}, "no stretch"), ({"verdict": "fine"}, "good or bad"), ({"created_at": "5/3/26"}, "3 May or")],
)
def test_a_spoilt_table_of_marks_is_refused_with_its_line(run, tmp_path, cells, said):
    new_run(run), mark(run)
    succeeds("export", run, export := tmp_path / "export")
    [row] = csv.DictReader((export / "marks.csv").read_text().splitlines())
    (export / "marks.csv").write_text(f"{','.join(row)}\n{','.join(map(str, (row | cells).values()))}\n")
    message = refusal(inline("import", tmp_path / "other", export))
    assert "marks.csv, line 2" in message and said in message and not (tmp_path / "other").exists()


def test_a_push_a_pull_and_a_restore_lose_no_mark(trained, tmp_path):
    first, remote, copy = mark(trained), tmp_path / "remote", tmp_path / "copy"
    succeeds("push", trained, remote), succeeds("pull", remote, copy)
    assert RunFolder(copy).kept_rounds() == RunFolder(trained).kept_rounds() and RunFolder(copy).agent(1).exists()
    decide(copy, first, keeps=False)
    succeeds("pull", remote, copy)
    assert [one[-1] for one in standing(copy)] == [True]
    mark(copy, (3, 9))
    assert "marks that the copy lacks" in refusal(inline("pull", remote, copy))
    succeeds("push", copy, remote)
    assert "lacks" in refusal(inline("push", trained, remote))

    decide(copy, mark(copy, (20, 30)), keeps=False)  # after the last snapshot
    before = standing(copy)
    [(page,)], [(size,)] = (
        sql(copy, "SELECT rootpage FROM sqlite_master WHERE name = 'rounds'"),
        sql(copy, "PRAGMA page_size"),
    )
    with (copy / "run.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    succeeds("restore", copy)
    assert standing(copy) == before


def test_the_page_stores_a_mark_once_and_only_on_its_own_clip(trained):
    folder = RunFolder.open(trained)
    with folder.connect() as db:
        clip = rounds.showcases(db)[0].showcase
        action = {"receipt": "a", "clip": clip, "digest": clips.digest_of(db, clip), "span": [0.26, 0.49], "good": True}

        def send(*actions):
            request = MarksRequest(tab="t", name="Ada", clip=clip, actions=actions)
            return sync_marks(Place(folder, "run"), db, request, Access("owner"))

        assert send(action)["marks"] == send(action)["marks"] == [{"from": 0.25, "to": 0.5, "good": True}]
        assert "once the trainer runs" in send()["note"] and send()["curves"] is None
        assert send(action | {"receipt": "b", "digest": "other"})["results"]["b"]["waits"]
        assert "whole video" in send(action | {"receipt": "c", "span": [0, 1]})["results"]["c"]["refused"]
        assert send({"receipt": "d", "undo": "a"})["marks"] == send(action)["marks"] == []
    assert sql(trained, "SELECT start, stop, good, labeler FROM marks") == [(10, 20, 1, "Ada")]


def test_a_mark_replaces_those_that_it_mostly_covers_and_undoing_it_brings_them_back(run):
    with new_run(run).connect() as db:
        clip = clips.add_clip(db, lamp_clip(1), round_number=1)
        for receipt, span, good in (("a", (0, 2), False), ("b", (2, 4), False), ("c", (0, 3), True)):
            marks.mark_over(db, Mark(clip, *span, good, "Ada"), receipt)
        assert marks.undoable(db, clip) == ["b", "c"]
        assert marks.undo(db, "c", by="Ada") and marks.undoable(db, clip) == ["a", "b"]
        marks.undo(db, "b", by="Ada"), marks.mark_over(db, Mark(clip, 2, 4, True, "Ada"), "d")
        assert marks.undo(db, "d", by="Ada") and marks.undoable(db, clip) == ["a"]


def test_a_restored_mark_replaces_one_on_the_same_stretch_but_not_an_exception_within_it(run):
    with new_run(run).connect() as db:
        clip = clips.add_clip(db, lamp_clip(1, steps=20), round_number=1)
        for receipt, span, good in (("a", (0, 10), False), ("b", (1, 10), True), ("within", (4, 6), True)):
            marks.mark_over(db, Mark(clip, *span, good, "Ada"), receipt)
        assert marks.undoable(db, clip) == ["b", "within"]
        marks.restore(db, marks.on_clip(db, clip)[0], by="Ada")
        assert marks.undoable(db, clip) == ["a", "within"]


def test_a_video_that_is_open_or_marked_outlasts_thinning_and_the_others_go(run):
    videos = Videos(folder := new_run(run))
    with folder.connect() as db:
        ids = [clips.add_clip(db, lamp_clip(level), round_number=1) for level in range(steering.KEPT + 3)]
        marks.add_mark(db, Mark(ids[0], 1, 2, True, "Ada"))
        for clip in ids:
            assert steering.keep(db, videos, clip)
            videos.drop_clip(db, clip)
        assert [clip for clip in ids if not clips.exists(db, clip)] == ids[1:3]
        assert not steering.keep(db, videos, ids[1])


@pytest.mark.parametrize(
    ("good", "rewind", "afresh"), [(False, True, True), (True, True, False), (False, False, False)]
)
def test_ppo_starts_afresh_once_after_a_stretch_is_marked_as_bad(trained, monkeypatch, good, rewind, afresh):
    factors = []
    monkeypatch.setattr("rlhp.agents.policies.NormalizedPolicy.shrink", lambda _, factor: factors.append(factor))
    with RunFolder.open(trained).connect() as db:
        marks.add_mark(db, Mark(rounds.showcases(db)[0].showcase, 2, 6, good, "Ada"))
    rlhp.train(trained, rlhp.Config(ppo={"rewind": rewind}))
    assert sum(factor < 0.5 for factor in factors) == afresh
