"""The Steer view: watch the agent, and mark what it does well or badly."""

import streamlit as st
from sqlite_utils import Database

from rlhp.app.server.labeling_api import clip_url
from rlhp.app.views.viewer import Viewer, literal, mount
from rlhp.storage import clips, rounds, steering
from rlhp.storage.videos import NEW_EPISODE, Videos
from rlhp.wording.progress import message, tally

CHOSEN = "steer-clip"


def show_steer(viewer: Viewer) -> None:
    state, videos = st.session_state, Videos(viewer.folder)
    with viewer.folder.connect() as db:
        linked = st.query_params.get("clip", "")
        wanted = state.pop("steer-next", None) or state.get(CHOSEN)
        wanted = wanted or (int(linked) if linked.isdecimal() and len(linked) < 16 else None)
        stages = [stage.showcase for stage in rounds.showcases(db)]
        chosen = next((clip for clip in (wanted, *stages[::-1]) if clip and steering.keep(db, videos, clip)), None)
        titles = {clip: _title(db, clip) for clip in sorted({*stages, *steering.opened(db)}, reverse=True)}
        digest = chosen and clips.digest_of(db, chosen)
    if wanted and chosen != wanted:
        st.toast("The trainer has dropped that video since.")
    with st.container(horizontal=True):
        if chosen:
            state[CHOSEN], st.query_params["clip"] = chosen, str(chosen)
            st.selectbox(
                "Video", titles, format_func=titles.__getitem__, key=CHOSEN, width=290, label_visibility="collapsed"
            )
        _show_filming(viewer, chosen)
    if chosen is None:
        st.info("No video yet. The agent is filmed once it has trained for a round.")
        return
    clip = {"id": chosen, "url": clip_url(chosen), "digest": digest}
    mount("marker", {"run": viewer.place.identity, "name": viewer.name, "clip": clip}, key="marker")


def _title(db: Database, clip_id: int) -> str:
    number = clips.round_of(db, clip_id)
    steps = next((one.steps for one in rounds.all_rounds(db) if one.number == number), None)
    return f"Video {clip_id}: " + ("imported" if number is None else f"after {steps or 0:,} steps")


@st.fragment(run_every=1)
def _show_filming(viewer: Viewer, chosen: int | None) -> None:
    state, videos = st.session_state, Videos(viewer.folder)
    filming = videos.is_requested(NEW_EPISODE)
    with viewer.folder.connect() as db:
        stages, opened, progress = rounds.showcases(db), steering.opened(db), viewer.place.progress(db)
    if "steer-known" in state and not filming:
        known = state.pop("steer-known")
        if new := [clip for clip in opened if clip not in known]:
            state["steer-next"] = new[0]
            st.rerun()
    if stages and chosen is None:
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="center"):
        if chosen and stages and stages[-1].showcase > chosen and st.button("See the newest agent"):
            state["steer-next"] = stages[-1].showcase
            st.rerun()
        if chosen:
            st.button(
                "Filming…" if filming else "Film a new episode",
                help="The newest agent, from another start.",
                disabled=filming,
                on_click=_film,
                args=(videos, opened),
            )
        if viewer.resume:
            viewer.resume(viewer)
        far = tally(progress.steps, progress.step_budget, "steps")
        why = message(progress) if progress.state == "waiting" else ""
        literal(f"Trainer: {progress.state}, at {far}. {why}", faint=True)
    if failure := videos.failure(NEW_EPISODE):
        with st.container(key="problem-filming"):
            literal(f"No new episode: {failure.rstrip('.')}.")


def _film(videos: Videos, known: list[int]) -> None:
    videos.remove(NEW_EPISODE)  # the last failure
    videos.request(NEW_EPISODE)
    st.session_state["steer-known"] = known
