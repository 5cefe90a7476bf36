"""Who is looking at the page, and the pieces that every view uses."""

import functools
import html
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import streamlit as st
from sqlite_utils import Database

from rlhp.app.kinds import Offers
from rlhp.app.server.auth import PREFIX_HEADER
from rlhp.app.server.labeling_api import pair_view
from rlhp.app.server.places import Place
from rlhp.app.server.routes import WEB
from rlhp.kinds import kind_of
from rlhp.storage.folder import RunFolder
from rlhp.wording.progress import standing

SHARED_STYLES = {"label": ("player",), "marker": ("player",), "ranking": ("player",), "cards": ("gallery",)}
UNSEEN = '<div class="unseen"></div>'
# The modules come through a route, so that they can import each other without a build step.
MOUNT = """
export default function ({ parentElement, data, setTriggerValue }) {
  const base = location.pathname.match(/^.*?[/]~[0-9a-f]{12}(?=[/]|$)(?:[/]runs[/][^/]+)?/) ?? "";
  const loading = import(new URL(`${base}/studio/web/MODULE.js`, location.origin));
  const shown = JSON.stringify(data);
  const root = parentElement.querySelector(".root, .unseen");
  const stop = () => {
    root.mounted?.then((unmount) => unmount());
    root.mounted = root.shown = undefined;
  };
  root.send = (value) => setTriggerValue("sent", value);
  if (root.shown !== shown) {
    root.shown = shown;
    root.mounted = Promise.all([loading, root.mounted?.catch(() => {})]).then(([{ mount, update }, unmount]) => {
      if (unmount && update) return update(root, data), unmount;
      unmount?.();
      return mount(root, data);
    });
  }
  return stop;
}
"""


@dataclass(frozen=True)
class Viewer:
    place: Place
    offers: Offers
    name: str
    owner: bool
    resume: Callable[["Viewer"], None] | None = None  # draws a button that starts the trainer, in the studio
    shown_names: dict[str, str] = field(default_factory=dict)
    start: Callable[["Viewer"], None] | None = None  # does what that button does

    def shown(self, labeler: str) -> str:
        return self.shown_names.get(labeler, labeler)

    @property
    def folder(self) -> RunFolder:
        return self.place.folder

    @property
    def marks(self) -> bool:
        """Whether they may mark stretches of its videos."""
        return self.owner and self.offers.takes_marks

    def clip(self, db: Database, clip_id: int) -> dict[str, Any]:
        """For a gallery."""
        return pair_view(db, (clip_id,))[0] | {"markable": self.marks}


def address(path: str) -> str:
    """Of a path on this server, for this browser."""
    return _root() + st.context.headers[PREFIX_HEADER] + path


def public_address(viewer: Viewer, path: str) -> str:
    """A whole link to one of the run's paths, for others, by the way that this browser has come."""
    here = urlsplit(st.context.url or "")
    return f"{here.scheme}://{here.netloc}{_root()}{viewer.place.base}{path}"


def _root() -> str:
    """The path that a proxy serves us under."""
    prefix = st.context.headers[PREFIX_HEADER]
    return urlsplit(st.context.url or "").path.rpartition(prefix)[0] if prefix else ""


@functools.cache
def _component(module: str) -> Any:
    if module in ("connection", "go"):  # they draw nothing in their own place
        return st.components.v2.component(f"rlhp_{module}", html=UNSEEN, js=MOUNT.replace("MODULE", module))
    return st.components.v2.component(
        f"rlhp_{module}",
        html='<div class="root"></div>',
        css="".join((WEB / f"{sheet}.css").read_text() for sheet in ("clip", *SHARED_STYLES.get(module, ()), module)),
        js=MOUNT.replace("MODULE", module),
    )


def mount(module: str, data: dict[str, Any], *, key: str, receive: Callable[[Any], None] | None = None) -> None:
    """Show the component in web/MODULE.js. It must put `data` on the page as text only.

    New data mounts it anew, unless it exports `update`. `receive` is given what it passes to `root.send`.
    """
    listening = {"on_sent_change": lambda: receive(st.session_state[key]["sent"])} if receive else {}
    _component(module)(data=data, key=key, **listening)


def literal(text: str, *, bold: bool = False, faint: bool = False) -> None:
    """Someone's text, exactly as typed. Most Streamlit elements would read it as Markdown."""
    style = ("font-weight:600;" if bold else "") + ("opacity:.7;font-size:.875rem;" if faint else "")
    st.html(f'<div style="white-space:pre-wrap;overflow-wrap:anywhere;{style}">{html.escape(text)}</div>')


def figures(values: dict[str, str]) -> None:
    cells = (
        f"<div><dt>{html.escape(title)}</dt><dd>{html.escape(value)}</dd></div>" for title, value in values.items()
    )
    st.html(f'<dl class="figures">{"".join(cells)}</dl>')


def show_if_out_of_date(viewer: Viewer) -> None:
    """Where labels are changed. A running trainer takes a change up by itself."""
    with viewer.folder.connect() as db:
        config = viewer.folder.read_config()
        idle = viewer.owner and not viewer.folder.has_trainer()
        stale = idle and kind_of(db, config).agent_is_out_of_date(db, config)
        progress = viewer.place.progress(db, config) if stale else None
    # The place is always taken, or Streamlit would draw everything below it anew.
    with st.container(key="out-of-date" if progress else "up-to-date"):
        if progress:
            literal(standing(progress))
            if viewer.resume:
                viewer.resume(viewer)


def ago(when: float) -> str:
    seconds = time.time() - when
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // size)) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "just now"
