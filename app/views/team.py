"""The Team view: agreement, each labeler's habits, and the link to share."""

import io
from collections.abc import Sequence
from urllib.parse import urlencode

import streamlit as st
from sqlite_utils import Database

from rlhp.accuracy import leaning
from rlhp.agreement import Answers, agreement, krippendorff_alpha
from rlhp.app.views.viewer import Viewer, figures, literal, public_address, show_if_out_of_date
from rlhp.exchange.tables import dump_csv
from rlhp.reliability import FEWEST, Reliability
from rlhp.storage import identity, ledger, team
from rlhp.storage.team import Labeler
from rlhp.storage.tokens import personal_key, read_tokens, renew_tokens
from rlhp.studies import roster
from rlhp.studies.roster import Record

LABELERS_A_PAGE = 10
HABITS = {
    "careless": "Their answers have no pattern that rlhp can find, or they fail the checks.",
    "backwards": "They choose the clip that the others would not. They may have misread the instructions.",
    "other taste": "Their answers have a pattern, but not the others'. They count in full, unless you leave them out.",
}


def show_team(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        _follow(viewer, _version(db))
        everyone, shared = team.labelers(db), team.shared_answers(db)
        found = roster.reliabilities(db)
        records = {one.name: one for one in roster.roster(db, found)}
    doubted = {name for name, one in found.items() if one.habit != "careful"}
    everyone.sort(key=lambda one: one.name not in doubted and not (one.name in records and records[one.name].flags))
    show_if_out_of_date(viewer)
    _show_agreement(everyone, shared)
    if records:
        _show_pay(list(records.values()))
    st.subheader("Labelers", anchor=False)
    if not everyone:
        st.info("Nobody has labeled yet.")
    pages = -(-len(everyone) // LABELERS_A_PAGE)
    page = st.number_input(f"Page, of {pages}", 1, pages, width=160) if pages > 1 else 1
    for labeler in everyone[(page - 1) * LABELERS_A_PAGE : page * LABELERS_A_PAGE]:
        _show_labeler(viewer, labeler, shared, found.get(labeler.name), records.get(labeler.name))
    _show_invitation(viewer)


def _version(db: Database) -> object:
    return ledger.version(db), identity.invitable(db), team.reliabilities(db)


@st.fragment(run_every=3)
def _follow(viewer: Viewer, drawn: object) -> None:
    with viewer.folder.connect() as db:
        if _version(db) != drawn:
            st.rerun()


def _show_agreement(everyone: Sequence[Labeler], shared: Answers) -> None:
    st.subheader("Agreement", anchor=False)
    left_out = {labeler.name for labeler in everyone if labeler.excluded}
    kept = [{name: choice for name, choice in answers.items() if name not in left_out} for answers in shared]
    kept = [answers for answers in kept if len(answers) > 1]
    alpha = krippendorff_alpha(kept)
    with st.container(horizontal=True):
        st.metric("Krippendorff's alpha", "n/a" if alpha is None else f"{alpha:.2f}", border=True, width=200)
        st.metric("Pairs with two answers", f"{len(kept):,}", border=True, width=200)
    st.caption(
        "1 is full agreement and 0 is chance, over left, right and tie, among those who are not left out. "
        "It goes by what each answered, whatever was corrected since. "
        + ("It is a rough guide until about 30 pairs have two answers." if len(kept) < 30 else "")
    )


def _show_pay(records: Sequence[Record]) -> None:
    st.subheader("Whom to pay", anchor=False)
    titles = {"yes": "To pay", "review": "Finished, but failed the checks", "no": "Did not finish"}
    for pay, title in titles.items():
        if names := [one.name for one in records if one.pay == pay]:
            with st.expander(f"{title}: {len(names):,}", expanded=pay == "review"):
                st.code("\n".join(names), language=None, height=200 if len(names) > 8 else "content")
    dump_csv(table := io.StringIO(), roster.COLUMNS, [one.row() for one in records])
    st.download_button("Download the participants", table.getvalue(), "participants.csv", "text/csv", on_click="ignore")


def _show_labeler(
    viewer: Viewer, labeler: Labeler, shared: Answers, own: Reliability | None, record: Record | None
) -> None:
    habit, side = own.habit if own else "careful", leaning(labeler.left, labeler.left + labeler.right)
    flags = record.flags if record else [habit * (habit in HABITS), side and f"leans {side}"]
    decisive, (same, compared) = labeler.left + labeler.right, agreement(shared, labeler.name)
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            literal(viewer.shown(labeler.name), bold=True)
            for flag in filter(None, flags):
                st.badge(flag.capitalize(), color="blue" if flag == "other taste" else "orange")
            if record:
                st.badge(record.status.capitalize(), color="gray")
            if labeler.excluded:
                st.badge("Left out of training", color="gray")
            title, has_withdrawn = (
                "Put back" if labeler.excluded else "Leave out",
                record and record.status == "withdrew",
            )
            if not has_withdrawn and st.button(title, key=f"{labeler.excluded}-{labeler.name}"):
                with viewer.folder.connect() as db:
                    team.set_excluded(db, labeler.name, not labeler.excluded, by=viewer.name)
                st.rerun()
        habits = {
            "Labels": f"{labeler.labels:,}",
            "Time per label": "n/a" if labeler.median_seconds is None else f"{labeler.median_seconds:.1f} s",
            "Chose left": f"{labeler.left / decisive:.0%}" if decisive else "n/a",
            "Ties": f"{labeler.ties:,}",
            "Skips": f"{labeler.skips:,}",
            "Corrected or retracted": f"{labeler.overruled:,}",
            "Agrees with others": f"{same / compared:.0%} of {compared:,}" if compared else "n/a",
        }
        if record:
            habits["Checks failed"] = f"{record.checks_failed} of {record.checks}"
        if own:
            habits["Reliability"] = f"{own.agrees / own.count:.0%} of {own.count:,}" if own.count >= FEWEST else "n/a"
        figures(habits)
        if own and habit in HABITS:
            is_weighed = own.weight < 1 and viewer.offers.fits_reward
            literal(HABITS[habit] + f" The fit uses {own.weight:.0%} of their labels." * is_weighed, faint=True)


def _show_invitation(viewer: Viewer) -> None:
    st.subheader("Invite a labeler", anchor=False)
    st.caption(
        "This link can label and change its own labels, and nothing else. Others must be able to reach this address."
    )
    link = public_address(viewer, f"/?token={read_tokens(viewer.folder)['labeler']}")
    st.code(link, language=None, wrap_lines=True)
    if st.button("Renew this link", help="The old link stops working at once, and so does each personal link."):
        renew_tokens(viewer.folder, ("labeler",))
        st.rerun()
    with viewer.folder.connect() as db:
        names = identity.invitable(db)
    if names:
        st.caption(
            "A name stays with the browser that first took it. On another device, its labeler needs a personal link."
        )
        if name := st.selectbox("Personal link for", names, index=None, width=320, key="personal-link"):
            personal = urlencode({"name": name, "key": personal_key(viewer.folder, name)})
            st.code(f"{link}&{personal}", language=None, wrap_lines=True)
