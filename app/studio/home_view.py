"""The studio's home: a card for each run."""

from typing import Any

import streamlit as st

from rlhp.app.labeling_api import clip_url
from rlhp.app.studio.contents import MOST_FOLDERS
from rlhp.app.studio.summaries import Summary, newest_first, summarise
from rlhp.app.studio.widgets import link
from rlhp.app.studio.workspace import RESUMABLE, Workspace, base_of, key_of
from rlhp.app.viewer import literal, mount

RUNS_A_PAGE, CARD_WIDTH = 12, 296
LONGEST_TEXT = 140
COLOURS: dict[str, Any] = {"finished": "green", "failed": "red", "stopped": "gray", "paused": "orange"}


def show_home(workspace: Workspace, new_run: Any) -> None:
    found = workspace.contents(fresh=True)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if st.button("Start a run", type="primary"):
            st.switch_page(new_run)
        names, page = found.runs, 1
        if len(names) > RUNS_A_PAGE:
            wanted = st.text_input("Find by name", width=220).strip().casefold()
            names = [name for name in names if wanted in name.casefold()]
            pages = max(-(-len(names) // RUNS_A_PAGE), 1)
            page = st.number_input(f"Page, of {pages:,}", 1, pages, width=150, key=f"page-{wanted}-{pages}")
        literal(f"{len(names):,} run{'' if len(names) == 1 else 's'} in {workspace.root}", faint=True)
    if not found.whole:
        st.warning(f"Only the nearest {MOST_FOLDERS:,} folders were looked into. Start the studio in a smaller one.")
    if not found.runs:
        st.info("No runs yet. Start one here, or from a terminal: it shows up either way.")
    _show_cards(workspace, newest_first(workspace, names)[(page - 1) * RUNS_A_PAGE : page * RUNS_A_PAGE], found.runs)


@st.fragment(run_every=2)
def _show_cards(workspace: Workspace, names: list[str], known: list[str]) -> None:
    """They keep their order until a run comes or goes."""
    if workspace.contents().runs != known:
        st.rerun()
    with st.container(horizontal=True, key="cards"):
        for name in names:
            with st.container(
                border=True, width=CARD_WIDTH, height="stretch", gap="xsmall", key=f"card-{key_of(name)}"
            ):
                if isinstance(summary := summarise(workspace, name), str):
                    literal(name, bold=True)
                    st.badge("Cannot be opened", color="red")
                    literal(summary, faint=True)
                else:
                    _show_card(workspace, name, summary)


def _show_card(workspace: Workspace, name: str, summary: Summary) -> None:
    progress, base = summary.progress, base_of(name)
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        link(name, f"{base}/")
        st.badge(progress.state.title(), color=COLOURS.get(progress.state, "blue"))
    literal(summary.subject, faint=True)
    if progress.task:
        literal(_short(progress.task))
    if summary.video:
        clip = {"url": f"{base}{clip_url(summary.video)}", "title": "", "markable": summary.kind == "preferences"}
        clip["steer"] = f"{base}/steer?clip={summary.video}"
        mount("gallery", {"clips": [clip], "single": True}, key=f"video-{key_of(name)}")
    elif summary.has_agent:
        literal("Its agent is filmed when you open it.", faint=True)
    for done, total, unit in (
        (progress.labels, progress.label_budget, "labels"),
        (progress.steps, progress.step_budget, progress.unit),
    ):
        if total:
            st.progress(min(done / total, 1.0), f"{done:,} of {total:,} {unit}")
    if summary.verdict or progress.state != "finished":
        said = f"{progress.message} {progress.advice.removesuffix(RESUMABLE)}"
        literal(said if progress.state == "failed" else summary.verdict or said, faint=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        link("Open", f"{base}/", button=True)
        if summary.running:
            st.button("Stop", f"stop-{key_of(name)}", on_click=workspace.stop, args=(name,))
        elif summary.resume:
            st.button("Resume", f"resume-{key_of(name)}", on_click=workspace.run, args=(name, [summary.resume]))


def _short(text: str) -> str:
    return text if len(text := " ".join(text.split())) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
