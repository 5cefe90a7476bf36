"""The Compare view: choose two agents to put before people."""

from pathlib import Path

import streamlit as st

from rlhp.app.studio import commands, contents
from rlhp.app.studio.new_run_view import MOST_LABELS, ask_environment
from rlhp.app.studio.summaries import newest_first
from rlhp.app.studio.widgets import LONGEST_TASK, ask_name, begin, problem
from rlhp.app.studio.workspace import Workspace, key_of
from rlhp.comparing.win_rate import FEWEST_TO_WIN
from rlhp.errors import RlhpError
from rlhp.storage import rounds
from rlhp.storage.folder import RunFolder


def show_compare(workspace: Workspace) -> None:
    found = workspace.contents()
    runs = [name for name in newest_first(workspace, found.runs) if workspace.folder(name).kept_rounds()]
    if not (sources := [*runs, *found.agents]):
        st.info("There is no agent to compare yet. A run has one once it has trained for a round.")
        return
    linked = next((at for at, name in enumerate(sources) if key_of(name) == st.query_params.get("first")), None)
    with st.container(width=760):
        st.caption(
            "Both agents play from the same starts, on sides drawn by lot, and nobody is told which is which. "
            "An agent is a round of a run, an export, or an expert's zip."
        )
        left, right = st.columns(2)
        with left:
            first = _ask_agent(workspace, "A", sources, runs, linked, other=None)
        with right:
            second = _ask_agent(workspace, "B", sources, runs, None, other=first)
        if first and first == second:
            st.warning("A and B are the same agent. That tests only the labelers: neither should win.")
        only_zips = first and second and first.endswith(".zip") and second.endswith(".zip")
        env = ask_environment(workspace) if only_zips else None
        task = st.text_area("Task", placeholder="By default, that of A's run.", max_chars=LONGEST_TASK, height=68)
        budget = st.number_input("Answers, at most", 1, MOST_LABELS, 50, 10, width=200)
        if budget < FEWEST_TO_WIN:
            st.caption(f"That is too few to name a winner, which takes {FEWEST_TO_WIN} at least.")
        pair = "-vs-".join(contents.slug(Path(one or "agent").name) for one in (first, second))
        name = ask_name(workspace, f"comparisons/{pair}", key="compare")
        wanted = commands.new_comparison(name or "-", (first or "-", second or "-"), env=env, task=task, budget=budget)
        begin(workspace, "Compare", name if first and second else None, wanted, key="compare")


def _ask_agent(
    workspace: Workspace, letter: str, sources: list[str], runs: list[str], index: int | None, *, other: str | None
) -> str | None:
    name = st.selectbox(f"Agent {letter}", sources, index=index, key=f"agent-{letter}")
    if name is None or name not in runs:
        return name
    try:
        with (folder := RunFolder.open(workspace.root / name)).connect() as db:
            kept = [one for one in rounds.all_rounds(db)[::-1] if one.number in folder.kept_rounds()]
    except RlhpError as error:
        problem(str(error), key=letter)
        return None
    titles = {name: f"The newest: {kept[0].steps:,} steps" if kept else "The newest"}
    titles |= {f"{name}@{one.number}": f"Round {one.number}: {one.steps:,} steps" for one in kept[1:]}
    oldest = len(titles) - 1 if name == other else 0  # against its own newest agent
    return st.selectbox(f"Round of {letter}", titles, oldest, titles.__getitem__, key=f"round-{letter}-{key_of(name)}")
