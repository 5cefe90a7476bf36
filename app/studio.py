"""The Streamlit script: find out who is looking, then show the views that they may see."""

import logging
from collections.abc import Callable
from urllib.parse import unquote

import streamlit as st

from rlhp.app.desk import LONGEST_NAME, SOLE_OWNER, clean_name, name_problem
from rlhp.app.gate import NO_TOKEN, token_cookie
from rlhp.app.launch import Site
from rlhp.app.progress_view import show_progress
from rlhp.app.review_view import show_review
from rlhp.app.routes import WEB
from rlhp.app.team_view import show_team
from rlhp.app.viewer import Viewer, literal, mount
from rlhp.errors import RlhpError
from rlhp.storage import team
from rlhp.storage.tokens import role_of

ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect x="1" y="7" width="14" height="18" rx="3" '
    'fill="#2b62d9"/><rect x="17" y="7" width="14" height="18" rx="3" fill="#9db7ee"/></svg>'
)
log = logging.getLogger(__name__)


def show_studio(site: Site, run_id: str) -> None:
    st.set_page_config(page_title=f"{site.folder.path.name} · rlhp", page_icon=ICON, layout="wide")
    st.html(WEB / "page.css")
    try:
        _show(site, run_id)
    except Exception as error:
        log.exception("A view failed.")
        st.error("This view could not be shown. No label was lost. Reload the page to try again.")
        if isinstance(error, RlhpError) and st.session_state.get("owner"):
            literal(str(error))


def _show(site: Site, run_id: str) -> None:
    role = role_of(site.folder, st.context.cookies.get(token_cookie(run_id)))
    if role is None:
        st.error(NO_TOKEN)
        return
    st.query_params.pop("token", None)  # or a copied address would carry it
    owner = st.session_state["owner"] = role == "owner"
    name = _name(site, run_id, owner=owner)
    viewer = Viewer(site.folder, run_id, name or "", owner)

    def page(view: Callable[[Viewer], None], title: str) -> "st.navigation.page.StreamlitPage":  # type: ignore[name-defined]
        return st.Page(
            lambda: view(viewer) if name else None, title=title, url_path=title.lower(), default=view is _show_label
        )

    pages = [page(_show_label, "Label"), page(show_review, "Review")]
    if owner:
        pages += [page(show_progress, "Progress"), page(show_team, "Team")]
    st.navigation(pages, position="top").run()


def _show_label(viewer: Viewer) -> None:
    mount("label", {"run": viewer.run_id, "name": viewer.name, "alone": viewer.name == SOLE_OWNER}, key="label")


def _name(site: Site, run_id: str, *, owner: bool) -> str | None:
    """The name in the link, or the one that this browser gave before. Asks if there is neither."""
    remembered = st.session_state.get("name") or unquote(st.context.cookies.get(f"rlhp-{run_id}-name", ""))
    name = clean_name(st.query_params.get("name") or remembered)
    if not name and owner and not site.options.shared:
        name = SOLE_OWNER
    with site.folder.connect() as db:
        name = team.known_spelling(db, name)
        problem = name_problem(db, name, owner=owner)
        if problem is None:
            if owner:
                team.note_owner(db, name)
            st.session_state["name"] = name
            return name
    _ask_name(problem if name else None)
    return None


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
