"""The Reward view: whether the run has worked, what its reward pays for, and the owner's word on that."""

from collections.abc import Mapping
from typing import Any

import streamlit as st
from sqlite_utils import Database

from rlhp.app.views import jobs
from rlhp.app.views.charts import term_chart
from rlhp.app.views.findings import show_findings, show_starts
from rlhp.app.views.viewer import Viewer, literal, mount, show_if_out_of_date
from rlhp.config.merging import updated
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.names import plain_names
from rlhp.envs.readable import Readable
from rlhp.errors import InputError
from rlhp.runs import settings
from rlhp.storage import environment, explanation, labels
from rlhp.storage.explanation import Explained, Explanation
from rlhp.wording import explanation as words

ALL_IS_WELL = (
    "rlhp has found nothing wrong, but only you can tell whether this is what you meant. If it is not, give more "
    "labels: a part of your wish that few pairs have shown is easily missed."
)
PROBLEM = "reward-problem"


def show_reward(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        found, config = explanation.stored(db), viewer.folder.read_config()
    if viewer.offers.takes_marks:
        st.subheader("Did it work?", anchor=False)
    _show_findings(viewer)
    if viewer.offers.takes_marks:
        show_starts(viewer)
    st.subheader("What the reward pays for", anchor=False)
    _show_standing(viewer, found)
    show_if_out_of_date(viewer)
    if found is None:
        st.info("The terms appear once the reward has been fitted to some labels.")
        return
    for place, term in enumerate(found.terms):
        with st.container(border=True):
            _show_term(viewer, config, term, place)
    literal(f"{words.rest(found)} {words.READING * bool(found.terms)}", faint=True)
    shown = {term.code: term.name for term in found.terms}  # until the reward has been fitted again
    for code in config.reward.off:
        with st.container(horizontal=True, vertical_alignment="center"):
            literal(f"Switched off: {found.off.get(code) or shown.get(code, 'a term')}")
            others = [one for one in config.reward.off if one != code]
            st.button("Switch on", f"on-{code}", on_click=_edit, args=(viewer, {"reward": {"off": others}}))
    _show_what_matters(viewer, config)


@st.fragment(run_every=2)
def _show_findings(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        is_over = viewer.offers.takes_marks and viewer.place.progress(db).state == "finished"
    show_findings(viewer, otherwise=ALL_IS_WELL * is_over)


@st.fragment(run_every=1)
def _show_standing(viewer: Viewer, drawn: Explanation | None) -> None:
    """A trainer that is at work fits the reward itself."""
    with viewer.folder.connect() as db:
        found, config, state = explanation.stored(db), viewer.folder.read_config(), viewer.place.progress(db).state
        is_stale = labels.totals(db)[0] and not viewer.offers.is_explained(db, config)
        reason = explanation.basis_of(db, config), config.observation_names, found
    if found != drawn:
        st.rerun()
    is_idle = state in ("finished", "stopped", "failed", "paused")
    job = jobs.start(viewer.folder, "explain", reason=reason) if is_stale and is_idle else None
    with st.container():
        if problem := st.session_state.get(PROBLEM) or (job and job.failure):
            literal(problem, bold=True)
        elif job and job.running:
            literal("Fitting the reward again…", bold=True)
        elif is_stale and found:
            literal("This is the last fit. The trainer fits the reward again before its next round.", faint=True)


def _show_term(viewer: Viewer, config: Config, term: Explained, place: int) -> None:
    name, weight, interval, share = words.cells(term)
    facts, plot, examples = st.columns([3, 3, 4], vertical_alignment="center")
    with facts:
        literal(name, bold=True)
        doubt = "\nThe answers do not yet tell which way it goes." * words.is_doubtful(term)
        literal(f"{share} of the reward\nWeight {weight}{f' ({interval})' * bool(interval)}{doubt}", faint=True)
        if term.code:
            off = {"reward": {"off": [*config.reward.off, term.code]}}
            st.button(
                "Switch off",
                f"off-{term.code}",
                "The agent is no longer paid for it.",
                _edit,
                (viewer, off),
                disabled=term.code in config.reward.off,
            )
    plot.vega_lite_chart(spec=term_chart(term.points, of_episodes=not viewer.offers.takes_marks), width="stretch")
    with viewer.folder.connect() as db, examples:
        ends = {"It pays most here": term.highest, "And least here": term.lowest}
        clips = [_video(viewer, db, one) | {"title": title} for title, one in ends.items() if one is not None]
        mount("gallery", {"clips": clips, "together": True}, key=f"term-{place}")


def _video(viewer: Viewer, db: Database, which: int | str) -> dict[str, Any]:
    return viewer.clip(db, which) if isinstance(which, int) else {"url": f"/studio/episodes/{which}.mp4"}


def _show_what_matters(viewer: Viewer, config: Config) -> None:
    with viewer.folder.connect() as db:
        stored, names = environment.stored_spaces(db), environment.names(db, config)
    if not (stored and (plain := plain_names(space := spaces.from_json(stored.json[0])))):
        return
    parts: dict[int | str, str] = dict(enumerate(names if len(names) == len(plain) else plain))
    parts |= {key: key for key in spaces.images_in(space) if key}
    try:
        readable = Readable.of(space, config.reward, names)
        chosen = (
            []
            if readable.is_all
            else [*(at for at, one in enumerate(readable.entries) if one), *filter(None, readable.images)]
        )
    except InputError:
        chosen = []
    st.subheader("Say what matters", anchor=False)
    with st.form("matters", border=False):
        picked = st.multiselect(
            "The reward may read only", parts, chosen, format_func=parts.__getitem__, placeholder="Everything"
        )
        typed = st.text_input(
            "Names of the observation's numbers, with commas between",
            ", ".join(names),
            placeholder=", ".join(plain[:8]),
        )
        if st.form_submit_button("Save and refit", type="primary"):
            called = [one.strip() for one in typed.split(",")] if typed.strip() else []
            changes: dict[str, Any] = {"observation_names": called} if typed != ", ".join(names) else {}
            read = picked if 0 < len(picked) < len(parts) else None
            _edit(viewer, changes | ({"reward": {"observations": read}} if picked != chosen else {}))
            st.rerun()


def _edit(viewer: Viewer, changes: Mapping[str, Any]) -> None:
    try:
        with viewer.folder.connect() as db:
            config, stored = updated(viewer.folder.read_config(), changes), environment.stored_spaces(db)
            if stored:
                Readable.of(spaces.from_json(stored.json[0]), config.reward, environment.names(db, config))
            settings.edit(viewer.folder, db, changes)
        st.session_state.pop(PROBLEM, None)
    except InputError as error:
        st.session_state[PROBLEM] = f"Nothing was saved. {error}"
