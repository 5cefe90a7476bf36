"""A run's page: find out who is looking, then show the views that they may see."""

import shlex
from collections.abc import Callable, Mapping
from urllib.parse import unquote

import streamlit as st

from rlhp.app.labeling_api import LONGEST_NAME, SOLE_OWNER, clean_name, name_problem
from rlhp.app.places import Access, Place
from rlhp.app.progress_view import show_progress
from rlhp.app.ranking_view import show_ranking
from rlhp.app.result_view import show_result
from rlhp.app.review_view import show_review
from rlhp.app.routes import BOOT
from rlhp.app.steer_view import show_steer
from rlhp.app.team_view import show_team
from rlhp.app.viewer import Viewer, mount
from rlhp.storage import team
from rlhp.storage.kinds import Kind, kind_of
from rlhp.storage.tokens import role_of

View = Callable[[Viewer], None]
OWNERS_VIEWS: dict[Kind, dict[str, View]] = {
    "preferences": {"Steer": show_steer, "Progress": show_progress},
    "no labels": {"Progress": show_progress},
    "recordings": {"Ranking": show_ranking},
    "comparison": {"Result": show_result},
}


def show_run(
    place: Place,
    access: Access,
    *,
    shared: bool,
    managing: Mapping[str, View] | None = None,
    resume: Callable[[Viewer], None] | None = None,
) -> None:
    """The studio adds its views, and a way to start the trainer."""
    owner = access.role == "owner"
    # Taken out, or a copied address would carry it.
    if (token := st.query_params.pop("token", None)) and owner and role_of(place.folder, token) == "labeler":
        st.session_state["lent"] = True
        st.toast("That is the labelers' link. This browser has your own too, so you see all of your views.")
    with place.folder.connect() as db:
        kind = kind_of(db, place.folder.read_config())
    blind = kind == "comparison" and not owner  # its folder may be named for the agents
    st.set_page_config(page_title=f"{'Comparison' if blind else place.folder.path.name} · rlhp")
    back = _how_to_come_back(place, kind) if owner else None
    mount("connection", {"run": place.identity, "boot": BOOT, "resume": back}, key="connection")
    name, remember = _name(place, owner=owner, shared=shared)
    viewer = Viewer(place, kind, name or "", owner, resume)

    def show_label(viewer: Viewer) -> None:
        who = {"name": viewer.name, "alone": viewer.name == SOLE_OWNER, "remember": remember}
        mount("label", {"run": place.identity, **who, "marks": viewer.marks}, key="label")

    def page(title: str, view: View) -> "st.navigation.page.StreamlitPage":  # type: ignore[name-defined]
        path = title.lower().replace(" ", "-")
        return st.Page(lambda: view(viewer) if name else None, title=title, url_path=path, default=view is show_label)

    views: dict[str, View] = {"Label": show_label, "Review": show_review}
    if owner:
        views |= {**OWNERS_VIEWS[kind], "Team": show_team, **(managing or {})}
    st.navigation([page(*one) for one in views.items()], position="top").run()


def _how_to_come_back(place: Place, kind: Kind) -> str:
    if place.manager:
        return "Run rlhp studio again to go on."
    alone = f", or for the page alone, run: rlhp label {shlex.quote(str(place.folder.path))}"
    return f"Run the same command again to go on{'.' if kind == 'comparison' else alone}"


def _name(place: Place, *, owner: bool, shared: bool) -> tuple[str | None, bool]:
    """The name in the link, or the one that this browser gave before. Asks if there is neither.

    Also whether the browser is to remember it: not a guest's, when the owner has opened the labelers' link.
    """
    remembered = unquote(st.context.cookies.get(f"rlhp-{place.identity}-name", ""))
    name = clean_name(st.query_params.get("name") or st.session_state.get("name") or remembered)
    guest = st.session_state.get("lent", False) and name not in ("", remembered)
    if not name and owner and not shared:
        name = SOLE_OWNER
    with place.folder.connect() as db:
        name = team.known_spelling(db, name)
        problem = name_problem(db, name, owner=owner)
        if problem is None:
            if owner:
                team.note_name(db, name, owner=not guest)
            st.session_state["name"] = name
            return name, not guest and name != SOLE_OWNER
    _ask_name(problem if name else None)
    return None, False


def _ask_name(problem: str | None) -> None:
    with st.container(horizontal_alignment="center"), st.form("who", width=420):
        st.subheader("Welcome", anchor=False)
        st.write("You will see two short clips at a time, and say which is better.")
        typed = st.text_input("Your name", max_chars=LONGEST_NAME, help="It is stored with your labels.")
        if st.form_submit_button("Start labeling", type="primary"):
            if clean_name(typed):
                st.query_params["name"] = clean_name(typed)
                st.rerun()
            problem = "Please give a name."
        if problem:
            st.error(problem)
