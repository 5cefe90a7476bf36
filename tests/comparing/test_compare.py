"""Judging two agents: the interval, the pairs, and that the answers train nothing."""

import functools
import json
import shutil
import signal

import numpy as np
import pytest
import toys
from helpers import Running, dump, frames_of, inline, quick, refusal, reported, sql, stored_clip, succeeds, until

import rlhp
from rlhp.comparing import win_rate
from rlhp.models.checkpoints import MILESTONES, is_milestone
from rlhp.storage import labels, rounds, team
from rlhp.storage.folder import RunFolder

SYNTHETIC = "--labeler", "synthetic"


@functools.cache
def interval_of(wins, ties, losses):
    return win_rate.interval([1] * wins + [0.5] * ties + [0] * losses)


def chance_of_ever_missing(rate, tie_rate, answers):
    """Exactly: the mass of every path of outcomes, taken out at its first interval that lacks the true rate."""
    alive, missed = {(0, 0, 0): 1.0}, 0.0
    chances = rate - tie_rate / 2, tie_rate, 1 - rate - tie_rate / 2
    for _ in range(answers):
        reached = {}
        for counts, mass in alive.items():
            for at in np.flatnonzero(chances):
                key = tuple(count + (index == at) for index, count in enumerate(counts))
                reached[key] = reached.get(key, 0) + mass * chances[at]
        alive = {key: mass for key, mass in reached.items() if interval_of(*key)[0] <= rate <= interval_of(*key)[1]}
        missed += sum(reached.values()) - sum(alive.values())
    return missed


@pytest.mark.parametrize(("rate", "tie_rate", "answers"), [(0.5, 0, 50), (0.8, 0, 50), (0.5, 0.2, 18)])
def test_however_early_one_stops_the_interval_misses_at_most_one_time_in_twenty(rate, tie_rate, answers):
    assert 0.001 < chance_of_ever_missing(rate, tie_rate, answers) <= 0.05


def test_eight_wins_in_a_row_are_enough_and_ties_alone_close_in_on_even():
    assert interval_of(7, 0, 0)[0] < 0.5 < interval_of(8, 0, 0)[0] and interval_of(0, 0, 8)[1] < 0.5
    assert interval_of(win_rate.FEWEST_TO_WIN - 1, 0, 0)[0] < 0.5 < interval_of(win_rate.FEWEST_TO_WIN, 0, 0)[0]
    low, high = interval_of(0, 100, 0)
    assert 0.45 < low < 0.5 < high < 0.55 and interval_of(0, 0, 0) == (0, 1)


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """One that brightens the lamp, and one that dims it."""
    folder = tmp_path_factory.mktemp("agents")
    settings = {"algorithm": "expert", "steps": 4096, "task": "Brighter", "queries": {"rounds": 16}}
    return [
        rlhp.train(folder / name, quick(**settings, env_kwargs={"pay": pay})).path
        for name, pay in (("bright", 1), ("dim", -1))
    ]


def test_the_better_agent_wins_within_twenty_answers_from_the_same_starts_on_both_sides(agents, run, tmp_path):
    found = reported("compare", run, *agents, *SYNTHETIC, "--labels", 20)
    assert found["labels"] == 20 and 0.5 < found["interval"][0] < found["win_rate"] == found["wins"] / 20
    pairs = sql(run, "SELECT left_clip, right_clip, first_is_left FROM queries JOIN sides ON id = query_id")
    starts = [[stored_clip(run, clip).observations[0, 0] for clip in pair[:2]] for pair in pairs]
    assert all(left == right for left, right in starts) and len({left for left, _ in starts}) > 15
    assert 5 <= sum(pair[2] for pair in pairs) <= 15 and all(right == left + 1 for left, right, _ in pairs)
    other_way = reported(
        "compare", tmp_path / "other", *agents[::-1], *SYNTHETIC, "--labels", 20, "--set", "env_kwargs.pay=1"
    )
    assert other_way["interval"][1] < 0.5 and other_way["losses"] == found["wins"]


def test_an_agent_ties_with_itself_its_export_and_its_zip(agents, run, tmp_path):
    succeeds("export", agents[0], export := tmp_path / "export")
    found = reported("compare", run, export / "policy_sb3.zip", export, *SYNTHETIC, "--labels", 9)
    assert (found["win_rate"], found["ties"]) == (0.5, 9) and found["interval"][0] < 0.5 < found["interval"][1]
    again = inline("compare", run, export / "policy_sb3.zip", export)
    assert again.returncode == 0, again.stderr
    assert "Neither is clearly better" in again.stdout and "answered by the synthetic teacher" in again.stderr


def test_a_run_keeps_a_spread_of_rounds_and_each_is_a_source(agents, run):
    kept = RunFolder.open(agents[0]).kept_rounds()
    assert {1, 2, 4, 6, 8, 10, 12, 14, 15, 16} <= set(kept) and 13 not in kept
    newest, last, first = (reported("evaluate", f"{agents[0]}{at}", "--stochastic") for at in ("", "@16", "@1"))
    assert newest == last and first["mean_return"] < last["mean_return"]
    assert "12, 14, 15" in refusal(inline("compare", run, agents[0], f"{agents[0]}@13")) and not run.exists()
    for last in range(1, 300):
        now = {number for number in range(1, last + 1) if is_milestone(number, last_round=last)}
        assert len(now) <= MILESTONES + 1 and all(is_milestone(number, last_round=number) for number in now)


def test_it_goes_on_with_the_agents_as_they_were_and_refuses_others(agents, run, tmp_path):
    first = shutil.copytree(agents[0], tmp_path / "first")
    command = "compare", run, first, agents[1], *SYNTHETIC
    succeeds(*command, "--labels", 3)
    succeeds("train", first, "--set", "env_kwargs.pay=-1", "--steps", 12288)
    again = inline(*command, "--labels", 10, "--json")
    assert json.loads(again.stdout)["wins"] == 10 and "has trained on since" in again.stderr
    shutil.rmtree(first)
    assert reported(*command, "--labels", 11)["wins"] == 11
    before = dump(run)
    assert "other order" in refusal(inline("compare", run, agents[1], first))
    assert "do not add up" in refusal(inline(*command, "--set", "video.seconds=1"))
    assert "a script's answers" in refusal(inline(*command[:4], "--labeler", "browser"))
    assert "--stochastic" in refusal(inline(*command, "--stochastic"))
    assert "no effect" in refusal(inline(*command, "--set", "ppo.gamma=0.9"))
    assert "is a run" in refusal(inline("compare", agents[0], *agents)) and dump(run) == before


def test_its_answers_train_nothing(agents, run, tmp_path):
    before = list(map(dump, agents))
    succeeds("compare", run, *agents, *SYNTHETIC, "--labels", 3)
    for command in (("train", run), ("fit", run), ("import", tmp_path / "new", run), ("export", run, tmp_path / "new")):
        assert "train nothing" in refusal(inline(*command))
    assert list(map(dump, agents)) == before and not (tmp_path / "new").exists()


def test_each_labeler_is_shown_a_shared_pair_counts_once_and_someone_left_out_does_not(agents, run):
    command = "compare", run, *agents, *SYNTHETIC, "--labels", 2
    succeeds(*command)
    [(first_is_left,)] = sql(run, "SELECT first_is_left FROM sides WHERE query_id = 1")
    with RunFolder.open(run, or_comparison=True).connect() as db:
        labels.add_label(db, 1, "Ada", "right" if first_is_left else "left")
        found = reported(*command)
        assert found["labelers"] == {
            "Ada": {"wins": 0, "ties": 0, "losses": 1},
            "synthetic": {"wins": 2, "ties": 0, "losses": 0},
        }
        assert found["win_rate"] == 0.75
        team.set_excluded(db, "Ada", True)
        assert reported(*command)["win_rate"] == 1


def test_people_judge_blind_and_ctrl_c_prints_the_result(agents, run, open_tab):
    with Running("compare", run, *agents, "--port", 0, "--no-open", "--host", "127.0.0.1", "--json") as command:
        until(lambda: command.stderr.count("http://") == 2)
        owner, labeler = (line for line in command.stderr.splitlines() if line.startswith("http://"))
        tab, heard = open_tab(f"{labeler}&name=Ada"), []
        tab.page.on("response", lambda response: heard.append(response) if "/studio/sync" in response.url else None)
        for _ in range(8):
            tab.pair()
            left, right = ([toys.level_in(frame) for frame in frames_of(video)] for video in tab.videos())
            assert left[0] == right[0]
            tab.answer("1" if left[-1] > right[-1] else "2")
        seen = " ".join([tab.page.content(), *tab.requests, *(one.text() for one in heard[:20])])
        assert "Brighter" in seen and not any(word in seen for word in (str(agents[0].parent), "first_is", "clear, so"))
        assert tab.page.get_by_role("link", name="Result").count() == 0 and tab.page.title() == "Comparison · rlhp"
        tab = open_tab(f"{owner}&name=Bo")
        tab.sees("The result is clear")
        tab.go("Result")
        tab.sees(f"{agents[0]} is better.")
        command.process.send_signal(signal.SIGINT)
        assert command.wait() == 0
        assert json.loads(command.stdout)["labelers"] == {"Ada": {"wins": 8, "ties": 0, "losses": 0}}
    assert "begun with --labeler browser" in refusal(inline("compare", run, *agents, *SYNTHETIC))
    with RunFolder.open(run, or_comparison=True).connect() as db:
        assert rounds.last_beat(db)[0] == "stopped"
