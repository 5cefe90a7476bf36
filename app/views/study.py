"""The Study view: the participants' link, a preview, the settings, and the pairs with a known answer."""

import html
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import streamlit as st

from rlhp.app.views.viewer import Viewer, figures, literal, mount, public_address
from rlhp.config.derived import quota_of
from rlhp.config.merging import differing, updated
from rlhp.config.schema import Config
from rlhp.errors import InputError
from rlhp.plurals import counted
from rlhp.runs import settings
from rlhp.storage import participants, queries, study_pairs
from rlhp.storage.history import Label
from rlhp.storage.labels import totals
from rlhp.storage.study_pairs import ANSWERS, StudyPair
from rlhp.storage.tokens import preview_token, renew_tokens, study_token
from rlhp.studies.design import NAMES, Design
from rlhp.studies.path import CONSENT
from rlhp.studies.roster import status_of

LOCAL = ("localhost", "127.0.0.1", "::1")
NO_ROOM = {
    "closed": "The study is closed to newcomers. To open it, raise Most participants.",
    "full": "Every place is taken. To make room for a newcomer, raise Labels in all.",
    "stopped": "The run is stopped, so no pairs are made, and nobody can join or preview. Resume it: in the studio, "
    "that is in Manage.",
}


def show_study(viewer: Viewer) -> None:
    config = viewer.folder.read_config()
    _show_link(viewer)
    _show_standing(viewer)
    _show_form(viewer, config)
    _show_known(viewer)
    st.subheader("Publish", anchor=False)
    st.caption("This replaces every id and name, and keeps the key in the run's folder.")
    st.code(f"rlhp export {shlex.quote(str(viewer.folder.path))} DIR --anonymous", language=None, wrap_lines=True)


def _show_link(viewer: Viewer) -> None:
    st.subheader("The participants' link", anchor=False)
    link, preview = (
        public_address(viewer, f"/study/?token={one(viewer.folder)}") for one in (study_token, preview_token)
    )
    st.code(link, language=None, wrap_lines=True)
    if urlsplit(link).hostname in LOCAL:
        st.caption("That address works on this machine alone. Open this page through your proxy to get the public one.")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html(f'<a class="rlhp-button" target="_blank" href="{html.escape(preview)}">Preview</a>', width="content")
        if st.button("Renew this link", help="The old link stops working at once, also for those who are under way."):
            renew_tokens(viewer.folder, ("study",))
            st.rerun()


@st.fragment(run_every=3)
def _show_standing(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        design = Design(viewer.folder, db, config := viewer.folder.read_config())
        states, here = Counter(map(status_of, participants.every(db).values())), len(participants.present(db))
        lacking, room, given = design.lacking(), design.room(), viewer.place.progress(db, config).labels
    with st.container(key="problem-study" if lacking else "study-open"):
        if lacking:
            literal(f"The study is not open yet. {lacking}")
        elif room in NO_ROOM and not (here and room == "full"):
            literal(NO_ROOM[room], bold=room == "stopped")
    counts = {"Here now": here, "Finished": states["finished"], "Unfinished": states["unfinished"]}
    counts |= {"Withdrew": states["withdrew"], "Labels": given}
    figures({title: f"{count:,}" for title, count in counts.items()})


def _show_form(viewer: Viewer, config: Config) -> None:
    own, number = config.study, dict[str, Any](width=170)
    with st.form("study"):
        task = st.text_area("Instructions, in Markdown. The first paragraph also stands above the clips", config.task)
        study: dict[str, Any] = {"consent": st.text_area("Consent text, in Markdown", own.consent, placeholder=CONSENT)}
        with st.container(horizontal=True):
            labels = st.number_input("Labels in all", 1, 10**6, config.labels, 10, **number)
            study["quota"] = st.number_input("Pairs for each person", 1, 1000, quota_of(own), **number)
            study["raters"] = st.number_input("People for each pair", 1, 100, own.raters, **number)
            study["participants"] = st.number_input("Most participants", 0, 10_000, own.participants, **number)
        with st.container(horizontal=True):
            for key, title in (("practice", "Practice pairs"), ("checks", "Attention checks")):
                study[key] = st.number_input(title, 0, 100, getattr(own, key), placeholder="All you make", **number)
            study["key_frames"] = st.number_input("Key frames", 0, 8, own.key_frames, **number)
        study["reasons"] = st.checkbox("Ask for a reason after each answer", own.reasons)
        with st.container(horizontal=True):
            typed = st.text_input("The link's parameter for the id", own.id_parameter or "", placeholder="PROLIFIC_PID")
            finish = st.text_input("Finish link", own.finish_url or "", placeholder="None: each gets a code")
        if st.form_submit_button("Save", type="primary"):
            study |= {"id_parameter": typed.strip() or None, "finish_url": finish.strip() or None}
            st.session_state["study-saved"] = _save(viewer, config, {"task": task, "labels": labels, "study": study})
            st.rerun()
        literal(st.session_state.pop("study-saved", ""), bold=True)
    with viewer.folder.connect() as db:
        quota, left = Design(viewer.folder, db, config).load.pairs, config.labels - totals(db)[0]
    if left > 0:
        people = counted(-(-left // max(quota, 1)), "more participant")
        literal(f"The budget has {counted(left, 'label')} left, which takes at least {people}.", faint=True)


def _save(viewer: Viewer, config: Config, typed: Mapping[str, Any]) -> str:
    """Only what was edited."""
    try:
        edited = differing(config, updated(config, typed))
        study = {key: value for key, value in typed["study"].items() if f"study.{key}" in edited}
        with viewer.folder.connect() as db:
            settings.edit(viewer.folder, db, {key: typed[key] for key in edited if key in typed} | {"study": study})
    except InputError as error:
        return f"Nothing was saved. {error}"
    return "Saved. It applies at once."


def _show_known(viewer: Viewer) -> None:
    st.subheader("Practice pairs and attention checks", anchor=False)
    st.caption("To make one, answer a clear pair in Label, find it in Review, and press Use in the study.")
    with viewer.folder.connect() as db:
        known = [(one, queries.get_query(db, at)) for at, one in study_pairs.known(db).items()]
        shown = [(one, [viewer.clip(db, clip) for clip in query.clips]) for one, query in known if query]
        results = {one.query_id: participants.results_of(db, one.query_id) for one, _ in shown}
    for first in range(0, len(shown), 3):
        for column, (pair, clips) in zip(st.columns(3), shown[first:], strict=False):
            with column.container(border=True):
                literal(f"{NAMES[pair.use][1].capitalize()}: pair {pair.query_id}", bold=True)
                sides = zip(clips, ("left", "right"), strict=True)
                view = [clip | {"title": side.title(), "chosen": pair.answer == side} for clip, side in sides]
                mount("gallery", {"clips": view, "together": True}, key=f"known-{pair.query_id}")
                literal(pair.explanation, faint=True)
                _offer_removal(viewer, pair.query_id, *results[pair.query_id])


def _offer_removal(viewer: Viewer, query_id: int, failed: int, judged: int) -> None:
    def remove(forgive: bool) -> None:
        with viewer.folder.connect() as db:
            study_pairs.remove(db, query_id, forgive=forgive)

    if judged:
        literal(f"Failed by {failed:,} of {judged:,}.", faint=True)
    with st.container(horizontal=True):
        st.button("Remove", f"remove-{query_id}", "Nobody else gets it.", remove, (False,))
        if failed:
            st.button("Remove and forgive", f"forgive-{query_id}", "It counts for nobody.", remove, (True,))


def offer_for_study(viewer: Viewer, query_id: int, label: Label) -> None:
    """In Review. The label's choice becomes the right answer."""
    key = f"explanation-{label.id}"

    def make(use: Any) -> None:
        with viewer.folder.connect() as db:
            study_pairs.store(db, StudyPair(query_id, use, label.choice, st.session_state[key] * (use == "practice")))
        st.session_state["review-message"] = f"Pair {query_id} is now for the study's {NAMES[use][0]}."

    with st.expander("Use in the study"), st.form(f"use-{label.id}", border=False):
        st.text_input("Explanation, for a practice pair", key=key, max_chars=2000, placeholder="The cup stays upright.")
        st.caption("Participants see the clips on either side, so do not write left or right.")
        with st.container(horizontal=True):
            st.form_submit_button("As a practice pair", on_click=make, args=("practice",))
            st.form_submit_button(
                "As an attention check", on_click=make, args=("check",), disabled=label.choice not in ANSWERS["check"]
            )
