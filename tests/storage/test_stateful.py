"""Whatever is done to two copies of a run, in whatever order, the labels that train are those of a plain model."""

import contextlib
import copy
import itertools
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from helpers import brighter, inline, key_of_pair, quick, save_episodes, sql, succeeds
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import rlhp
from rlhp.app.server import labeling_api
from rlhp.app.server.places import Access, Place
from rlhp.app.studio import commands
from rlhp.runs import settings as stored_settings
from rlhp.storage import clips, labels, review, team, undo
from rlhp.storage.folder import RunFolder
from rlhp.types import CHOICES, window

EXAMPLES = int(os.environ.get("RLHP_EXAMPLES", 8))
RUNS, PEOPLE, PLACES = st.sampled_from("ab"), st.sampled_from(["Ada", "Bo"]), st.integers(0, 99)
P_LEFT = {"left": 1, "right": 0, "tie": 0.5}
CLOCK, AUTHORS = itertools.count(), {}  # who brought each event about, by its time
TINY = {"ppo": {"n_envs": 2, "n_steps": 16, "n_epochs": 1, "net_arch": [4]}, "reward": {"members": 1, "hidden": 2}}


@dataclass(frozen=True)
class AnswerAction:
    pair: tuple[str, str]
    subject: str
    labeler: str
    choice: str
    serial: int = field(default_factory=lambda: next(CLOCK))


@dataclass
class Model:
    """A set of events, (time, an answer or a labeler, whether it counts). The latest on each thing holds."""

    budget: int
    events: set = field(default_factory=set)
    done: dict = field(default_factory=lambda: {"Ada": [], "Bo": []})  # each one's actions: what was live, and then

    def note(self, thing, counts, by="owner"):
        self.events.add((when := next(CLOCK), thing, counts))
        AUTHORS[when] = by

    def last_word(self, place):
        return AUTHORS[
            max(when for when, one, _ in self.events if one in self.answers() and (one.pair, one.subject) == place)
        ]

    def choices_on(self, place):
        return {one.choice for one in self.answers() if (one.pair, one.labeler) == place}

    def counting(self):
        """Oldest first."""
        latest = {thing: (when, counts) for when, thing, counts in sorted(self.events, key=lambda event: event[0])}
        return [thing for thing in sorted(latest, key=latest.get) if latest[thing][1]]

    def answers(self):
        return {thing for _, thing, _ in self.events if isinstance(thing, AnswerAction)}

    def left_out(self):
        return {thing for _, thing, _ in self.events if isinstance(thing, str)} - set(self.counting())

    def live(self):
        return {(one.pair, one.subject): one for one in self.counting() if isinstance(one, AnswerAction)}

    def retract(self, place, by="owner"):
        for one in self.counting():
            if isinstance(one, AnswerAction) and (one.pair, one.subject) == place:
                self.note(one, False, by)

    def training(self):
        kept = (one for one in self.live().values() if one.labeler not in self.left_out() and one.choice != "skip")
        return sorted((*one.pair, one.labeler, P_LEFT[one.choice]) for one in kept)


class Script:
    """A gatherer that writes down its answers, and may be killed as it is about to give one."""

    name = "script"

    def __init__(self, diary, killed_at=None):
        self.diary, self.killed_at = diary, killed_at

    def __call__(self, left, right):
        if len(self.diary.read_text().splitlines()) == self.killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        with self.diary.open("a") as file:
            file.write(f"{clips.digest(left)} {clips.digest(right)} {brighter(left, right)}\n")
        return brighter(left, right)


class TwoCopies(RuleBasedStateMachine):
    def __init__(self, start):
        super().__init__()
        self.home = Path(shutil.copytree(start, Path(tempfile.mkdtemp(), "home")))
        first = Model(3)
        self._take_answers(first)
        self.models, self.remote = {name: copy.deepcopy(first) for name in "ab"}, first
        self.synced, self.remote_steps = dict.fromkeys("ab", 3), 64

    def teardown(self):
        shutil.rmtree(self.home.parent)

    def _take_answers(self, model):
        for line in (self.home / "diary").read_text().splitlines():
            *pair, choice = line.split()
            model.note(AnswerAction(tuple(pair), "script", "script", choice), True)
        (self.home / "diary").write_text("")

    def _status(self, run):
        return rlhp.open_run(self.home / run).status()

    def _queries(self, run):
        pairs = "SELECT a.digest, b.digest, queries.id FROM queries, clips a, clips b"
        return {
            row[:2]: row[2] for row in sql(self.home / run, f"{pairs} WHERE a.id = left_clip AND b.id = right_clip")
        }

    def _visit(self, run, name, action):
        folder, visit = (
            RunFolder.open(self.home / run),
            labeling_api.SyncRequest(tab=name, name=name, actions=[action], away=True),
        )
        with folder.connect() as db:
            return labeling_api.sync_tab(Place(folder, "run"), db, visit, Access("labeler"))["results"][
                action["receipt"]
            ]

    def _label_id(self, run, place):
        found = "SELECT id FROM labels WHERE query_id = ? AND coalesce(corrects, labeler) = ? AND retracted_at IS NULL"
        return sql(self.home / run, found, self._queries(run)[place[0]], place[1])[0][0]

    @rule(run=RUNS, name=PEOPLE, index=st.integers(0, 3), choice=st.sampled_from(CHOICES))
    def answer(self, run, name, index, choice):
        model, known = self.models[run], list(self._queries(run).items())
        pair, query = known[index % len(known)]
        given = AnswerAction(pair, name, name, choice)
        action = {"receipt": str(given.serial), "query": query, "choice": choice}
        result = self._visit(run, name, action | {"pair": key_of_pair(self.home / run, query)})
        assert ("refused" in result) == ((pair, name) in model.live())
        if "refused" not in result:
            model.note(given, True, name)
            model.done[name].append((None, given))

    @rule(run=RUNS, name=PEOPLE, index=PLACES, choice=st.sampled_from(["left", "right", "tie", None]))
    def change_in_review(self, run, name, index, choice):
        """Anyone's label, though only their own should give way, and only while the last word on it is theirs."""
        model = self.models[run]
        live = sorted(model.live(), key=lambda place: (place[1] not in ("Ada", "Bo"), place))[:3]
        if not live or choice in model.choices_on(place := live[index % len(live)]):
            return
        allowed, before = place[1] == name == model.last_word(place), model.live()[place]
        with RunFolder.open(self.home / run).connect() as db:
            assert review.revise(db, self._label_id(run, place), choice, by=name, owner=False) == allowed
        if allowed:
            after = choice and AnswerAction(*place, name, choice)
            model.note(after, True, name) if after else model.retract(place, name)
            model.done[name].append((before, after))

    @rule(run=RUNS, name=PEOPLE)
    def undo(self, run, name):
        model = self.models[run]
        with RunFolder.open(self.home / run).connect() as db:
            receipts = undo.undoable(db, name, 1)
        assert bool(receipts) == bool(model.done[name])
        for receipt in receipts:
            before, after = model.done[name].pop()
            place = (before or after).pair, name
            allowed = model.live().get(place) == after and model.last_word(place) == name
            result = self._visit(run, name, {"receipt": f"undo-{next(CLOCK)}", "undo": receipt})
            assert ("refused" not in result) == allowed
            if allowed:
                model.note(before, True, name) if before else model.retract(place, name)

    @rule(run=RUNS, index=PLACES, choice=st.sampled_from(["left", "right", "tie", None]))
    def correct(self, run, index, choice):
        model = self.models[run]
        if not (live := sorted(model.live())):
            return
        place = live[index % len(live)]
        if choice in model.choices_on(place):
            return  # going back to their own answer is a restore
        with RunFolder.open(self.home / run).connect() as db:
            assert review.revise(db, self._label_id(run, place), choice, by="owner", owner=True)
        if choice:
            model.note(AnswerAction(*place, "owner", choice), True)
        else:
            model.retract(place)

    @rule(run=RUNS, index=PLACES)
    def restore_a_label(self, run, index):
        model = self.models[run]
        answers = sorted(model.answers(), key=lambda one: one.serial)
        one = answers[index % len(answers)]
        alike = [other for other in answers if (other.pair, other.subject) == (one.pair, one.subject)]
        found = "SELECT id FROM labels WHERE query_id = ? AND coalesce(corrects, labeler) = ? ORDER BY created_at"
        [label] = sql(self.home / run, found, self._queries(run)[one.pair], one.subject)[alike.index(one)]
        with RunFolder.open(self.home / run).connect() as db:
            assert review.restore(db, label, by="owner", owner=True)
        model.note(one, True)

    @rule(run=RUNS, name=st.sampled_from(["Ada", "Bo", "Cy"]))
    def leave_out_or_put_back(self, run, name):
        was_out = name in self.models[run].left_out()
        with RunFolder.open(self.home / run).connect() as db:
            team.set_excluded(db, name, not was_out, by="owner")
        self.models[run].note(name, was_out)

    @rule(run=RUNS)
    def import_the_other(self, run):
        other = "ab".replace(run, "")
        succeeds("import", self.home / run, self.home / other)
        self.models[run].events |= self.models[other].events
        self._after_import(run)

    @rule(run=RUNS, choice=st.sampled_from(["left", "right", "tie"]))
    def import_a_table(self, run, choice):
        model, arrays = self.models[run], np.load(self.home / "episodes.npz")
        episode = rlhp.Clip(arrays["obs"], arrays["acts"])
        place = (clips.digest(window(episode, 0, 4)), clips.digest(window(episode, 4, 8))), "Cy"
        (self.home / "table.csv").write_text(
            "left_episode,left_start,right_episode,right_start,steps,choice,labeler,created_at\n"
            f"0,0,0,4,4,{choice},Cy,{datetime.now(UTC).isoformat()}"
        )
        succeeds("import", self.home / run, self.home / "episodes.npz", self.home / "table.csv")
        known = any((one.pair, one.labeler, one.choice) == (*place, choice) for one in model.answers())
        live = model.live().get(place)
        if not known or (live and (live.labeler, live.choice) != ("Cy", choice)):
            model.note(AnswerAction(*place, "Cy", choice), True)
        self._after_import(run)

    def _after_import(self, run):
        self.models[run].budget = max(self.models[run].budget, len(self.models[run].training()))

    @rule(run=RUNS, budget=st.integers(1, 12))
    def change_a_setting(self, run, budget):
        with (folder := RunFolder.open(self.home / run)).connect() as db:
            stored_settings.edit(folder, db, {"labels": budget})
        self.models[run].budget = budget

    @rule(run=RUNS)
    def resume(self, run):
        """With the command that started it."""
        resumed = rlhp.train(self.home / run, CONFIG, gatherer=Script(self.home / "diary"))
        self._take_answers(model := self.models[run])
        assert resumed.status()["state"] == "finished"
        assert resumed.rounds()[-1]["labels"] == len(model.training()) >= model.budget

    @rule(run=RUNS, after=st.integers(0, 2))
    def kill(self, run, after):
        self.change_a_setting(run, len(self.models[run].training()) + 3)
        options = {"gatherer": Script(self.home / "diary", killed_at=after)}
        trainer = multiprocessing.get_context("fork").Process(target=rlhp.train, args=[self.home / run], kwargs=options)
        trainer.start()
        trainer.join(60)
        assert trainer.exitcode == -signal.SIGKILL
        self._take_answers(self.models[run])

    @rule(run=RUNS, seconds=st.floats(0, 0.2))
    def kill_a_branch_while_it_starts(self, run, seconds):
        """It is made with all its labels and settings, or not at all."""
        with (folder := RunFolder.open(self.home / run)).connect() as db:
            wanted = commands.branch(
                run, new := f"branch-{next(CLOCK)}", db, folder.read_config(), seed=7, more=1, steps=96
            )

        def start():
            os.chdir(self.home)
            inline(*wanted[0]), rlhp.train(new, gatherer=lambda *_: time.sleep(60))

        (starting := multiprocessing.get_context("fork").Process(target=start)).start()
        time.sleep(seconds), starting.kill(), starting.join()
        if not RunFolder(self.home / new).exists:
            with contextlib.chdir(self.home):
                succeeds(*wanted[0])
        branch, count = rlhp.open_run(self.home / new), len(self.models[run].training())
        assert (branch.config.seed, branch.config.steps, branch.config.ppo.net_arch) == (7, 96, [4])
        assert (branch.status()["labels"], branch.config.labels) == (count, count + 1)

    @rule(run=RUNS, table=st.sampled_from(["rounds", "heartbeat"]))
    def damage_and_restore(self, run, table):
        [(page,)] = sql(self.home / run, "SELECT rootpage FROM sqlite_master WHERE name = ?", table)
        with (self.home / run / "run.db").open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(b"x" * 4096)
        succeeds("restore", self.home / run)

    @rule(run=RUNS)
    def push(self, run):
        model, steps = self.models[run], self._status(run)["steps"]
        result = inline("push", self.home / run, self.home / "remote")
        assert (result.returncode == 0) == (self.remote.events <= model.events and steps >= self.remote_steps)
        if result.returncode == 0:
            self.remote, self.remote_steps, self.synced[run] = copy.deepcopy(model), steps, model.budget

    @rule(run=RUNS)
    def pull(self, run):
        model, steps = self.models[run], self._status(run)["steps"]
        result = inline("pull", self.home / "remote", self.home / run)
        assert (result.returncode == 0) == (model.answers() <= self.remote.answers() and steps <= self.remote_steps)
        if result.returncode == 0:
            model.events |= self.remote.events
            model.done = copy.deepcopy(self.remote.done)
            model.budget = self.remote.budget if model.budget == self.synced[run] else model.budget
            self.synced[run] = self.remote.budget

    @invariant()
    def the_labels_that_train_are_the_models_and_status_agrees(self):
        time.sleep(0.005)  # events that are closer than this have no order between two copies
        for run, model in self.models.items():
            with RunFolder.open(self.home / run).connect() as db:
                stored = [
                    (
                        *clips.digests_of(db, one.left_clip, one.right_clip),
                        db["labels"].get(one.label_id),
                        one.p_left,
                    )
                    for one in labels.training_set(db)
                ]
            assert sorted((*row[:2], row[2]["labeler"], row[3]) for row in stored) == model.training()
            status, last = self._status(run), rlhp.open_run(self.home / run).rounds()[-1]
            assert (status["labels"], status["label_budget"]) == (len(stored), model.budget)
            assert status["state"] != "finished" or last["labels"] == len(stored) >= model.budget


CONFIG = quick(labels=3, steps=64, episode_steps=16, queries={"rounds": 2, "candidates": 4}, **TINY)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.timeout(300 + 20 * EXAMPLES)
def test_the_labels_that_train_are_those_of_a_plain_model(tmp_path):
    """RLHP_EXAMPLES sets how many sequences are tried."""
    (tmp_path / "diary").touch()
    save_episodes(tmp_path / "episodes.npz", [12], features=1)
    rlhp.train(tmp_path / "a", CONFIG, gatherer=Script(tmp_path / "diary"))
    succeeds("push", tmp_path / "a", tmp_path / "remote")
    succeeds("pull", tmp_path / "remote", tmp_path / "b")
    options = settings(
        max_examples=EXAMPLES,
        stateful_step_count=50,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking would take many minutes, and a failure prints its steps
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: TwoCopies(tmp_path), settings=options)
