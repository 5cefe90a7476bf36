"""Run cells in a real Jupyter kernel, with no browser."""

import contextlib
import sys

from helpers import environ
from jupyter_client.manager import KernelManager


@contextlib.contextmanager
def kernel_in(folder):
    """Yields a function that runs a cell, and returns what the notebook would save and what each prompt showed.

    With `answers` of None there is nobody to answer, and with `fails` the error's traceback is returned.
    """
    manager = KernelManager()
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel(cwd=folder, env=environ())
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(60)

    def run_cell(source, answers=(), *, fails=False):
        saved, shown, errors, typing = {}, [], [], iter(answers or ())

        def on_prompt(_):
            answer = next(typing)
            manager.interrupt_kernel() if answer is KeyboardInterrupt else client.input(answer)

        def on_output(message):
            kind, content = message["msg_type"], message["content"]
            assert kind != "clear_output", "it would take warnings and the input box with it"
            if kind in ("display_data", "update_display_data", "execute_result"):
                saved[content.get("transient", {}).get("display_id", len(saved))] = content["data"]
                shown.append(content["data"].get("text/html", ""))
            elif kind == "stream":
                saved[len(saved)] = {content["name"]: content["text"]}
            elif kind == "error":
                errors.append("\n".join(content["traceback"]))

        client.execute_interactive(
            source,
            allow_stdin=answers is not None,
            output_hook=on_output,
            stdin_hook=on_prompt,
            timeout=240,
        )
        assert len(errors) == fails, errors
        return list(saved.values()), errors[0] if fails else [text for text in shown if "<video" in text]

    try:
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
