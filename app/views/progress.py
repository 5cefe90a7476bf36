"""The Progress view: is it working, what has it learned, and the owner's controls."""

import time

import streamlit as st
from sqlite_utils import Database

from rlhp.accuracy import accuracy_of, in_words
from rlhp.app.views.charts import Spec, accuracy_chart, labels_chart, return_chart
from rlhp.app.views.findings import show_findings
from rlhp.app.views.viewer import Viewer, literal, mount
from rlhp.config.derived import label_budget
from rlhp.errors import InputError
from rlhp.runs import settings
from rlhp.storage import labels, rounds, team
from rlhp.storage.basis import growth
from rlhp.storage.videos import Videos
from rlhp.wording.progress import advice, standing, tally

EDITED = ("task", "labels", "steps")
OUTCOME_SECONDS = 15  # for which the outcome of a save outlasts redraws


def show_progress(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        st.session_state["progress-shown"] = _what_there_is_to_show(viewer, db)
    _show_trainer(viewer)
    show_settings(viewer)
    _show_stages(viewer)
    _show_charts(viewer)
    _show_highlights(viewer)


def _what_there_is_to_show(viewer: Viewer, db: Database) -> object:
    """The whole view is drawn again when this changes."""
    config = viewer.folder.read_config()
    stages = [stage.showcase for stage in Videos(viewer.folder).stages(db)]
    return stages, rounds.highlights(db), [getattr(config, key) for key in EDITED]


@st.fragment(run_every=2)
def _show_trainer(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        progress, paused = viewer.place.progress(db), rounds.is_paused(db)
        grown, shown = growth(db, viewer.folder.read_config()), _what_there_is_to_show(viewer, db)
    if st.session_state.get("progress-shown") != shown:
        st.rerun()
    state, given, trained, switch = st.columns([4, 3, 3, 2], vertical_alignment="center")
    with state.container(gap=None):
        literal(f"Trainer: {progress.state}", bold=True)
        literal(standing(progress), faint=True)
    if progress.label_budget:
        done = min(progress.labels / progress.label_budget, 1.0)
        given.progress(done, tally(progress.labels, progress.label_budget, "labels"))
    trained.progress(
        min(progress.steps / progress.step_budget, 1.0), tally(progress.steps, progress.step_budget, "steps")
    )
    if grown:
        trained.caption(f"Grown from {grown.chosen:,}, to learn from what was new.")
    if viewer.folder.has_trainer():
        switch.button(
            "Resume training" if paused else "Pause training",
            type="primary" if paused else "secondary",
            disabled=not paused and progress.state in ("stopping", "stopped", "failed", "finished"),
            width="stretch",
            on_click=_set_paused,
            args=(viewer, not paused),
        )
    elif viewer.resume:
        with switch:
            viewer.resume(viewer)
    show_findings(viewer)


def _set_paused(viewer: Viewer, paused: bool) -> None:
    with viewer.folder.connect() as db:
        rounds.set_paused(db, paused)


def show_settings(viewer: Viewer, *, steps: bool = True) -> None:
    config, state = viewer.folder.read_config(), st.session_state
    for key in EDITED:  # a field is filled anew only when its stored value changes, so that typing is not lost
        if f"edit-{key}" not in state or state.get(f"stored-{key}") != getattr(config, key):
            state[f"edit-{key}"] = state[f"stored-{key}"] = getattr(config, key)
    with st.expander("Instructions and budgets"), st.form("settings", border=False):
        st.text_area("Instructions for labelers", key="edit-task")
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.number_input("Label budget", step=10, width=180, key="edit-labels", disabled=not label_budget(config))
            if steps:
                st.number_input("Step budget", step=10_000, width=180, key="edit-steps")
            st.form_submit_button("Save", type="primary", on_click=_save, args=(viewer,))
        outcome, until = state.get("saved", ("", 0))
        if time.monotonic() < until:
            literal(outcome, bold=True)


def _save(viewer: Viewer) -> None:
    """Only what was edited: the trainer or another tab may have changed the rest since the form was drawn."""
    state, folder = st.session_state, viewer.folder
    edited = {key: state[f"edit-{key}"] for key in EDITED if state[f"edit-{key}"] != state[f"stored-{key}"]}
    try:
        with folder.connect() as db:
            settings.edit(folder, db, edited)
            way_on = advice(viewer.place.progress(db))
    except InputError as error:
        outcome = f"Nothing was saved. {error}"
    else:
        outcome = f"Saved. {way_on}" if edited else "Nothing has changed."
    state["saved"] = outcome, time.monotonic() + OUTCOME_SECONDS


def _show_stages(viewer: Viewer) -> None:
    st.subheader("The agent, then and now", anchor=False)
    with viewer.folder.connect() as db:
        newest = max((stage.number for stage in Videos(viewer.folder).stages(db)), default=0)
        stages = {  # an earlier one is filmed when it is chosen
            f"{stage.steps:,} steps, {stage.labels:,} labels": viewer.clip(db, stage.showcase)
            for stage in rounds.showcases(db)
            if stage.number <= newest
        }
    if not stages:
        st.info("No video yet. The agent is filmed once it has trained for a round.")
        return
    *earlier, latest = stages
    with st.container(width=760):
        if len(earlier) > 1:
            earlier = [st.select_slider("Earlier stage", earlier, key="earlier-stage")]
        clips = [stages[stage] | {"title": stage} for stage in earlier] + [
            stages[latest] | {"title": f"Latest: {latest}"}
        ]
        mount("gallery", {"clips": clips, "together": True}, key="stages")


@st.fragment(run_every=10)
def _show_charts(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        hits, history, times = labels.forecast_hits(db), rounds.all_rounds(db), team.label_times(db)
    charts: list[tuple[str, str, Spec | None]] = [
        (
            "New labels that the model predicted",
            f"In all, {in_words(accuracy_of(hits)) if hits else ''} "
            "The line follows only the most recent labels, and the dashed one is chance.",
            accuracy_chart(hits) if hits else None,
        ),
        (
            "Every stage, by the latest reward",
            "What each stage earns in its video, above, from the same start. One reward model scores them all.",
            return_chart(history, "showcase_return"),
        ),
        ("Labels over time", "Skips are not counted.", labels_chart(times) if times else None),
    ]
    if any(one.true_return for one in history):
        charts.append(
            (
                "True return",
                "The environment's own reward, in the training episodes of each round.",
                return_chart(history, "true_return"),
            )
        )
    st.subheader("Is it working?", anchor=False)
    for first in (0, 2):
        for column, (title, note, chart) in zip(st.columns(2), charts[first:], strict=False):
            with column.container(border=True, height="stretch"):
                st.markdown(f"**{title}**")
                if chart is None:
                    st.caption("Nothing to draw yet.")
                else:
                    st.vega_lite_chart(spec=chart, width="stretch")
                    st.caption(note)


def _show_highlights(viewer: Viewer) -> None:
    st.subheader("What has it learned?", anchor=False)
    with viewer.folder.connect() as db:
        found = [(one, viewer.clip(db, one.clip)) for one in rounds.highlights(db)]
    if not found:
        st.info("The clips that the reward model rates highest and lowest appear once it has been fitted.")
        return
    st.caption(
        "Under each clip is the learned reward for each step, with its uncertainty as a band, all on one scale. "
        "If it pays well for something that you would not praise, the agent will learn that: "
        "mark that stretch as bad, or check Review. The Reward view has the same in words."
    )
    ends = [
        reward + side * spread
        for one, _ in found
        for reward, spread in zip(one.rewards, one.spread, strict=True)
        for side in (-1, 1)
    ]
    for kind, heading in (("best", "Rated highest"), ("worst", "Rated lowest"), ("latest", "The latest agent")):
        clips = [
            view
            | {
                "title": f"Mean reward {sum(one.rewards) / len(one.rewards):+.2f}",
                "rewards": one.rewards,
                "spread": one.spread,
            }
            for one, view in found
            if one.kind == kind
        ]
        if clips:
            st.markdown(f"**{heading}**")
            mount("gallery", {"clips": clips, "range": [min(ends), max(ends)]}, key=kind)
