"""The Ranking view: a run's recorded episodes, how far their order can be trusted, and which to drop."""

import html

import streamlit as st

from rlhp.app.views import folders
from rlhp.app.views.progress import show_settings
from rlhp.app.views.viewer import Viewer, address, literal, mount
from rlhp.recordings import score_files
from rlhp.recordings.standing import basis_of, is_current
from rlhp.storage import catalog, labels, ranking
from rlhp.wording.progress import standing, tally
from rlhp.wording.ranking import details, headline, omissions, what_to_drop


def show_ranking(viewer: Viewer) -> None:
    _show_headline(viewer)
    mount("ranking", {"run": viewer.place.identity, "name": viewer.name}, key="episodes")
    _show_results(viewer)
    folders.show_folders(viewer)
    show_settings(viewer, steps=False)


@st.fragment(run_every=2)
def _show_headline(viewer: Viewer) -> None:
    """With nothing running, an order that is out of date is worked out again, once."""
    with viewer.folder.connect() as db:
        config, summary = viewer.folder.read_config(), ranking.summary(db)
        progress, basis = viewer.place.progress(db, config), basis_of(db, config)
        stale = not (summary and summary.confidence and summary.complete and summary.basis == basis)
        is_idle = progress.activity == "awaiting data" or not viewer.folder.has_trainer()
        job = folders.refresh(viewer.folder, basis) if stale and is_idle and labels.totals(db)[0] else None
        dropped = 0 if stale else sum(one.drop for one in ranking.worst_first(db))
        passed = sum(one.count for dataset in catalog.datasets(db).values() for one in dataset.passed_over)
    if job and job.failure:
        literal(f"This ranking is out of date, and a download has no scores. {job.failure}", bold=True)
    elif job and job.running:
        literal("This ranking is out of date, and is being worked out again…", bold=True)
    elif stale and summary and summary.complete and progress.steps < progress.step_budget:
        literal("This ranking is out of date until the episodes have been read.", bold=True)
    else:
        literal(headline(summary) if summary else "The episodes appear once they have been read.", bold=True)
    facts = [
        tally(progress.labels, progress.label_budget, "labels"),
        tally(progress.steps, progress.step_budget, progress.unit),
    ]
    facts = facts[: 1 + (progress.steps < progress.step_budget)] + [f"{dropped:,} to drop (see below)"] * bool(dropped)
    facts += [f"{passed:,} missing or left out (see Folders)"] * bool(passed)
    literal(" · ".join([*facts, standing(progress, beside_resume_button=bool(viewer.resume))]), faint=True)
    if viewer.resume:
        viewer.resume(viewer)


@st.fragment(run_every=2)
def _show_results(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        summary, ranked, datasets = ranking.summary(db), ranking.worst_first(db), list(catalog.datasets(db).values())
        current = is_current(db, viewer.folder.read_config())
    if summary is None:
        return
    dropping, trust = st.columns(2, border=True)
    with trust:
        st.markdown("**How far to trust it**")
        literal("\n".join([*details(summary), *omissions(summary)]))
        st.caption(
            "A score is the log-odds that you would prefer the episode to an average one of its task, with its "
            "standard deviation. The curve under the video is the learned reward."
        )
    with dropping:
        st.markdown("**What to drop**")
        literal(what_to_drop(ranked) if current else "The list appears once the ranking is up to date.")
        if not (current and any(one.drop for one in ranked)):
            return
        link = html.escape(address(f"{viewer.place.base}/studio/drop.txt"))
        st.html(f'<a href="{link}" download>Download {score_files.DROP_LIST}</a>')
        if flags := score_files.exclusions(datasets, ranked):
            st.caption("To train without them, add this to lerobot-train:")
            st.code(flags, None, wrap_lines=True)
            st.caption("Or have LeRobot write a copy without them:")
            st.code(score_files.drop_commands(datasets, ranked), "sh", wrap_lines=True)
