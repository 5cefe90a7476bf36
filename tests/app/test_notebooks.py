"""The gatherer and the tutorials, in a real kernel."""

import itertools
import re

import nbformat
import pytest
from helpers import ROOT, live_labels, sql
from jupyter_kernel import kernel_in

import rlhp


def test_the_gatherer_takes_every_answer_and_quitting_keeps_the_labels(tmp_path):
    cell = (
        "import helpers, rlhp\nrlhp.train('run', helpers.quick(labels=6, task='<b>'), gatherer=rlhp.NotebookGatherer())"
    )
    with kernel_in(tmp_path) as run_cell:
        saved, prompts = run_cell(cell, ["undo", "3", " 1 ", "replay", "2", "undo", "TIE", "s", "quit"])
        assert [choice for _, _, choice in live_labels(tmp_path / "run")] == ["left", "tie", "skip"]
        assert sql(tmp_path / "run", "SELECT choice FROM labels WHERE retracted_at") == [("right",)]
        assert "nothing to undo" in prompts[1] and "is not an answer" in prompts[2] and "&lt;b&gt;" in prompts[0]
        videos = [re.findall(r'src="data:video/mp4;base64,([^"]+)', prompt) for prompt in prompts]
        assert all(len(pair) == 2 for pair in videos) and videos[3] == videos[4] == videos[6] != videos[5]
        assert "base64" not in str(saved) and "Stopped at 2 of 6 labels" in str(saved)
        saved, _ = run_cell(cell, "1212")
        assert sum("text/html" in output for output in saved) == 1 and "widget" not in str(saved)
        assert "Finished: 6 labels" in str(saved) and "raise labels and run this cell again" in str(saved)
    status = rlhp.open_run(tmp_path / "run").status()
    assert (status["state"], status["labels"]) == ("finished", 6)


def test_a_cell_that_cannot_go_on_says_why_in_a_line(tmp_path):
    cell = "import helpers, rlhp\nrlhp.train('run', helpers.quick(), gatherer=rlhp.NotebookGatherer())"
    with kernel_in(tmp_path) as run_cell:
        saved, error = run_cell(cell, None, fails=True)
        assert "nobody to answer" in error and "\n" not in error and "base64" not in str(saved)
        saved, error = run_cell(cell, ["1", KeyboardInterrupt], fails=True)
        assert "safe" in error and "\n" not in error
        assert "Stopped at 1 of 10 labels" in str(saved) and "base64" not in str(saved)
    assert len(live_labels(tmp_path / "run")) == 1


@pytest.mark.slow
def test_a_client_without_widgets_is_waited_for_once_and_a_wrapped_gatherer_ends_with_its_cell(tmp_path):
    cell = """
import time, helpers, rlhp
inner, waits = rlhp.NotebookGatherer(), []
def timed(left, right):
    began = time.monotonic()
    choice = inner(left, right)
    waits.append(time.monotonic() - began)
    return choice
timed.needs_video = True
run = rlhp.train('run', helpers.quick(labels=5), gatherer=timed)
assert waits[0] < 15 and min(waits[1:]) < 1, waits
"""
    with kernel_in(tmp_path) as run_cell:
        saved, _ = run_cell(cell, "12121")
    assert [output["text/plain"] for output in saved] == ["Labeling has ended. Your answers are stored."]


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_tutorial_bears_an_early_quit_and_then_runs_to_the_agents_video_and_a_plot(tmp_path, path):
    """As written, but for smaller budgets."""
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [
        re.sub(r"steps=[\d_]{5,}", "steps=6144", re.sub(r"labels=\d+", "labels=5", cell.source))
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]
    with kernel_in(tmp_path) as run_cell:
        early = str([run_cell(cell, ["quit"])[0] for cell in cells])
        assert "<video" not in early and "No round has been filmed yet" in early
        outputs = [output for cell in cells for output in run_cell(cell, itertools.cycle("12"))[0]]
    assert {rlhp.open_run(run).status()["state"] for run in tmp_path.glob("runs/*")} == {"finished"}
    assert "data:video/mp4" in outputs[-2]["text/html"] and "image/png" in outputs[-1]


def test_outside_a_notebook_it_says_how_to_start_one_and_points_to_the_page():
    with pytest.raises(rlhp.RlhpError, match=r"make notebook.*jupyter lab.*browser instead, run: rlhp train"):
        rlhp.NotebookGatherer()
