"""The gatherer and the tutorials, in a real kernel."""

import contextlib
import itertools
import re
import sys

import nbformat
import pytest
from helpers import ROOT, environ, live_labels, sql
from jupyter_client.manager import KernelManager

import rlhp


@contextlib.contextmanager
def kernel_in(folder):
    """Yields a function that runs a cell, and returns what the notebook would save and what each prompt showed."""
    manager = KernelManager()
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel(cwd=folder, env=environ())
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(60)

    def run_cell(source, answers=()):
        saved, shown, answers, errors = [], [], iter(answers), []

        def on_output(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "clear_output":
                saved.clear()
            elif kind in ("display_data", "execute_result"):
                saved.append(content["data"])
                shown.append(content["data"].get("text/html", ""))
            elif kind == "error":
                errors.append("\n".join(content["traceback"]))

        client.execute_interactive(
            source,
            allow_stdin=True,
            output_hook=on_output,
            stdin_hook=lambda _: client.input(next(answers)),
            timeout=240,
        )
        assert errors == []
        return saved, [text for text in shown if "<video" in text]

    try:
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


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
        assert "base64" not in str(saved)
        run_cell(cell, "1212")
    status = rlhp.open_run(tmp_path / "run").status()
    assert (status["state"], status["labels"]) == ("finished", 6)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs_to_the_agents_video_and_a_plot(tmp_path, path):
    """As written, but for smaller budgets."""
    notebook, outputs = nbformat.read(path, as_version=4), []
    nbformat.validate(notebook)
    with kernel_in(tmp_path) as run_cell:
        for cell in notebook.cells:
            if cell.cell_type == "code":
                source = re.sub(r"steps=[\d_]{5,}", "steps=6144", re.sub(r"labels=\d+", "labels=5", cell.source))
                outputs += run_cell(source, itertools.cycle("12"))[0]
    assert {rlhp.open_run(run).status()["state"] for run in tmp_path.glob("runs/*")} == {"finished"}
    assert "data:video/mp4" in outputs[-2]["text/html"] and "image/png" in outputs[-1]


def test_outside_a_notebook_it_points_to_the_page():
    with pytest.raises(rlhp.RlhpError, match="browser instead, run: rlhp train"):
        rlhp.NotebookGatherer()
