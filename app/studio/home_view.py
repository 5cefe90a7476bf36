"""The studio's home: a card for each run."""

import math
from typing import Any

import streamlit as st

from rlhp.app.server.labeling_api import clip_url
from rlhp.app.studio.contents import MOST_FOLDERS
from rlhp.app.studio.summaries import Summary, newest_first, summarise
from rlhp.app.studio.workspace import Workspace, base_of
from rlhp.app.views.viewer import address, literal, mount
from rlhp.wording.progress import standing, tally, verdict

RUNS_A_PAGE = 12
LONGEST_TEXT = 140


def show_home(workspace: Workspace, new_run: Any) -> None:
    found = workspace.contents(fresh=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Start a run", type="primary"):
            st.switch_page(new_run)
        literal(f"{len(found.runs):,} run{'' if len(found.runs) == 1 else 's'} in {workspace.root}", faint=True)
    if not found.whole:
        st.warning(f"Only the nearest {MOST_FOLDERS:,} folders were looked into. Start the studio in a smaller one.")
    if not found.runs:
        st.info("No runs yet. Start one here, or from a terminal: it shows up either way.")
    st.session_state.setdefault("listed", ("", 0))
    _show_cards(workspace, newest_first(workspace, found.runs))


@st.fragment(run_every=2)
def _show_cards(workspace: Workspace, names: list[str]) -> None:
    """They keep their order until a run comes or goes.

    As Streamlit's own elements, they would take a second to draw.
    """
    if set(workspace.contents().runs) != set(names):
        st.rerun()
    wanted, page = st.session_state["listed"] if (many := len(names) > RUNS_A_PAGE) else ("", 0)
    matching = [name for name in names if wanted.strip().casefold() in name.casefold()]
    pages = max(math.ceil(len(matching) / RUNS_A_PAGE), 1)
    page = min(max(page, 0), pages - 1)
    cards = [_card(name, summarise(workspace, name)) for name in matching[page * RUNS_A_PAGE :][:RUNS_A_PAGE]]
    shown = {"cards": cards, "many": many, "wanted": wanted, "page": page, "pages": pages}
    mount("cards", shown, key="cards", receive=lambda sent: _receive(workspace, **sent))


def _receive(workspace: Workspace, action: str, name: str, page: int = 0) -> None:
    if action == "List":
        st.session_state["listed"] = name, page
    elif name in workspace.contents().runs and isinstance(summary := summarise(workspace, name), Summary):
        if action == "Stop":
            workspace.stop(name)
        elif summary.resume:
            workspace.run(name, [summary.resume])


def _card(name: str, summary: Summary | str) -> dict[str, Any]:
    """For web/cards.js."""
    if isinstance(summary, str):
        return {"name": name, "state": "cannot be opened", "said": summary, "bars": []}
    progress, base = summary.progress, address(base_of(name))
    said = "" if progress.state == "finished" else standing(progress, beside_resume_button=True)
    bars = (
        (progress.labels, progress.label_budget, "labels"),
        (progress.steps, progress.step_budget, progress.unit),
    )
    return {
        "name": name,
        "href": f"{base}/",
        "state": progress.state,
        "subject": summary.subject,
        "task": _short(progress.task),
        "video": summary.video and f"{base}{clip_url(summary.video)}",
        "unfilmed": summary.has_agent and not summary.video,
        "steer": summary.video and summary.offers.takes_marks and f"{base}/steer?clip={summary.video}",
        "bars": [(done / total, tally(done, total, unit)) for done, total, unit in bars if total],
        "said": verdict(progress.verdict) if progress.verdict and progress.state != "failed" else said,
        "action": _action(summary),
    }


def _action(summary: Summary) -> str:
    if summary.progress.state == "stopping":
        return ""
    return "Stop" if summary.running else "Resume" if summary.resume else ""


def _short(text: str) -> str:
    return text if len(text := " ".join(text.split())) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
