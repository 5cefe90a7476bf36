"""Start the page's server as a child process, and keep it running."""

import contextlib
import errno
import logging
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from rlhp.config.derived import is_study
from rlhp.errors import InputError, RlhpError
from rlhp.runs.console import Page
from rlhp.storage import files
from rlhp.storage.folder import RunFolder
from rlhp.storage.tokens import read_tokens, study_token
from rlhp.studies.design import Design
from rlhp.subprocesses import Ready, Subprocess

LOOPBACK = "127.0.0.1"
USUAL_PORTS = range(8501, 8601)
START_SECONDS = 60
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PageOptions:
    host: str | None = None  # given: the page is shared
    port: int | None = None  # None: the run's last, or else the first free one
    open_browser: bool = True
    allowed_hosts: tuple[str, ...] = ()

    @property
    def shared(self) -> bool:
        return self.host is not None or bool(self.allowed_hosts)


@dataclass(frozen=True)
class Site:
    """What the server's process is told."""

    folder: RunFolder
    options: PageOptions
    descriptor: int  # of the listening socket

    def __call__(self, ready: Ready) -> None:
        from rlhp.app.serving import serve_run

        serve_run(self, ready)


class Listener(contextlib.AbstractContextManager["Listener"]):
    """A port, and the links to it. `folder` holds the tokens, and remembers the port."""

    def __init__(self, folder: RunFolder, options: PageOptions) -> None:
        self._folder, self._options = folder, options
        ports = [options.port] if options.port is not None else [*self._last_port(), *USUAL_PORTS]
        self.socket = _listen(options.host or LOOPBACK, ports)

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def _last_port(self) -> list[int]:
        """A browser keeps unsent answers by address, and open tabs wait there."""
        with contextlib.suppress(OSError, ValueError):
            if 1023 < (port := int((self._folder.path / ".port").read_text())) < 2**16:
                return [port]
        return []

    def remember_port(self) -> None:
        files.write(self._folder.path / ".port", str(self.socket.getsockname()[1]).encode())

    @property
    def _origins(self) -> list[str]:
        address, port = self.socket.getsockname()[:2]
        host = socket.gethostname() if address in ("0.0.0.0", "::") else self._options.host or LOOPBACK
        here = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        # A proxy's name may come with its scheme. Without one, it is taken to add TLS, as the manual's does.
        proxies = [name.rstrip("/") if "://" in name else f"https://{name}" for name in self._options.allowed_hosts]
        return [here, *(one for one in proxies if "*" not in one)]

    @property
    def study_link(self) -> str:
        """By a proxy's name, if there is one."""
        return f"{self._origins[:2][-1]}/study/?token={study_token(self._folder)}"

    @property
    def links(self) -> dict[str, str]:
        """The owner's link, and a labeler's if the page is shared."""
        return {
            role: "\n".join(f"{origin}/?token={token}" for origin in self._origins)
            for role, token in read_tokens(self._folder).items()
            if role == "owner" or self._options.shared
        }

    def open_browser(self) -> None:
        """Not without a screen, where `webbrowser` would take over the terminal with a text browser."""
        screen = sys.platform != "linux" or any(
            map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "WSL_DISTRO_NAME"))
        )
        if self._options.open_browser and screen:
            threading.Thread(target=webbrowser.open, args=self.links["owner"].split()[:1], daemon=True).start()


def _log_links(links: dict[str, str]) -> None:
    log.warning("Label at %s", links["owner"])
    if "study" in links:
        log.warning("Participants: %s", links["study"])


class PageServer(Page):
    """A run's page, in a child process."""

    def __init__(
        self,
        folder: RunFolder,
        options: PageOptions | None = None,
        show_links: Callable[[dict[str, str]], None] = _log_links,
    ) -> None:
        super().__init__()
        self._folder, self._options, self._show_links = folder, options or PageOptions(), show_links
        self._child: Subprocess | None = None

    def __enter__(self) -> Self:
        self._listener = self.enter_context(Listener(self._folder, self._options))
        self.callback(lambda: self._child.stop() if self._child else None)
        return self

    def start(self) -> None:
        self._serve()
        in_study = is_study(config := self._folder.read_config())
        self._show_links(self._listener.links | ({"study": self._listener.study_link} if in_study else {}))
        if in_study:
            with self._folder.connect() as db:
                if lacking := Design(self._folder, db, config).lacking():
                    log.warning("The study is not open yet. %s", lacking)
        self._listener.open_browser()

    def _serve(self) -> None:
        self._listener.remember_port()
        site = Site(self._folder, self._options, self._listener.socket.fileno())
        log_file = self._folder.logs / "page.log"
        self._child = Subprocess("page", site, log=log_file, pass_fds=[site.descriptor])
        try:
            self._child.wait_until_ready(START_SECONDS)
        except RlhpError as error:
            raise RlhpError(f"The page did not start: {str(error).rstrip('.')}. See {log_file}.") from None

    def supervise(self) -> None:
        if self._child and not self._child.alive:
            log.warning("The page's server ended, and is being started again.")
            self._child.stop()
            self._serve()


def _listen(host: str, ports: list[int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in ports:
        try:
            return socket.create_server((host, candidate), family=family, backlog=512)
        except OSError as error:
            if error.errno == errno.EACCES:
                raise InputError(
                    f"You may not listen on port {candidate}. Choose one above 1023 with --port."
                ) from None
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Cannot listen on {host}: that is not this machine's address. For all of them, use --host 0.0.0.0."
                ) from None
    raise InputError(f"Port {ports[0]} is in use. Choose another with --port, or stop the program that has it.")
