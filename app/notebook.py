"""Label in a notebook cell."""

import base64
import html

from rlhp.errors import InputError, RlhpError
from rlhp.types import Choice, Clip, Progress, Quit, Undo

ANSWERS: dict[str, Choice] = {"1": "left", "2": "right", "left": "left", "right": "right", "tie": "tie", "skip": "skip"}
SHORT = {"t": "tie", "s": "skip", "r": "replay", "u": "undo", "q": "quit"}
PROMPT = "1, 2, tie, skip, replay, undo or quit: "
BROWSER = "To label in a browser instead, run: rlhp train RUN --env ID"
# Where the front end runs handlers, the clips restart together. Elsewhere each loops on its own.
IN_STEP = """
const pair = [...this.closest('.rlhp-pair').querySelectorAll('video')];
const restart = () => pair.forEach((video) => { video.currentTime = 0; video.play(); });
pair.forEach((video) => {
  video.loop = false;
  video.onended = () => pair.every((one) => one.ended) && setTimeout(restart, 400);
});
if (pair.every((video) => video.readyState > 1)) restart();
"""


class NotebookGatherer:
    """Shows each pair in the running cell, and waits for your answer.

    Type 1 or 2 for the better clip, or tie, skip, replay, undo or quit (a first letter will do). Every
    answer is stored at once, and running the cell again goes on from where you quit.

    Args:
        name: The labeler's name, stored with each label.
    """

    needs_video = True

    def __init__(self, *, name: str = "owner") -> None:
        try:
            from IPython import get_ipython
        except ImportError:
            shell = None
        else:
            shell = get_ipython()
        if getattr(shell, "kernel", None) is None:
            raise InputError(f"NotebookGatherer needs a Jupyter notebook to show clips in. {BROWSER}")
        self.name = name
        self._progress: Progress | None = None
        self._note = ""
        self._undone_at: str | None = None  # the pair that was showing

    def watch(self, progress: Progress) -> None:
        """The trainer calls this with what it is doing."""
        self._progress = progress
        self._show(html.escape(progress.message))

    def __call__(self, left: Clip, right: Clip) -> Choice:
        videos = _figure(left, "1") + _figure(right, "2")
        pair = f'<div class="rlhp-pair" style="display:flex;gap:12px;max-width:760px">{videos}</div>'
        if self._undone_at is not None:
            same, self._undone_at = self._undone_at == pair, None
            self._note = (
                "There is nothing to undo." if same else "Your last answer is taken back. Here is that pair again."
            )
        try:
            while True:
                self._show(f"{pair}<p>{html.escape(self._note) or 'Which is better?'}</p>")
                self._note = ""
                typed = _read()
                word = SHORT.get(typed, typed)
                if word in ANSWERS:
                    return ANSWERS[word]
                if word == "quit":
                    raise Quit
                if word == "undo":
                    self._undone_at = pair
                    raise Undo
                if word != "replay":
                    self._note = f"“{typed}” is not an answer. Please try again."
        finally:
            self._show("")  # so that no video is saved with the notebook

    def _show(self, body: str) -> None:
        from IPython.display import HTML, clear_output, display

        head = ""
        if progress := self._progress:
            head = (
                f'<p style="white-space:pre-wrap;font-weight:600">{html.escape(progress.task)}</p>'
                f'<p><progress value="{progress.labels}" max="{progress.label_budget}"></progress> '
                f"{progress.labels:,} of {progress.label_budget:,} labels · "
                f"{progress.steps:,} of {progress.step_budget:,} steps</p>"
            )
        clear_output(wait=True)
        display(HTML(f'<div class="tex2jax_ignore mathjax_ignore">{head}{body}</div>'))


def _read() -> str:
    try:
        return input(PROMPT).strip().lower()
    except EOFError:
        return "quit"
    except NotImplementedError:
        raise RlhpError(f"This notebook is being run with nobody to answer its prompts. {BROWSER}") from None


def _figure(clip: Clip, key: str) -> str:
    """The video is embedded, since a remote kernel's files are out of the browser's reach."""
    if clip.video is None:
        raise InputError(
            "This clip was not filmed. Pass the NotebookGatherer itself to rlhp.train, "
            "or set `needs_video = True` on the gatherer that wraps it."
        )
    source = f"data:video/mp4;base64,{base64.b64encode(clip.video.read_bytes()).decode()}"
    return (
        f'<figure style="flex:1;margin:0;min-width:0;text-align:center"><video src="{source}" autoplay loop muted '
        f'playsinline controls style="width:100%" onloadeddata="{html.escape(IN_STEP)}"></video>'
        f"<figcaption><b>{key}</b>{' (the episode ends here)' * clip.terminated}</figcaption></figure>"
    )
