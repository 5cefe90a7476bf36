// The pair player that the page and the notebook share: two clips in step, their controls, and the answers.
// It knows nothing of where pairs come from or answers go. People's text goes on it through textContent only.

import { everyFrame } from "./synced-player.js";

const LOOK_MS = 300; // an answer sooner than this was meant for the pair before
const SURPRISE_MS = 1000; // the same, when a pair replaces one that was not answered
const LONG_TASK = 160; // characters. It is then set as text, to leave room for the clips
const SPEED_KEY = "rlhp-speed";
const KEYS = {
  ArrowLeft: "left", 1: "left", ArrowRight: "right", 2: "right", ArrowUp: "tie", t: "tie",
  ArrowDown: "skip", s: "skip", r: "replay", u: "undo", " ": "pause",
};
const SAID = { left: "You chose the left-hand clip.", right: "You chose the right-hand clip.", tie: "You called a tie.", skip: "You skipped a pair." };

const side = (name) => `
  <figure class="side" data-side="${name}" aria-label="${name} clip">
    <div class="screen"><div class="film"></div></div><span class="ending" hidden></span>
  </figure>`;
export const button = (action, text, ...keys) => `
  <button type="button" data-action="${action}" aria-keyshortcuts="${keys.map(([, name]) => name).join(" ")}">
    <span>${text}</span><span class="keys" aria-hidden="true">${keys.map(([key]) => `<kbd>${key}</kbd>`).join("")}</span>
  </button>`;
export const SPEEDS = `
  <option value="0.25">¼×</option><option value="0.5">½×</option><option value="1" selected>1×</option><option value="2">2×</option>`;
const TEMPLATE = `
  <h1 class="task" tabindex="0"></h1>
  <div class="stage">
    ${side("left")}${side("right")}
    <div class="notice"><span class="spinner"></span><h2></h2><p></p></div>
  </div>
  <div class="transport">
    ${button("pause", "Pause", ["Space", "Space"])}${button("replay", "Replay", ["R", "R"])}
    <input type="range" min="0" max="1" step="0.01" value="0" aria-label="Position in both clips">
    <select aria-label="Speed of both clips">${SPEEDS}</select>
  </div>
  <div class="answers" role="group" aria-label="Your answer">
    ${button("left", "Left is better", ["←", "ArrowLeft"], ["1", "1"])}
    ${button("tie", "Tie", ["↑", "ArrowUp"], ["T", "T"])}
    ${button("skip", "Skip", ["↓", "ArrowDown"], ["S", "S"])}
    ${button("right", "Right is better", ["→", "ArrowRight"], ["2", "2"])}
  </div>
  <div class="footer"><p class="said" role="status"></p>${button("undo", "Undo", ["U", "U"])}</div>`;

export const count = (number) => number.toLocaleString("en");
export const tally = (done, budget, unit) => `${count(done)} ${done > budget ? "" : `of ${count(budget)} `}${unit}`;

/** Text that has not changed is left alone, so that it stays selected and is not read aloud again. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const isOpen = (menu) => CSS.supports("selector(:open)") && menu.matches(":open");

/**
 * Fills the `.player` element inside `root`. The host sets `root.dataset.view`: "pair" shows the clips, "waiting" the
 * notice with a spinner, and anything else the notice alone.
 *
 * `onAnswer(choice, seconds)` is called at most once for each `show`. `onUndo()` returns whether it took an answer back,
 * or else the words to say. With `ownsPage`, keys count wherever the focus is; without, only while it is inside `root`.
 * `without` lists actions that it does not offer. `objection()` may give a reason not to take an answer yet.
 */
export class Player {
  shown = null; // the pair on screen: { id, clips: [{ ends, task }], synced }
  #seenFrom = Infinity; // when it may be answered
  #startedAt = 0;
  #episodesTask = ""; // what a data set says that the clips are of
  #giveBackKeys;
  #closing = new AbortController();

  constructor(root, { onAnswer, onUndo, ownsPage, without = [], objection = () => null }) {
    const element = root.querySelector(".player");
    element.innerHTML = TEMPLATE;
    Object.assign(this, { root, element, onAnswer, onUndo, without, objection, find: (selector) => element.querySelector(selector) });
    for (const action of without) this.find(`[data-action="${action}"]`).remove();
    this.sides = [...element.querySelectorAll(".side")];
    this.scrubber = this.find("input");
    this.speed = this.find("select");
    this.#recallSpeed();
    this.#listen(ownsPage);
    this.#closing.signal.addEventListener("abort", everyFrame(() => this.#draw()));
    this.show(null);
  }

  /** Put a pair on screen, or none. Its synced player stays the host's to release. */
  show(pair) {
    const lookMs = this.shown ? SURPRISE_MS : LOOK_MS;
    [this.shown, this.#seenFrom] = [pair, Infinity];
    this.root.dataset.query = pair?.id ?? "";
    this.sides.forEach((side, index) => side.querySelector(".film").replaceChildren(...(pair ? [pair.synced.videos[index]] : [])));
    for (const control of this.element.querySelectorAll(".answers button, .transport button")) control.ariaDisabled = !pair;
    if (!pair) return;
    const [left, right] = pair.clips.map(({ task }) => task ?? "");
    this.#episodesTask = left === right ? left && `Task: ${left}` : `Left: ${left}\nRight: ${right}`;
    const { videoWidth, videoHeight } = pair.synced.videos[0];
    this.root.style.setProperty("--shape", videoWidth / videoHeight);
    pair.synced.rate = Number(this.speed.value);
    pair.synced.play().then(() => {
      if (this.shown !== pair) return;
      this.#startedAt = performance.now();
      this.#seenFrom = this.#startedAt + lookMs;
    });
  }

  setTask(task) {
    write(this.find(".task"), `${task || "Which clip shows the better behaviour?"}\n${this.#episodesTask}`.trimEnd());
    this.find(".task").classList.toggle("long", task?.length > LONG_TASK);
  }

  /** What stands in place of the clips while there are none. */
  setNotice(title, text) {
    write(this.find(".notice h2"), title);
    write(this.find(".notice p"), text);
  }

  say(text, refused = false, action = null) {
    write(this.find(".said"), text);
    this.find(".said").classList.toggle("refused", refused);
    const frames = refused ? { translate: ["-5px", "5px", "-3px", "0"] } : { filter: ["brightness(1.4)", "none"], scale: [0.96, 1] };
    if (!matchMedia("(prefers-reduced-motion)").matches) this.find(`[data-action="${action}"]`)?.animate(frames, 200);
  }

  close() {
    this.#closing.abort();
  }

  #act(action, { held = false } = {}) {
    const synced = this.shown?.synced;
    if (held) return this.say("Not counted: the key is held down. Press once for each pair.", true, action);
    if (action === "undo") {
      const outcome = this.onUndo();
      if (typeof outcome === "string") return this.say(outcome, false, action);
      return outcome ? this.say("Taken back.", false, action) : this.say("There is nothing to undo.", true, action);
    }
    if (!synced) return this.say("Not counted: there is no pair on screen.", true, action);
    if (action === "replay") return synced.restart();
    if (action === "pause") return synced.paused ? synced.play() : synced.pause();
    if (this.objection()) return this.say(this.objection(), true, action);
    if (performance.now() < this.#seenFrom) return this.say("Not counted: too quick. Watch this pair first.", true, action);
    this.say(SAID[action], false, action);
    if (this.find(".task").matches(":focus")) this.#giveBackKeys(this.find(".task"));
    this.show(null);
    this.onAnswer(action, (performance.now() - this.#startedAt) / 1000);
  }

  #onKey(event) {
    const target = event.composedPath()[0];
    const action = KEYS[event.key?.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || this.without.includes(action) || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (this.#belongsTo(target, event.key)) return;
    event.preventDefault();
    event.stopImmediatePropagation(); // Streamlit and JupyterLab have uses of their own for these keys
    this.#act(action, { held: event.repeat });
  }

  /** Whether the focused control needs this key itself. */
  #belongsTo(target, key) {
    // A menu that was closed with no change keeps the focus and sends no event, so it gets only the key that opens it.
    if (target === this.speed) return key === " " || isOpen(target);
    if (target.closest?.("dialog[open]:modal")) return true;
    if (target === this.scrubber) return key.startsWith("Arrow");
    if (target === this.find(".task")) return [" ", "ArrowUp", "ArrowDown"].includes(key); // someone who reads it scrolls
    return target.isContentEditable || target.matches?.(key === " " ? "input, textarea, select, button, summary" : "input, textarea, select");
  }

  #listen(ownsPage) {
    const { root, element, scrubber, speed } = this;
    const on = (target, type, handler) => target.addEventListener(type, handler, { capture: true, signal: this.#closing.signal });
    const giveBackKeys = (this.#giveBackKeys = (control) => (ownsPage ? control.blur() : root.focus({ preventScroll: true })));

    on(window, "keydown", (event) => (ownsPage || root.matches(":focus-within")) && this.#onKey(event));
    on(document, "visibilitychange", () => {
      this.#seenFrom = Math.max(this.#seenFrom, performance.now() + LOOK_MS);
      if (!document.hidden && this.shown && !this.shown.synced.paused) this.shown.synced.restart();
    });
    on(element, "click", (event) => {
      const pressed = event.target.closest("button[data-action]");
      if (pressed && event.detail > 0) giveBackKeys(pressed); // or Space would press it again
      if (pressed) this.#act(pressed.dataset.action);
    });
    on(element, "keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
    on(scrubber, "input", () => this.shown?.synced.seek(scrubber.value * this.shown.synced.duration));
    on(scrubber, "pointerup", () => setTimeout(() => giveBackKeys(scrubber)));
    on(speed, "change", () => {
      this.shown?.synced.setRate(Number(speed.value));
      this.#rememberSpeed();
      giveBackKeys(speed);
    });
  }

  #recallSpeed() {
    try {
      const stored = localStorage.getItem(SPEED_KEY);
      if ([...this.speed.options].some(({ value }) => value === stored)) this.speed.value = stored;
    } catch {
      // Storage is switched off.
    }
  }

  #rememberSpeed() {
    try {
      localStorage.setItem(SPEED_KEY, this.speed.value);
    } catch {
      // The speed then lasts as long as the tab.
    }
  }

  #draw() {
    const synced = this.shown?.synced;
    this.sides.forEach((side, index) => {
      const ends = Boolean(this.shown?.clips[index].ends);
      const over = ends && synced.isOver(index);
      side.classList.toggle("over", over);
      side.lastElementChild.toggleAttribute("hidden", !ends);
      write(side.lastElementChild, over ? "Episode ended" : "Episode ends in this clip");
    });
    if (!synced) return;
    synced.keepInStep();
    if (!synced.paused) this.scrubber.value = synced.time / synced.duration;
    write(this.find('[data-action="pause"] span'), synced.paused ? "Play" : "Pause");
  }
}
