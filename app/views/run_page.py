"""A run's page: find out who is looking, then show the views that they may see."""

import shlex
from collections.abc import Callable, Mapping

import streamlit as st

from rlhp.app.kinds import Offers, offers_of
from rlhp.app.server.places import Access, Place
from rlhp.app.server.routes import BOOT
from rlhp.app.views.progress import show_progress
from rlhp.app.views.ranking import show_ranking
from rlhp.app.views.result import show_result
from rlhp.app.views.review import show_review
from rlhp.app.views.reward import show_reward
from rlhp.app.views.steer import show_steer
from rlhp.app.views.study import show_study
from rlhp.app.views.team import show_team
from rlhp.app.views.viewer import Viewer, mount
from rlhp.config.derived import is_study
from rlhp.errors import InputError
from rlhp.storage import identity
from rlhp.storage.tokens import personal_key, same_secret

View = Callable[[Viewer], None]
OWNERS_VIEWS: dict[str, View] = {
    "Steer": show_steer,
    "Progress": show_progress,
    "Reward": show_reward,
    "Ranking": show_ranking,
    "Result": show_result,
    "Team": show_team,
    "Study": show_study,
}


def show_run(
    place: Place,
    access: Access,
    *,
    shared: bool,
    managing: Mapping[str, View] | None = None,
    resume: View | None = None,
    start: View | None = None,
) -> None:
    """The studio adds its views, and a way to start the trainer."""
    owner = access.role == "owner"
    with place.folder.connect() as db:
        offers = offers_of(db, config := place.folder.read_config())
    blind = offers.blind and not owner
    st.set_page_config(page_title=f"{'Comparison' if blind else place.folder.path.name} · rlhp")
    back = _how_to_come_back(place, offers) if owner else None
    mount("connection", {"run": place.identity, "boot": BOOT, "resume": back}, key="connection")
    name = _labeler(place, access, shared=shared)
    with place.folder.connect() as db:
        viewer = Viewer(place, offers, name or "", owner, resume, identity.shown_names(db), start)

    def show_label(viewer: Viewer) -> None:
        shown = viewer.shown(viewer.name)
        who = {"name": viewer.name, "shown": "" if shown == identity.OWNER else shown}
        mount("label", {"run": place.identity, **who, "marks": viewer.marks}, key="label")

    def page(title: str, view: View) -> "st.navigation.page.StreamlitPage":  # type: ignore[name-defined]
        path = "the-study" if view is show_study else title.lower().replace(" ", "-")  # /study is the participants'
        return st.Page(lambda: view(viewer) if name else None, title=title, url_path=path, default=view is show_label)

    views: dict[str, View] = {"Label": show_label, "Review": show_review}
    if owner:
        views |= {
            title: OWNERS_VIEWS[title] for title in (*offers.views, "Team", *["Study"] * is_study(config))
        } | dict(managing or {})
    st.navigation([page(*one) for one in views.items()], position="top").run()


def _how_to_come_back(place: Place, offers: Offers) -> str:
    if place.manager:
        return "Run rlhp studio again to go on."
    alone = f", or for the page alone, run: rlhp label {shlex.quote(str(place.folder.path))}"
    return f"Run the same command again to go on{alone if offers.has_own_page else '.'}"


def _labeler(place: Place, access: Access, *, shared: bool) -> str | None:
    """Whom the link names, or whoever this browser was last. Asks if there is neither."""
    owner, state = access.role == "owner", st.session_state
    key = st.query_params.pop("key", "")  # taken out, or a copied address would carry it
    with place.folder.connect() as db:
        name = st.query_params.get("name") or state.get("name") or identity.last_labeler(db, access.browser)
        if not name and not (owner and not shared):
            _ask_name(None)
            return None
        if name and key and not owner and same_secret(key, personal_key(place.folder, name)):
            identity.remember(db, name, access.browser)
        try:
            labeler = identity.claim(db, name or identity.OWNER, browser=access.browser, owner=owner)
        except InputError as error:
            _ask_name(str(error))
            return None
        if name and state.get("name") != labeler:
            identity.remember(db, labeler, access.browser)
            state["name"] = labeler
    return labeler


def _ask_name(problem: str | None) -> None:
    with st.container(horizontal_alignment="center"), st.form("who", width=420):
        st.subheader("Welcome", anchor=False)
        st.write("You will see two short clips at a time, and say which is better.")
        typed = st.text_input("Your name", max_chars=identity.LONGEST_NAME, help="It is stored with your labels.")
        if st.form_submit_button("Start labeling", type="primary"):
            if identity.clean_name(typed):
                st.query_params["name"] = identity.clean_name(typed)
                st.rerun()
            problem = "Please give a name."
        if problem:
            st.error(problem)
