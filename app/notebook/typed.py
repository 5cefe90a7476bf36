"""Typed answers, for front ends without widgets."""

import base64
import html
import sys

from rlhp.app.notebook.output import Output, standing
from rlhp.app.notebook.question import BROWSER, Action, Question
from rlhp.app.notebook.shell_channel import ShellChannel
from rlhp.errors import RlhpError
from rlhp.runs.progress import Progress
from rlhp.wording.progress import message

WORDS: dict[str, Action] = {
    **dict.fromkeys(("1", "left"), "left"),
    **dict.fromkeys(("2", "right"), "right"),
    **dict.fromkeys(("t", "tie"), "tie"),
    **dict.fromkeys(("s", "skip"), "skip"),
    **dict.fromkeys(("u", "undo"), "undo"),
    **dict.fromkeys(("q", "quit"), "quit"),
}
REPLAY = ("r", "replay")
PROMPT = "Type 1, 2, tie, skip, replay, undo or quit: "
NO_BOX = "If a reload has taken the box away, run this cell again."
# Where the front end runs handlers, the clips restart together. Elsewhere each loops on its own.
# A pair that has left the page is not restarted: it would play unseen for ever.
IN_STEP = """
const pair = [...(this.closest('.rlhp-typed')?.querySelectorAll('video') ?? [])];
const play = (video) => { video.currentTime = 0; video.play().catch(() => {}); };
const restart = () => this.isConnected && pair.forEach(play);
pair.forEach((video) => {
  video.loop = false;
  video.onended = () => pair.every((one) => one.ended) && setTimeout(restart, 400);
});
if (pair.every((video) => video.readyState > 1)) restart();
"""
# JupyterLab prints each answer above the next box, which would drift away from the clips. This moves them below it.
BOX_STAYS = """<style>
.jp-OutputArea:has(.rlhp-typed) { display: flex; flex-direction: column; }
.jp-OutputArea:has(.rlhp-typed) > :has([data-mime-type="application/vnd.jupyter.stdout"]) { order: 1; }
</style>"""


class TypedView:
    """The pair as plain HTML, above an input box. Its height never changes, so the box stays where it is."""

    wants_to_quit = False  # only a prompt takes an answer

    def __init__(self, output: Output, channel: ShellChannel) -> None:
        self._output, self._channel = output, channel
        self._progress: Progress | None = None
        self._note = ""  # for the next pair

    def take_undo(self) -> bool:
        return False

    def watch(self, progress: Progress, note: str) -> None:
        self._note = note or self._note
        if progress != self._progress:
            self._progress = progress
            self._show(html.escape(message(progress)))

    def ask(self, question: Question) -> Action:
        # The box comes on another channel, and may be there first. Both bear the number, and the last pair is gone.
        title, note = f"Pair {question.number}", question.note or self._note or "Which is better?"
        self._note = ""
        figures = "".join(map(_figure, question.videos, question.ends, question.tasks, "12"))
        try:
            while True:
                self._show(figures, f"<b>{title}.</b> {html.escape(note)}")
                typed = self._read(f"{title}. {PROMPT}")
                if typed in WORDS:
                    return WORDS[typed]
                note = "Which is better?" if typed in REPLAY else f"“{typed[:20]}” is not an answer. Please try again."
        finally:
            self._show("")

    def close(self, title: str, text: str) -> None:
        self._output.show_ending(title, text)

    def _read(self, prompt: str) -> str:
        sys.stdout.flush()  # returns once the pair has left the kernel
        try:
            return self._channel.input(prompt).strip().lower()
        except EOFError:
            return "quit"
        except NotImplementedError:
            raise RlhpError(f"This notebook is being run with nobody to answer its prompts. {BROWSER}") from None

    def _show(self, stage: str, line: str = "") -> None:
        head = status = ""
        if progress := self._progress:
            status = standing(progress)
            head = (
                f'<p style="white-space:pre-wrap;font-weight:600">{html.escape(progress.task)}</p>'
                f'<p><progress value="{progress.labels}" max="{progress.label_budget}"></progress> {status}</p>'
            )
        self._output.show_html(
            f'{BOX_STAYS}<div class="rlhp-typed" style="max-width:760px">{head}'
            f'<div style="display:flex;gap:12px;height:290px;align-items:center;justify-content:center">{stage}</div>'
            f'<div style="height:1.6em;overflow:hidden">{line}</div>'
            f'<div style="opacity:.7;font-size:.85em">{NO_BOX}</div></div>',
            plain=status,
        )


def _figure(video: bytes, ends: bool, task: str, key: str) -> str:
    source = f"data:video/mp4;base64,{base64.b64encode(video).decode()}"
    return (
        f'<figure style="flex:1;margin:0;min-width:0;text-align:center"><video src="{source}" autoplay loop muted '
        f'playsinline controls style="width:100%;height:260px" onloadeddata="{html.escape(IN_STEP)}"></video>'
        f"<figcaption><b>{key}</b>{' (the episode ends here)' if ends else ''} {html.escape(task)}</figcaption>"
        "</figure>"
    )
