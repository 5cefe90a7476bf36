"""The two promises, and the manual: what was public stays, what was stored opens, and the examples run."""

import itertools
import re
import shlex
import shutil
import sys
import typing

import gymnasium as gym
import numpy as np
import pytest
import reference
import toy_datasets
from helpers import (
    RELEASED,
    ROOT,
    UNFORKED,
    Running,
    command,
    frames_of,
    live_labels,
    reported,
    sql,
    stored_clip,
    succeeds,
    unpacked,
    until,
)
from jupyter_kernel import kernel_in
from stable_baselines3 import PPO

import rlhp
from rlhp.agents.evaluation import Evaluation
from rlhp.commands.fitting import Fit
from rlhp.commands.status import Status
from rlhp.comparing.command import ResultJson
from rlhp.config.schema import keys
from rlhp.recordings.scoring import Scores
from rlhp.sweeps.plan import SweepFile

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
LEVELS = np.float32([[0.2], [0.8]])
# What the stored run gave when it was made.
P_LEFT, REWARDS, RETURN = [1.0, 0.5, 1.0, 1.0], [-0.8507, 0.82302], 6.0052


def surface():
    yield "rlhp --version"
    for name, one in reference.commands().items():
        yield " ".join(["rlhp", name, *(part.metavar for part in one.params if part.param_type_name == "argument")])
        yield from (f"rlhp {name} {part.opts[0]}" for part in one.params if part.param_type_name == "option")
    yield from (f"config {key}" for key, _ in keys())
    yield from (f"sweep {key}" for key in SweepFile.model_fields)
    for name, kind in (
        ("status", Status),
        ("evaluate", Evaluation),
        ("fit", Fit),
        ("score", Scores),
        ("compare", ResultJson),
    ):
        yield from (f"json {name} {key}" for key in typing.get_type_hints(kind))
    yield from (
        f"python {name}"
        for name in re.findall(r"`((?:rlhp)?\.\w+(?:\(.*\))?)`(?:\n| \|)", "".join(reference.python_sections()))
    )


def test_the_public_surface_is_the_listed_one():
    assert sorted(surface()) == (RELEASED / "surface.txt").read_text().splitlines()


def assert_the_stored_models(source):
    assert rlhp.load_reward(source).predict(LEVELS, [1, 1], LEVELS) == pytest.approx(REWARDS, abs=1e-4)
    assert rlhp.evaluate(source, episodes=3)["mean_return"] == pytest.approx(RETURN, abs=1e-3)


def test_a_run_of_format_1_opens_whole_and_resumes(run):
    status = reported("status", unpacked("run-1", run))
    assert [status[key] for key in ("labels", "skips", "steps", "rounds")] == [4, 1, 256, 1]
    assert [row["p_left"] for row in rlhp.open_run(run).preferences()] == P_LEFT
    assert stored_clip(run, 1).observations.shape == (5, 1)
    assert_the_stored_models(run)
    before = live_labels(run)
    succeeds("train", run, "--labeler", "synthetic", "--labels", 6, "--steps", 512)
    assert live_labels(run)[:5] == before and [one["steps"] for one in rlhp.open_run(run).rounds()] == [256, 512]


def test_an_export_of_format_1_loads_and_imports(run, tmp_path):
    assert_the_stored_models(export := unpacked("export-1", tmp_path / "export"))
    succeeds("import", run, export)
    assert [row["p_left"] for row in rlhp.open_run(run).preferences()] == P_LEFT


@pytest.mark.parametrize(
    ("name", "env", "rewards", "mean_return"),
    [
        ("image", "Icon-v0", [0.5535, 0.731], 6.0052),
        ("dict", "Gauges-v0", [0.9938, 0.9625], 5.4405),
        ("gail", "Lamp-v0", [0.4666, 2.0284], 6.0052),
    ],
)
def test_other_kinds_of_format_1_give_what_they_gave_and_go_on(run, tmp_path, name, env, rewards, mean_return):
    export = unpacked(f"{name}-export-1", tmp_path / "export")
    for source in (unpacked(f"{name}-run-1", run), export):
        paying = rlhp.LearnedReward(gym.make(env), rlhp.load_reward(source))
        paying.reset(seed=0)
        assert [paying.step(action)[1] for action in (0, 2)] == pytest.approx(rewards, abs=1e-3)
        assert rlhp.evaluate(source, episodes=3)["mean_return"] == pytest.approx(mean_return, abs=1e-3)
    assert reported("status", run)["state"] == "finished"
    succeeds("train", run)
    succeeds("train", run, "--steps", 512)
    assert [one["steps"] for one in rlhp.open_run(run).rounds()] == [256, 512]
    succeeds("import", new := tmp_path / "new", export)
    assert [row[1:] for row in live_labels(new)] == [row[1:] for row in live_labels(run)]


def test_a_zip_that_a_callback_saved_loads_here_and_in_sb3(tmp_path):
    path = unpacked("callback-zip-1", tmp_path) / "model.zip"
    assert rlhp.evaluate(path, env="toys:Lamp-v0", episodes=3)["mean_return"] == pytest.approx(36.354, abs=1e-2)
    ours, theirs = (one.predict(LEVELS, deterministic=True)[0] for one in (rlhp.load_policy(path), PPO.load(path)))
    assert ours.tolist() == theirs.tolist()
    model = PPO.load(path, gym.make("toys:Lamp-v0"))
    before = model.policy.parameters_to_vector()
    assert (model.learn(1).policy.parameters_to_vector() != before).any()


def test_a_remote_copy_of_format_1_is_pulled_resumed_and_pushed_to(run, tmp_path):
    """It has an undo, a label that the owner changed, an imported one, and a labeler who is left out."""
    succeeds("pull", remote := unpacked("copy-1", tmp_path / "remote"), run)
    succeeds("pull", remote, run)
    assert [row["p_left"] for row in rlhp.open_run(run).preferences()] == [1, 1, 0, 1, 0, 0.5, 1, 0.5]
    succeeds("train", run, "--labels", 9, "--steps", 512)
    succeeds("push", run, remote)
    succeeds("pull", remote, again := tmp_path / "again")
    assert live_labels(again) == live_labels(run) and rlhp.evaluate(remote) == rlhp.evaluate(run)
    assert sql(again, "SELECT name FROM labelers WHERE excluded") == [("script-b",)]


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.reference(), "run: make reference"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def command_lines(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rlhp ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_has_only_real_commands_and_links(page):
    for name, *arguments in command_lines(page):
        reference.commands()[name].make_context(name, arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def smaller(text):
    return re.sub(r"(steps[= ])[\d_]+", r"\g<1>4096", re.sub(r"(labels[= ])\d+", r"\g<1>4", text))


def follow(page, folder, open_tab):
    """Its commands as written, but for smaller budgets. Where one asks for labels, it gets them."""
    for line in command_lines(page):
        arguments = shlex.split(smaller(shlex.join(line)).replace("~/data/", ""))
        if arguments[0] in ("train", "label") and "--labeler" not in arguments:
            arguments += ["--steps", "4096"] * (arguments[0] == "train" and "--steps" not in arguments)
            with Running(*arguments, "--port", 0, cwd=folder, program=UNFORKED) as trainer:
                tab = open_tab(trainer.link)
                for _ in range(4):
                    tab.answer("1")
                until(lambda run=folder / arguments[1]: reported("status", run)["state"] == "finished")
        else:
            result = command(*arguments, cwd=folder, program=UNFORKED)
            assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_the_walk_through_ends_with_an_agent_that_stable_baselines3_loads(tmp_path, open_tab):
    shutil.copy(ROOT / "examples" / "ferry.py", tmp_path)
    follow(page := ROOT / "docs" / "walkthrough.md", tmp_path, open_tab)
    [script] = blocks(page, "python")
    result = command("-c", f"{script}print(action.shape)", cwd=tmp_path, program=[sys.executable])
    assert result.stdout == "(2,)\n" and frames_of(tmp_path / "ferry.mp4"), result.stderr


@pytest.mark.slow
def test_the_readmes_examples_run(tmp_path, open_tab):
    toy_datasets.video_folder(tmp_path / "pick", 4)
    follow(PAGES[0], tmp_path, open_tab)
    with kernel_in(tmp_path) as run_cell:
        for block in blocks(PAGES[0], "python"):
            run_cell(smaller(block), itertools.cycle("12"))
    assert [reported("status", tmp_path / "runs" / name)["state"] for name in ("notebook", "batch", "second")] == [
        "finished"
    ] * 3
