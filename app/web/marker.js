// One video with a timeline, on which the owner marks stretches as good or bad. Places on it run from 0 to 1.

import { inRun, pin } from "./connection.js";
import { MarksClient } from "./marks-client.js";
import { SPEEDS, button, write } from "./player.js";
import { MissingVideo, SyncedPlayer, everyFrame } from "./synced-player.js";

const RETRY_MS = 1500;
const DRAG_PIXELS = 4; // less is a click
const HOLD_MS = 150; // less is a tap
const KEYS = { g: "good", b: "bad", u: "undo", r: "replay", " ": "pause", Escape: "cancel", ArrowLeft: "back", ArrowRight: "on" };
const HOW = "Drag along the timeline, then say good or bad. Or hold G or B while it happens.";
const TEMPLATE = `
  <div class="screen"><div class="film"></div></div>
  <div class="timeline" tabindex="-1" aria-label="Timeline">
    <svg viewBox="0 0 1 1" preserveAspectRatio="none" role="img" aria-label="Learned reward for each step"><polyline class="before"/><polyline class="after"/></svg>
    <div class="bands"></div><div class="selection" hidden></div><div class="now"></div>
  </div>
  <p class="legend"><span class="before" hidden>Reward before</span><span class="after" hidden>Reward after</span><span class="note" role="status"></span></p>
  <div class="controls">
    ${button("good", "Good", ["G", "G"])}${button("bad", "Bad", ["B", "B"])}${button("undo", "Undo", ["U", "U"])}
    ${button("pause", "Pause", ["Space", "Space"])}${button("replay", "Replay", ["R", "R"])}
    <select aria-label="Speed">${SPEEDS}</select>
  </div>
  <p class="said" role="status">${HOW}</p>`;

function spread(element, [from, to]) {
  Object.assign(element.style, { left: `${100 * Math.min(from, to)}%`, width: `${100 * Math.abs(to - from)}%` });
  return element;
}

/** Only differences within a video are learned, so the two curves are drawn about one level. */
function centred(rewards) {
  const median = rewards.toSorted((a, b) => a - b)[rewards.length >> 1];
  return rewards.map((reward) => reward - median);
}

class Marker {
  synced = null;
  #selection = null; // [from, to]
  #drag = null; // { x, from }
  #held = null; // { verdict, since }, while a key or a button draws the selection out
  #drawn = "";
  #closing = new AbortController();

  constructor(root, data) {
    root.innerHTML = TEMPLATE;
    Object.assign(this, { root, find: (selector) => root.querySelector(selector) });
    this.client = new MarksClient(data, { onChange: () => this.#render(), onRefusal: (text) => this.#say(text, true) });
    this.#listen();
    if (document.activeElement?.role === "combobox") this.find(".timeline").focus({ preventScroll: true }); // the menu of videos would keep the keys
    this.#closing.signal.addEventListener("abort", everyFrame(() => this.#draw()));
    this.#load(data.clip);
    this.client.sync();
  }

  async #load(clip) {
    if (this.#closing.signal.aborted) return;
    try {
      const synced = await SyncedPlayer.load([{ url: inRun(clip.url) }]);
      if (this.#closing.signal.aborted) return synced.release();
      this.synced = synced;
      this.find(".film").replaceChildren(Object.assign(synced.videos[0], { ariaLabel: "The agent" }));
      synced.rate = Number(this.find("select").value);
      synced.play();
    } catch (error) {
      write(this.find(".film"), error instanceof MissingVideo ? error.message : "The video could not be loaded.");
      setTimeout(() => this.#load(clip), RETRY_MS);
    }
  }

  get #now() {
    return Math.min(this.synced.time / this.synced.duration, 1);
  }

  #seek(place) {
    this.synced.seek(Math.max(place, 0) * this.synced.duration);
  }

  #say(text, refused = false) {
    write(this.find(".said"), text);
    this.find(".said").classList.toggle("refused", refused);
  }

  #press(action) {
    const { synced } = this;
    if (action === "undo") return this.client.undo() ? this.#say("Taken back.") : this.#say("There is nothing to undo on this video.", true);
    if (!synced || this.#held) return;
    if (action === "pause") return synced.paused ? synced.play() : synced.pause();
    if (action === "replay") return synced.restart();
    if (action === "back" || action === "on") return this.#seek(this.#now + (action === "on" ? 0.01 : -0.01));
    if (action === "cancel") return void (this.#selection = null);
    if (this.#selection) return this.#mark(action);
    if (synced.isOver(0)) synced.restart(); // which takes its time to 0 at once
    else synced.play();
    const from = this.#now;
    [this.#held, this.#selection] = [{ verdict: action, since: performance.now() }, [from, from]];
  }

  #release(action) {
    if (!this.#held || action !== this.#held.verdict) return;
    const tapped = performance.now() - this.#held.since < HOLD_MS;
    this.#held = null;
    if (!tapped) return this.#mark(action);
    this.#selection = null;
    this.#say(`Not marked. ${HOW}`, true);
  }

  #mark(verdict) {
    const span = this.#selection.toSorted((a, b) => a - b);
    const [from, to] = span.map((place) => (place * this.synced.duration).toFixed(1));
    this.#selection = null;
    this.#say(`Marked ${from} to ${to} s as ${verdict}.`);
    this.client.mark(span, verdict === "good");
  }

  #listen() {
    const on = (target, type, handler) => target.addEventListener(type, handler, { capture: true, signal: this.#closing.signal });
    const [timeline, speed] = [this.find(".timeline"), this.find("select")];
    const placeOf = ({ clientX }) => {
      const { left, width } = timeline.getBoundingClientRect();
      return Math.min(Math.max((clientX - left) / width, 0), 1);
    };
    const actionOf = ({ key }) => KEYS[key?.length === 1 ? key.toLowerCase() : key];

    on(timeline, "pointerdown", (event) => {
      if (!this.synced || this.#held) return;
      timeline.setPointerCapture(event.pointerId);
      [this.#drag, this.#selection] = [{ x: event.clientX, from: placeOf(event) }, null];
      this.#seek(placeOf(event));
    });
    on(timeline, "pointermove", (event) => {
      if (!this.#drag) return;
      if (Math.abs(event.clientX - this.#drag.x) > DRAG_PIXELS) this.#selection = [this.#drag.from, placeOf(event)];
      this.#seek(placeOf(event));
    });
    on(timeline, "lostpointercapture", () => {
      this.#drag = null;
      this.#say(this.#selection ? "Is that stretch good or bad?" : HOW);
    });
    for (const control of this.root.querySelectorAll("button")) {
      const { action } = control.dataset;
      on(control, "pointerdown", (event) => {
        event.preventDefault();
        timeline.focus({ preventScroll: true }); // or Space would press it again, and a menu would keep the keys
        control.setPointerCapture(event.pointerId);
        this.#press(action);
      });
      on(control, "lostpointercapture", () => this.#release(action));
      on(control, "click", ({ detail, pointerType }) => detail === 0 && !pointerType && (this.#press(action), this.#release(action))); // by Enter
      on(control, "contextmenu", (event) => event.preventDefault()); // a long touch
    }
    on(window, "keydown", (event) => {
      const [action, target] = [actionOf(event), event.composedPath()[0]];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      if (target.matches?.(event.key === " " ? "input, textarea, select, button" : "input, textarea, select")) return;
      event.preventDefault();
      event.stopImmediatePropagation(); // Streamlit has a use of its own for R
      if (!event.repeat || event.key.startsWith("Arrow")) this.#press(action);
    });
    on(window, "keyup", (event) => this.#release(actionOf(event)));
    on(window, "blur", ({ target }) => target === window && this.#release(this.#held?.verdict));
    on(speed, "change", () => {
      this.synced?.setRate(Number(speed.value));
      speed.blur();
    });
  }

  #draw() {
    if (!this.synced) return;
    if (this.#held) {
      // It does not go round. A busy tab may draw no frame while the video is at its end.
      const over = this.synced.isOver(0) || this.#now < this.#selection[1];
      this.#selection[1] = over ? 1 : this.#now;
      if (over) this.#release(this.#held.verdict);
    }
    const selection = this.find(".selection");
    selection.hidden = !this.#selection;
    selection.className = `selection ${this.#held?.verdict ?? ""}`;
    if (this.#selection) spread(selection, this.#selection);
    this.find(".now").style.left = `${100 * this.#now}%`;
    write(this.find('[data-action="pause"] span'), this.synced.paused ? "Play" : "Pause");
  }

  #render() {
    const { marks, curves, note, trouble, unsent } = this.client;
    write(this.find(".note"), trouble && unsent.length ? "Not sent yet. It is kept in this browser, and sent when Steer is next connected." : note);
    if (this.#drawn === (this.#drawn = JSON.stringify([marks, curves]))) return;
    const band = ({ from, to, good }) => spread(Object.assign(document.createElement("div"), { className: good ? "good" : "bad" }), [from, to]);
    this.find(".bands").replaceChildren(...marks.map(band));
    const lines = { before: centred(curves?.before ?? []), after: centred(curves?.after ?? []) };
    const values = Object.values(lines).flat();
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0]));
    for (const [when, rewards] of Object.entries(lines)) {
      const points = rewards.map((reward, step) => `${(step + 0.5) / rewards.length},${0.92 - (0.84 * (reward - low)) / (high - low || 1)}`);
      this.find(`polyline.${when}`).setAttribute("points", points.join(" "));
      this.find(`.legend .${when}`).hidden = !rewards.length;
    }
  }

  close() {
    this.#closing.abort();
    this.client.close();
    this.synced?.release();
  }
}

export function mount(root, data) {
  if (pin(data.run) !== data.run) return () => {}; // Streamlit has reconnected to another run, and connection.js says so
  const marker = new Marker(root, data);
  return () => marker.close();
}
