"""The page's player as a widget. `web/notebook.js` is the other end of its messages."""

import collections
import time
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from rlhp.app.notebook.output import Output
from rlhp.app.notebook.question import Action, Question
from rlhp.app.notebook.shell_channel import POLL_SECONDS, ShellChannel
from rlhp.runs.progress import Progress
from rlhp.types import CHOICES
from rlhp.wording.progress import for_player

WEB = Path(__file__).parent.parent / "web"
MODULES = ("synced-player.js", "player.js", "notebook.js")  # each imports only earlier ones
STYLES = ("clip.css", "player.css", "notebook.css")
BEAT_SECONDS = 1.0
MOST_UNHEARD_REPLIES = 5


class PlayerWidget(anywidget.AnyWidget):
    """Clips are no part of its state. They travel as messages, which no front end saves with the notebook."""

    _esm = (WEB / "notebook-loader.js").read_text(encoding="utf-8")
    modules = traitlets.List([(name, (WEB / name).read_text(encoding="utf-8")) for name in MODULES]).tag(sync=True)
    ending = traitlets.List(traitlets.Unicode()).tag(sync=True)  # a title and a text, once the run has ended
    styles = traitlets.Unicode("".join((WEB / name).read_text(encoding="utf-8") for name in STYLES)).tag(sync=True)


class WidgetView:
    def __init__(self, output: Output, channel: ShellChannel) -> None:
        self._output, self._channel = output, channel
        self._progress: Progress | None = None
        self._question: Question | None = None
        self._inbox: collections.deque[dict[str, Any]] = collections.deque()
        self._replies: collections.Counter[str] = collections.Counter()  # to each player's hello
        self._sent_at = 0.0
        self._opened_at = time.monotonic()
        self._connected = False
        self._undos: dict[str, bool] = {}  # by their ids, and whether the trainer has been given each
        self._note = 0, ""  # numbered, so that the player says each once
        self.wants_to_quit = False
        self._widget = self._open()

    def connects_within(self, seconds: float) -> bool:
        """Whether a player has shown that it hears the kernel, by this long after it was displayed."""
        self._listen()
        while not self._connected and not self._channel.run_again and time.monotonic() < self._opened_at + seconds:
            self._listen(POLL_SECONDS)
        return self._connected

    def take_undo(self) -> bool:
        """Whether one has been pressed that the trainer has yet to be given."""
        waiting = next((key for key, given in self._undos.items() if not given), None)
        self._undos |= {waiting: True} if waiting else {}
        return waiting is not None

    def watch(self, progress: Progress, note: str) -> None:
        self._progress = progress
        self._say(note)
        self._send()
        self._listen()

    def ask(self, question: Question) -> Action:
        self._question = question
        self._say(question.note)
        try:
            self._send(videos=True)
            while not (self.wants_to_quit or self._channel.run_again):
                if action := self._listen(POLL_SECONDS):
                    return action
                if self.take_undo():
                    return "undo"
            return "quit"
        finally:
            self._question = None

    def close(self, title: str, text: str) -> None:
        """Text takes the player's place. A page that was reloaded gets no more output, so its player says the same."""
        self._widget.ending = [title, text]
        self._widget.on_msg(self._receive, remove=True)
        self._output.show_ending(title, text)

    def discard(self) -> None:
        self._widget.layout.close()
        self._widget.close()

    def _say(self, note: str) -> None:
        self._note = (self._note[0] + 1, note) if note else self._note

    def _receive(self, _widget: PlayerWidget, content: dict[str, Any], _buffers: object) -> None:
        self._inbox.append(content)

    def _open(self) -> PlayerWidget:
        widget = PlayerWidget()
        widget.on_msg(self._receive)
        bundle = widget._repr_mimebundle_()
        assert bundle is not None
        data, metadata = bundle  # Colab finds its widget manager in the metadata
        self._output.show(data | {"text/plain": "rlhp is starting its player."}, raw=True, metadata=metadata)
        return widget

    def _listen(self, seconds: float = 0) -> Action | None:
        """The first answer to the open question. Repeats, and answers to any other, are dropped."""
        self._channel.poll(seconds)
        messages = [self._inbox.popleft() for _ in range(len(self._inbox))]
        kinds = {message["kind"] for message in messages}
        self._connected |= "ready" in kinds
        self.wants_to_quit |= "quit" in kinds
        for message in messages:
            if message["kind"] == "undo":
                self._undos.setdefault(message["id"], False)
        asked = self._question.number if self._question else None
        for message in messages:
            if message["kind"] == "answer" and message["number"] == asked and message["action"] in CHOICES:
                return message["action"]
        self._renew_if_deaf({message["player"] for message in messages if message["kind"] == "hello"})
        if kinds & {"hello", "fetch"}:
            self._send(videos=True)
        elif time.monotonic() > self._sent_at + BEAT_SECONDS:
            self._send()
        return None

    def _renew_if_deaf(self, greeting: set[str]) -> None:
        """anywidget drops every message to a widget whose code took over two seconds to load, as on a busy machine."""
        self._replies.update(greeting)
        if any(self._replies[player] > MOST_UNHEARD_REPLIES for player in greeting):
            self._output.show_html("", plain="")  # or JupyterLab would reuse the old one's frame, which it hides
            self.discard()
            self._widget = self._open()

    def _send(self, *, videos: bool = False) -> None:
        """Always the whole state, so that a lost message or a new page needs no catching up."""
        question = self._question
        state = {
            "progress": self._progress and for_player(self._progress),
            "question": question and {key: getattr(question, key) for key in ("number", "ends", "tasks")},
            "undos": list(self._undos)[-100:],
            "note": self._note,
        }
        self._widget.send(state, list(question.videos) if question and videos else None)
        self._sent_at = time.monotonic()
