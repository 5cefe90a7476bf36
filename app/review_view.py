"""The Review view: every label with its clips, to change or retract."""

import time
from typing import Any

import streamlit as st

from rlhp.app.desk import gallery_view
from rlhp.app.viewer import Viewer, literal, mount
from rlhp.storage import review, team
from rlhp.storage.review import Entry
from rlhp.types import CHOICES, Choice

LABELS_A_PAGE = 6
WORDS: dict[Choice, str] = {"left": "Left", "right": "Right", "tie": "Tie", "skip": "Skip"}
ORDERS = ("Doubtful first", "Newest first")


def show_review(viewer: Viewer) -> None:
    if message := st.session_state.pop("review-message", None):
        st.toast(message)
    with viewer.folder.connect() as db, st.container(horizontal=True, vertical_alignment="bottom"):
        labeler, suspect_first = (viewer.name, False)  # a labeler sees their own, and not the model's view of them
        if viewer.owner:
            labeler = st.selectbox("Labeler", team.names(db), index=None, placeholder="Everyone", width=170)  # type: ignore[assignment]
        choice = st.selectbox("Choice", CHOICES, index=None, placeholder="Any", format_func=str.title, width=150)
        if viewer.owner:
            suspect_first = st.selectbox("Order", ORDERS, width=170) == ORDERS[0]
        total = review.count(db, labeler=labeler, choice=choice)
        pages = max(-(-total // LABELS_A_PAGE), 1)
        # No upper bound on the widget: it would start again at 1 whenever a label arrives.
        page = min(st.number_input("Page", 1, width=150, key=f"page-{labeler}-{choice}-{suspect_first}"), pages)
        st.caption(f"Page {page:,} of {pages:,} · {total:,} label{'s' * (total != 1)}", width="content")
        found = review.entries(
            db,
            labeler=labeler,
            choice=choice,
            suspect_first=suspect_first,
            offset=(page - 1) * LABELS_A_PAGE,
            limit=LABELS_A_PAGE,
        )
        views = [gallery_view(db, (entry.left_clip, entry.right_clip)) for entry in found]
    if not found:
        st.info("No labels here yet." if choice is None else "No labels match.")
    for first in range(0, len(found), 2):
        for column, entry, view in zip(st.columns(2), found[first:], views[first:], strict=False):
            with column.container(border=True):
                _show_entry(viewer, entry, view)


def _show_entry(viewer: Viewer, entry: Entry, view: list[dict[str, Any]]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        literal(f"{entry.labeler} · pair {entry.query_id} · {_ago(entry.created_at)}", faint=True)
        if viewer.owner and entry.disputed:
            st.badge("People disagree", color="orange")
        if viewer.owner and entry.doubt > 0.5:
            st.badge(f"Model doubts it: {min(entry.doubt, 0.99):.0%}", color="violet")
    clips = [
        clip | {"title": WORDS[side], "chosen": entry.choice == side} for clip, side in zip(view, CHOICES, strict=False)
    ]
    mount("gallery", {"clips": clips, "together": True}, key=f"clips-{entry.id}")
    with st.container(horizontal=True):
        # Callbacks, because by the next rerun new labels may have moved this entry off the page.
        for choice in ("left", "tie", "right"):
            st.button(
                WORDS[choice],
                key=f"{choice}-{entry.id}",
                type="primary" if entry.choice == choice else "secondary",
                on_click=None if entry.choice == choice else _revise,
                args=(viewer, entry, choice),
            )
        st.button("Retract", key=f"retract-{entry.id}", type="tertiary", on_click=_revise, args=(viewer, entry, None))
        if entry.choice == "skip":
            st.badge("Skipped", color="gray")


def _revise(viewer: Viewer, entry: Entry, choice: Choice | None) -> None:
    with viewer.folder.connect() as db:
        done = review.revise(db, entry.id, choice, by=viewer.name, owner=viewer.owner)
    outcome = f"is now “{WORDS[choice]}”" if choice else "is retracted, and will be asked again"
    st.session_state["review-message"] = (
        f"Pair {entry.query_id} {outcome}." if done else "That label had already changed."
    )


def _ago(when: float) -> str:
    seconds = time.time() - when
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // size)) > 0:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"
