"""The gatherer: it chooses the widget or typed answers, and puts what they return in the trainer's terms."""

import logging
from typing import TYPE_CHECKING, Any

from rlhp.app.notebook.output import Output, ending
from rlhp.app.notebook.question import BROWSER, Question
from rlhp.app.notebook.shell_channel import ShellChannel
from rlhp.app.notebook.typed import TypedView
from rlhp.errors import InputError
from rlhp.runs.progress import Progress
from rlhp.types import Choice, Clip, Quit, Undo

if TYPE_CHECKING:
    from rlhp.app.notebook.widget import WidgetView

# How long a widget has to come up, once in a run. It loads while the trainer starts, so little of this is a wait.
NOTEBOOK_PATIENCE_SECONDS = 25.0
CLIENT_PATIENCE_SECONDS = 3.0
INSTALL = "In rlhp's folder, `make notebook` sets one up; or run `pip install '.[notebook]'`, then `jupyter lab`."
log = logging.getLogger(__name__)


class NotebookGatherer:
    """Shows each pair in the running cell, with the page's buttons and keys, and waits for your answer.

    Where the front end has no widgets, you type 1 or 2 for the better clip, or tie, skip, replay, undo or quit.
    Every answer is stored at once, and running the cell again goes on from where you quit.

    Args:
        name: The labeler's name, stored with each label.
        typed: Ask for typed answers, even where the buttons would work.
    """

    needs_video = True

    def __init__(self, *, name: str = "owner", typed: bool = False) -> None:
        try:
            from IPython import get_ipython
        except ImportError:
            shell = None
        else:
            shell = get_ipython()
        if getattr(shell, "kernel", None) is None:
            raise InputError(f"NotebookGatherer needs a Jupyter notebook to show clips in. {INSTALL} {BROWSER}")
        self.name = name
        self._shell: Any = shell
        self._typed = typed
        self._session: _CellSession | None = None

    def watch(self, progress: Progress) -> None:
        """The trainer calls this with what it is doing."""
        self._current().watch(progress)
        if progress.state in ("finished", "stopped", "failed"):
            self._end()

    def __call__(self, left: Clip, right: Clip) -> Choice:
        return self._current().ask(left, right)

    def _current(self) -> "_CellSession":
        if self._session is None:
            self._session = _CellSession(ShellChannel(self._shell.kernel), typed=self._typed)
            # The trainer may never say that it has ended, as when a gatherer that wraps this one has no `watch`.
            self._shell.events.register("post_run_cell", self._end)
        return self._session

    def _end(self, _result: object = None) -> None:
        session, self._session = self._session, None
        if session:
            self._shell.events.unregister("post_run_cell", self._end)
            session.close()


class _CellSession:
    """One run of the trainer, in one cell."""

    def __init__(self, channel: ShellChannel, *, typed: bool) -> None:
        self._channel, self._output = channel, Output()
        widget = _widget_view(self._output, channel) if channel.readable and not typed else None
        self._view: WidgetView | TypedView = widget or TypedView(self._output, channel)
        self._progress: Progress | None = None
        self._asked = 0
        self._undo: Undo | None = None  # whose outcome has yet to be shown

    def watch(self, progress: Progress) -> None:
        self._progress = progress
        self._view.watch(progress, self._note())
        self._undo_if_asked()
        if progress.state in ("waiting", "training", "paused") and self._is_over():
            raise Quit

    def ask(self, left: Clip, right: Clip) -> Choice:
        if left.video is None or right.video is None:
            raise InputError(
                "This clip was not filmed. Pass the NotebookGatherer itself to rlhp.train, "
                "or set `needs_video = True` on the gatherer that wraps it."
            )
        self._type_unless_connected()
        self._undo_if_asked()
        if self._is_over():
            raise Quit
        pair = left.video, right.video
        self._asked += 1
        videos = tuple(video.read_bytes() for video in pair)
        ends = bool(left.terminated), bool(right.terminated)
        tasks = tuple(clip.excerpt.task if clip.excerpt else "" for clip in (left, right))
        action = self._view.ask(Question(self._asked, videos, ends, self._note(), tasks))
        if action == "undo":
            self._undo = Undo()
            raise self._undo
        if action == "quit":
            raise Quit
        return action

    def close(self) -> None:
        self._view.close(*ending(self._progress))

    def _is_over(self) -> bool:
        self._channel.poll()
        return self._view.wants_to_quit or self._channel.run_again

    def _undo_if_asked(self) -> None:
        if self._view.take_undo():
            self._undo = Undo()
            raise self._undo

    def _note(self) -> str:
        request, self._undo = self._undo, None
        return request.outcome if request else ""

    def _type_unless_connected(self) -> None:
        """The typed view takes the widget's place, so one that comes up later still is never seen."""
        view, notebook = self._view, self._channel.from_a_notebook
        patience = NOTEBOOK_PATIENCE_SECONDS if notebook else CLIENT_PATIENCE_SECONDS
        if isinstance(view, TypedView) or view.connects_within(patience):
            return
        view.discard()
        self._view = TypedView(self._output, self._channel)
        if self._progress:
            self._view.watch(self._progress, "")
        if notebook and not self._channel.run_again:
            log.warning(
                "The buttons did not come up, so answers are typed. For buttons, install anywidget where Jupyter "
                "itself runs, and reload. NotebookGatherer(typed=True) skips the wait."
            )


def _widget_view(output: Output, channel: ShellChannel) -> "WidgetView | None":
    try:
        from rlhp.app.notebook.widget import WidgetView
    except ImportError:
        log.warning("Answers are typed, since anywidget is missing. For buttons, run: pip install '.[notebook]'")
        return None
    return WidgetView(output, channel)
