"""The Review view: every label with its clips, and its history, to correct, retract or restore."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import streamlit as st

from rlhp.app.views.marks_review import show_marks
from rlhp.app.views.study import offer_for_study
from rlhp.app.views.viewer import Viewer, ago, literal, mount, show_if_out_of_date
from rlhp.config.derived import is_study
from rlhp.storage import catalog, clips, history, marks, participants, review, study_pairs, team
from rlhp.storage.history import Label
from rlhp.storage.review import Counts, Entry, Filter, Kind
from rlhp.studies.design import NAMES
from rlhp.types import CHOICES, Choice

LABELS_A_PAGE = 6
WORDS: dict[Choice, str] = {"left": "Left", "right": "Right", "tie": "Tie", "skip": "Skip"}
KINDS: tuple[Kind, ...] = ("changed", "retracted")
SHOWN = ("Labels", "Marks")
ORDERS = ("Doubtful first", "Newest first")


def show_review(viewer: Viewer) -> None:
    if message := st.session_state.pop("review-message", None):
        st.toast(message)
    show_if_out_of_date(viewer)
    with viewer.folder.connect() as db:
        marked = marks.every(db) if viewer.marks else []
    if (
        marked
        and st.segmented_control("Show", SHOWN, default=SHOWN[0], required=True, label_visibility="collapsed")
        == "Marks"
    ):
        show_marks(viewer, marked)
    else:
        _show_labels(viewer, in_place=bool(message))


def _show_labels(viewer: Viewer, *, in_place: bool) -> None:
    with viewer.folder.connect() as db, st.container(horizontal=True, vertical_alignment="bottom"):
        labeler, suspect_first = (viewer.name, False)  # a labeler sees their own, and not the model's view of them
        if viewer.owner:
            options = {"index": None, "placeholder": "Everyone", "width": 170, "key": "review-labeler"}
            labeler = st.selectbox("Labeler", team.names(db), format_func=viewer.shown, **options)  # type: ignore[call-overload]
        choice = st.selectbox("Choice", CHOICES, index=None, placeholder="Any", format_func=str.title, width=150)
        kind = st.selectbox("History", KINDS, index=None, placeholder="Any", format_func=str.title, width=150)
        if viewer.owner:
            suspect_first = st.selectbox("Order", ORDERS, width=170) == ORDERS[0]
        chosen = Filter(labeler, choice, kind)
        total = sum(astuple(counts := review.count(db, chosen)))
        pages, key = max(-(-total // LABELS_A_PAGE), 1), f"page-{chosen}-{suspect_first}"
        # Not the widget's own upper bound: it would start again at 1 whenever a label arrives.
        if st.session_state.get(key, 1) > pages:
            st.session_state[key] = pages
        page = st.number_input("Page", 1, width=150, key=key)
        st.caption(f"Page {page:,} of {pages:,} · {_breakdown(counts)}", width="content")
        offset = (page - 1) * LABELS_A_PAGE
        if in_place:  # a label that was just changed keeps its place, so that the change can be seen and undone
            found = review.again(db, st.session_state["review-shown"])
        else:
            found = review.entries(db, chosen, suspect_first=suspect_first, offset=offset, limit=LABELS_A_PAGE)
        st.session_state["review-shown"] = found
        views = [[viewer.clip(db, clip) for clip in (entry.left_clip, entry.right_clip)] for entry in found]
    if not found:
        st.info("No labels here yet." if choice is None and kind is None else "No labels match.")
    for first in range(0, len(found), 2):
        for column, entry, view in zip(st.columns(2), found[first:], views[first:], strict=False):
            with column.container(border=True):
                _show_entry(viewer, entry, view)


def _breakdown(counts: Counts) -> str:
    others = {"skipped": counts.skips, "left out": counts.left_out, "retracted": counts.retracted}
    parts = (f"{count:,} {what}" for what, count in others.items() if count)
    return ", ".join([f"{counts.labels:,} label{'' if counts.labels == 1 else 's'}", *parts])


def _show_entry(viewer: Viewer, entry: Entry, view: list[dict[str, Any]]) -> None:
    label = entry.label
    editable = history.may_change(entry.history, by=viewer.name, owner=viewer.owner)
    with viewer.folder.connect() as db:
        known = study_pairs.known(db).get(entry.query_id) if viewer.owner else None
        reason = participants.reason_for(db, entry.query_id, entry.subject)
    with st.container(horizontal=True, vertical_alignment="center"):
        literal(
            f"{viewer.shown(entry.subject)} · pair {entry.query_id} · {ago(entry.history[0].created_at)}", faint=True
        )
        for title, colour in _badges(entry, owner=viewer.owner):
            st.badge(title, color=colour)
        if known and known.answer:
            st.badge(f"{NAMES[known.use][1].capitalize()}, answer: {WORDS[known.answer]}", color="green")
    shown = [
        clip | {"title": WORDS[side] + _episode(viewer, clip["id"]), "chosen": entry.live and label.choice == side}
        for clip, side in zip(view, CHOICES, strict=False)
    ]
    mount("gallery", {"clips": shown, "together": True}, key=f"clips-{entry.history[0].id}")
    if entry.live:
        with st.container(horizontal=True):
            # Callbacks, because by the next rerun new labels may have moved this entry off the page.
            for choice in ("left", "tie", "right", None):
                st.button(
                    WORDS[choice] if choice else "Retract",
                    key=f"{choice}-{entry.id}",
                    type="tertiary" if choice is None else "primary" if label.choice == choice else "secondary",
                    disabled=not editable,
                    on_click=None if label.choice == choice else _revise,
                    args=(viewer, entry, choice),
                )
    if reason:
        literal(f"Their reason: {reason}", faint=True)
    if viewer.owner and entry.live and label.choice != "skip" and is_study(viewer.folder.read_config()):
        offer_for_study(viewer, entry.query_id, label)
    for one in entry.history if len(entry.history) > 1 or label.decisions else ():
        with st.container(horizontal=True, vertical_alignment="center"):
            is_live = entry.live and one.id == entry.id
            literal(_story(viewer, one, is_live), faint=not is_live)
            if not is_live:
                st.button(
                    "Restore", f"restore-{one.id}", disabled=not editable, on_click=_restore, args=(viewer, entry, one)
                )


def _episode(viewer: Viewer, clip_id: int) -> str:
    """For the owner alone: a name could sway a labeler."""
    with viewer.folder.connect() as db:
        excerpt = clips.load_excerpt(db, clip_id) if viewer.owner else None
        name = excerpt and catalog.name_of(db, excerpt.episode)
    return "" if name is None else f": episode {name}"


def _badges(entry: Entry, *, owner: bool) -> Iterator[tuple[str, Any]]:
    if not entry.live:
        yield "Retracted", "red"
        return
    if entry.label.corrects:
        yield "Corrected", "blue"
    if entry.label.swapped:
        yield "Seen with the sides swapped", "gray"
    if entry.label.choice == "skip":
        yield "Skipped", "gray"
    if entry.excluded:
        yield "Left out of training", "gray"
    if owner and entry.disputed:
        yield "People disagree", "orange"
    if owner and entry.doubt > 0.5:
        yield f"Model doubts it: {min(entry.doubt, 0.99):.0%}", "violet"


def _story(viewer: Viewer, label: Label, is_live: bool) -> str:
    """One label of a history, and what last became of it."""
    did = "corrected it to" if label.corrects else "answered"
    imported = " (imported)" if label.imported else ""
    story = f"{viewer.shown(label.labeler)} {did} {WORDS[label.choice]}{imported}, {ago(label.created_at)}."
    last = label.decisions[-1] if label.decisions else None
    by = last and last.by and viewer.shown(last.by)
    if label.retracted:
        return f"{story} {f'Retracted by {by}' if by else 'Not taken' if label.imported else 'Retracted'}."
    if not is_live:
        return f"{story} Replaced."
    return f"{story} Restored by {by}." if by else story


def _revise(viewer: Viewer, entry: Entry, choice: Choice | None) -> None:
    with viewer.folder.connect() as db:
        done = review.revise(db, entry.id, choice, by=viewer.name, owner=viewer.owner)
    outcome = f"now “{WORDS[choice]}”" if choice else "retracted"
    _settle(viewer, entry, choice, f"is {outcome}. Restore undoes that." * done)


def _restore(viewer: Viewer, entry: Entry, label: Label) -> None:
    with viewer.folder.connect() as db:
        done = review.restore(db, label.id, by=viewer.name, owner=viewer.owner)
    _settle(viewer, entry, label.choice, f"is “{WORDS[label.choice]}” again." * done)


def _settle(viewer: Viewer, entry: Entry, choice: Choice | None, outcome: str) -> None:
    """The owner's answer is also the right one, if the pair is for a study's practice or checks."""
    with viewer.folder.connect() as db:
        if outcome and choice and viewer.owner and study_pairs.follow(db, entry.query_id, choice):
            outcome += " That is now its right answer in the study, for earlier participants too."
    st.session_state["review-message"] = (
        f"Pair {entry.query_id} {outcome}" if outcome else "That label had already changed."
    )
