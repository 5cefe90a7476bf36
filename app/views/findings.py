"""Did it work? The findings, and the agent from several starts."""

import streamlit as st

from rlhp.app.views.viewer import Viewer, literal, mount
from rlhp.kinds import kind_of
from rlhp.runs import settings
from rlhp.storage import rounds, starts
from rlhp.storage.videos import STARTS, Videos


def show_findings(viewer: Viewer, *, otherwise: str = "") -> None:
    with viewer.folder.connect() as db:
        findings = kind_of(db, config := viewer.folder.read_config()).findings(db, config)
    with st.container():  # always there, or Streamlit would draw everything below it anew
        for finding in findings:
            with st.container(key=f"finding-{finding.kind}"):
                literal(finding.text)
                if finding.steps and (viewer.start or viewer.folder.has_trainer()):
                    st.button(f"Train for {finding.steps:,} steps", on_click=_go_on, args=(viewer, finding.steps))
        if otherwise and not findings:
            literal(otherwise, faint=True)


def _go_on(viewer: Viewer, steps: int) -> None:
    with viewer.folder.connect() as db:
        settings.edit(viewer.folder, db, {"steps": steps})
    if viewer.start:
        viewer.start(viewer)


@st.fragment(run_every=2)
def show_starts(viewer: Viewer) -> None:
    """A trainer's agent keeps changing, so a newer one is filmed by itself only once it has finished."""
    videos = Videos(viewer.folder)
    with viewer.folder.connect() as db:
        (number, filmed), history = starts.filmed(db), rounds.all_rounds(db)
        is_resting = viewer.place.progress(db).state in ("finished", "stopped", "failed")
        clips = [viewer.clip(db, clip) | {"title": ""} for clip in filmed]
    if not history:
        st.info("The agent is filmed once it has trained for a round.")
        return
    is_newest = number == history[-1].number and len(filmed) == starts.COUNT
    if not is_newest and (is_resting or not filmed):
        videos.request(STARTS)
    filming = videos.is_requested(STARTS)
    with st.container(horizontal=True, vertical_alignment="center"):
        if failure := videos.failure(STARTS):
            literal(f"It could not be filmed: {failure.rstrip('.')}.", bold=True)
        elif filming:
            literal(f"Filming the agent from {starts.COUNT} starts: {len(filmed) % starts.COUNT} done…", faint=True)
        else:
            steps = next((one.steps for one in history if one.number == number), 0)
            literal(f"The agent after {steps:,} steps, from {starts.COUNT} starts.", faint=True)
        if not (is_newest or filming):
            st.button("Film the newest agent", on_click=_film, args=(videos,))
    if len(clips) == starts.COUNT:
        mount("gallery", {"clips": clips, "together": True, "grid": True}, key="starts")


def _film(videos: Videos) -> None:
    videos.remove(STARTS)  # the last failure
    videos.request(STARTS)
