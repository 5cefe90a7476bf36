"""Did it work? Each finding, on a run that has its fault."""

import re

import numpy as np
import pytest
import torch
from everyday import BlindDelivery, Errand, Marker
from helpers import inline, quick, reported, succeeds

import rlhp
from rlhp.config.schema import RewardSettings
from rlhp.envs.recording import Recorder
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.random_features import RandomFeatures
from rlhp.storage import diagnosis, explanation, labels
from rlhp.storage.diagnosis import Conduct, Event, Evidence, Past
from rlhp.storage.folder import RunFolder
from rlhp.teaching.algorithms.diagnosing import novelty_of
from rlhp.teaching.algorithms.past import Retraced, likeliest_event
from rlhp.teaching.findings import NOVELTY, PAST
from rlhp.types import window


def findings(run):
    return reported("explain", run)["findings"]


def kinds(run):
    return [one["kind"] for one in findings(run)]


@pytest.fixture
def marker(run):
    return rlhp.train(run, rlhp.Config(env="everyday:Marker", labels=60, steps=4096, labeler="synthetic")).path


def test_too_few_steps_are_found_until_there_are_more(marker):
    assert kinds(marker) == ["needs_steps"] == [one["kind"] for one in reported("status", marker)["findings"]]
    assert "needs more steps" in " ".join(succeeds("status", marker).split())
    rlhp.train(marker, rlhp.Config(steps=50_000))
    assert kinds(marker) == []


@pytest.mark.parametrize(
    ("gatherer", "kind"), [(rlhp.SyntheticGatherer("random", seed=1), "no_pattern"), (lambda *_: "tie", "ties")]
)
def test_answers_that_teach_nothing_are_found(run, gatherer, kind, caplog):
    rlhp.train(run, quick(labels=50), gatherer=gatherer)
    assert kinds(run) == [kind] and findings(run)[0]["text"][:40] in caplog.text


def test_a_task_whose_episodes_end_has_a_pattern(run):
    rlhp.train(run, rlhp.Config(env="CartPole-v1", labels=40, steps=8192, labeler="synthetic"))
    with RunFolder.open(run).connect() as db:
        diagnosis.store(db, Evidence, Evidence(-1, 40))
        db.execute("UPDATE queries SET forecast = 0.5")
    assert "no_pattern" not in kinds(run)


def test_a_rehearsal_has_no_findings(tmp_path):
    result = inline("check", "--env", "everyday:Marker", "--clip", tmp_path / "clip.mp4")
    assert result.returncode == 0 and "Warning" not in result.stderr


def test_hiding_what_matters_is_found_at_once_and_so_is_showing_it_again(marker):
    [hidden] = reported("explain", marker, "--set", "reward.observations=[6, 7, 8, 9]")["findings"]
    assert hidden["kind"] == "no_pattern" and "reward.observations may hide" in hidden["text"]
    assert not reported("explain", marker, "--set", "reward.observations=[0, 1, 4, 5]")["findings"]


def test_an_agent_is_exploiting_if_other_rewards_dispute_its_gain_or_no_label_is_on_what_it_does(trained):
    with (folder := RunFolder.open(trained)).connect() as db:
        basis = explanation.basis_of(db, folder.read_config())
        for doubt, novelty, said in [(0.5, 1, "by other rewards"), (0, 3, "no labelled clip"), (0, 1, None)]:
            diagnosis.store(db, Conduct, Conduct(-1, doubt, novelty, basis))
            found = [(one["kind"], said in one["text"]) for one in findings(trained)]
            assert found == [("exploiting", True)] * bool(said)


@pytest.mark.parametrize("seed", range(3))
def test_clips_are_novel_only_away_from_the_labelled_ones_in_any_units(seed):
    rng, units = np.random.default_rng(seed), np.array([1, 1000, 0])
    labelled, same = ([rng.normal(size=3) + rng.normal(size=(20, 3)) / 9 for _ in range(count)] for count in (200, 64))
    away = [one / 9 + [3.5, 0, 0] for one in same]
    twice, episodes = [one * units for one in labelled * 2], np.tile(np.arange(200), 2)
    found = [novelty_of([one * units for one in some], twice, episodes) for some in (same, away)]
    assert 0.5 < found[0] < NOVELTY < 2 < found[1]


def likeliest(env, seed):
    """From 128 right answers on clips of pucks that drift about."""
    rng, retraced = np.random.default_rng(seed), []
    recorder = Recorder(env, rng, terms=())
    for start in rng.integers(60, size=256).tolist():
        pushes = iter(np.repeat(rng.uniform(-1, 1, (5, 2)), 20, axis=0).astype(np.float32))
        whole = recorder.play(lambda _, pushes=pushes: next(pushes), steps=start + 40, seed=None).clip()
        retraced.append(Retraced(window(whole, start, start + 40), whole.observations))
    returns = torch.tensor([one.clip.true_rewards.sum() for one in retraced]).reshape(-1, 2)
    data = PreferenceDataset([], torch.arange(256).reshape(-1, 2), (returns[:, 0] > returns[:, 1]).float())
    net = RandomFeatures((env.observation_space, env.action_space), RewardSettings(), seed=0)
    return likeliest_event(net, retraced, data, known=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_flag_for_the_past_helps_only_where_the_observation_lacks_one(seed):
    event, nats = likeliest(BlindDelivery(), seed)
    assert nats > PAST and event.values[event.entries.index(1)] > 0.5
    assert likeliest(Marker(), seed)[1] < PAST and likeliest(Errand(), seed)[1] < PAST


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (Event("above", (0,), (0.5,)), "whether level has been above 0.5."),
        (Event("after", (), (12.0,)), "whether the episode is past step 12."),
    ],
)
def test_the_event_goes_by_the_users_names(trained, event, words):
    with RunFolder.open(trained).connect() as db:
        diagnosis.store(db, Past, Past(event, 9, 12, labels.digest(labels.training_set(db))))
    assert words in reported("explain", trained, "--set", 'observation_names=["level"]')["findings"][0]["text"]
    with RunFolder.open(trained).connect() as db:
        labels.retract(db, 1)
        labels.add_label(db, 1, "Ada", "tie")
    assert words not in str(findings(trained))


@pytest.mark.slow
def test_a_wish_that_depends_on_the_past_is_named_and_is_learned_once_that_is_observed(run):
    rlhp.train(run, rlhp.Config(env="everyday:BlindErrand", labeler="synthetic", labels=150))
    assert rlhp.evaluate(run, episodes=20)["success_rate"] < 0.5 and kinds(run) == ["no_pattern"]
    place = re.search(r"\(obs\[0], obs\[1]\) has been near \((.*?), (.*?)\)", findings(run)[0]["text"]).groups()
    assert list(map(float, place)) == pytest.approx([-0.6, 0.4], abs=0.4)
    rlhp.train(run, rlhp.Config(env="everyday:Errand"))
    assert rlhp.evaluate(run, episodes=20)["success_rate"] >= 0.8 and kinds(run) == []
