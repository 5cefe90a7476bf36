"""Driving the page in Chromium, as a person would."""

import base64
import os
import shutil

from playwright.sync_api import expect

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LOOK_MS = 380
expect.set_options(timeout=60_000)


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("RLHP_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)


class Tab:
    def __init__(self, page, link=None):
        self.page, self.root = page, page.locator(".root")
        self.requests, self.errors = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        if link:
            page.goto(link)

    def view(self, name):
        expect(self.root).to_have_attribute("data-view", name)

    def pair(self, other_than=None):
        """The id of the pair on screen, once it has been there long enough to answer."""
        while True:
            self.page.locator(f'.root[data-view="pair"]:not([data-query="{other_than}"])').wait_for(timeout=90_000)
            shown = self.root.get_attribute("data-query")
            self.page.wait_for_timeout(LOOK_MS)
            if shown and shown == self.root.get_attribute("data-query"):
                return int(shown)

    def answer(self, key=None, *, button=None):
        """Answer the pair on screen, trying again if a busy machine made the press too quick."""
        shown = self.pair()
        while self.root.get_attribute("data-query") == str(shown):
            if button:
                self.page.get_by_role("button", name=button, exact=True).click()
            else:
                self.page.keyboard.press(key)
            if self.root.get_attribute("data-query") == str(shown):
                self.page.wait_for_timeout(LOOK_MS)
        return shown

    def videos(self):
        """The bytes of the two videos, in their order on the screen."""
        script = """async (videos) => Promise.all(videos
            .sort((a, b) => a.getBoundingClientRect().x - b.getBoundingClientRect().x)
            .map(async (video) => {
                const bytes = new Uint8Array(await (await fetch(video.src)).arrayBuffer());
                return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
            }))"""
        return [base64.b64decode(text) for text in self.page.locator(".stage video").evaluate_all(script)]

    def clips(self, property_name):
        return self.page.locator(".stage video").evaluate_all(f"(all) => all.map((video) => video.{property_name})")

    def go(self, title):
        self.page.get_by_role("link", name=title).click()

    def sees(self, text, **options):
        expect(self.page.get_by_text(text, **options).first).to_be_visible()
