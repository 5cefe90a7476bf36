"""The system's Firefox, over WebDriver BiDi. Playwright drives only a build of its own."""

import contextlib
import json
import shutil
import subprocess

from conftest import require
from helpers import free_port, until
from websockets.sync.client import connect

KEYS = {"Enter": "\ue007", "Tab": "\ue004", "ArrowLeft": "\ue012"}
NO_NETWORK = {"network.proxy.type": 1, "network.dns.disabled": True, "network.captive-portal-service.enabled": False}


class Firefox(contextlib.ExitStack):
    def __init__(self, profile):
        super().__init__()
        require(program := shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox")
        profile.mkdir()
        (profile / "user.js").write_text(
            "".join(f"user_pref({json.dumps(key)}, {json.dumps(one)});\n" for key, one in NO_NETWORK.items())
        )
        flags = "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", str(port := free_port())
        process = self.enter_context(
            subprocess.Popen([program, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        self.callback(process.terminate)
        until((profile / "WebDriverBiDiServer.json").exists)
        self._socket = self.enter_context(connect(f"ws://127.0.0.1:{port}/session", proxy=None))
        self._call("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._tab = {"context": self._call("browsingContext.create", type="tab")["context"]}

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(90))
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, link):
        self._call("browsingContext.navigate", url=link, wait="complete", **self._tab)

    def value(self, script):
        return self._call("script.evaluate", expression=script, target=self._tab, awaitPromise=False)["result"].get(
            "value"
        )

    def sees(self, text):
        until(lambda: text in self.value("document.body.innerText"))

    def press(self, *keys):
        strokes = [{"type": way, "value": KEYS.get(key, key)} for key in keys for way in ("keyDown", "keyUp")]
        self._call("input.performActions", actions=[{"type": "key", "id": "keys", "actions": strokes}], **self._tab)
