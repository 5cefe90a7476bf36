"""Runs for a study, and participants who speak to its server without a browser."""

import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import toy_datasets
from helpers import ask, succeeds, until

WATCH_SECONDS = 0.5


def videos_run(folder, episodes=8):
    succeeds("import", folder / "run", toy_datasets.video_folder(folder / "videos", episodes))
    return folder / "run"


def sets(**study):
    return [f"--set=study.{key}={json.dumps(value)}" for key, value in study.items()]


def participants_link(running):
    def printed():
        assert running.process.poll() is None, running.stderr
        return re.search(r"^Participants: (\S+)\n", running.stdout, re.MULTILINE)

    return until(printed)[1]


class Person:
    def __init__(self, link, name):
        self.link, self.name, self.token = link, name, parse_qs(urlsplit(link).query)["token"][0]

    def post(self, *actions):
        return ask(self.link, f"/study/{self.token}/sync", token=False, body={"id": self.name, "actions": actions})

    def do(self, action=None, **details):
        status, content = self.post(*[{"do": action, **details}] * bool(action))
        assert status == 200, content
        return json.loads(content)

    def join(self):
        while self.do("agree")["stage"] != "instructions":
            time.sleep(0.3)
        self.do("begin")
        return self

    def settled(self):
        while (told := self.do())["stage"] == "waiting":
            time.sleep(0.3)
        return told

    def answer(self, choice="left", **details):
        pair, told = self.settled()["pair"], {"too_quick": True}
        while told["too_quick"]:
            time.sleep(WATCH_SECONDS)
            told = self.do("answer", pair=pair["id"], choice=choice, seconds=0.4, **details)
        return told
