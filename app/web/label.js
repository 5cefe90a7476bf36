// The labeling view. People's text goes on the page through textContent only.

import { everyFrame, loadVideo, releaseVideo } from "./deck.js";
import { Hand } from "./hand.js";

const LOOK_MS = 300; // an answer sooner than this was meant for the pair before
const SURPRISE_MS = 1000; // the same, when a pair replaces one that was not answered
const KEYS = {
  ArrowLeft: "left", 1: "left", ArrowRight: "right", 2: "right", ArrowUp: "tie", t: "tie",
  ArrowDown: "skip", s: "skip", r: "replay", u: "undo", " ": "pause",
};
const SAID = { left: "You chose left.", right: "You chose right.", tie: "You called a tie.", skip: "You skipped a pair." };

const screen = (side) => `
  <figure class="screen" data-side="${side}" aria-label="${side} clip">
    <div class="film"></div><span class="ending" hidden>Episode ended</span>
  </figure>`;
const button = (action, text, ...keys) => `
  <button type="button" data-action="${action}" aria-keyshortcuts="${keys.map(([, name]) => name).join(" ")}">
    <span>${text}</span><span class="keys" aria-hidden="true">${keys.map(([key]) => `<kbd>${key}</kbd>`).join("")}</span>
  </button>`;
const TEMPLATE = `
  <main class="desk">
    <h1 class="task" tabindex="0"></h1>
    <div class="stage">
      ${screen("left")}${screen("right")}
      <div class="notice"><span class="spinner"></span><h2></h2><p></p></div>
    </div>
    <div class="transport">
      ${button("pause", "Pause", ["Space", "Space"])}${button("replay", "Replay", ["R", "R"])}
      <input type="range" min="0" max="1" step="0.01" value="0" aria-label="Position in both clips">
      <select aria-label="Speed of both clips">
        <option value="0.25">¼×</option><option value="0.5">½×</option>
        <option value="1" selected>1×</option><option value="2">2×</option>
      </select>
    </div>
    <div class="answers" role="group" aria-label="Your answer">
      ${button("left", "Left is better", ["←", "ArrowLeft"], ["1", "1"])}
      ${button("tie", "Tie", ["↑", "ArrowUp"], ["T", "T"])}
      ${button("skip", "Skip", ["↓", "ArrowDown"], ["S", "S"])}
      ${button("right", "Right is better", ["→", "ArrowRight"], ["2", "2"])}
    </div>
    <div class="footer"><p class="said" role="status"></p>${button("undo", "Undo", ["U", "U"])}</div>
  </main>
  <aside>
    <p class="trouble" role="alert" hidden></p>
    <section><h2 class="labels"></h2><progress class="label-bar" aria-label="Labels given"></progress><p class="who"></p></section>
    <section>
      <h2 class="state"></h2><progress class="step-bar" aria-label="Steps trained"></progress>
      <p class="steps"></p><p class="message"></p>
    </section>
    <section class="agent">
      <h2>Latest agent</h2>
      <div class="screen"><div class="film"></div></div><p>It appears after the first round.</p>
    </section>
  </aside>`;

const count = (number) => number.toLocaleString("en");

class LabelView {
  shown = null; // the pair on screen
  seenFrom = Infinity; // when it may be answered
  startedAt = 0;
  agentUrl = null;

  constructor(root, data) {
    root.innerHTML = TEMPLATE;
    Object.assign(this, { root, find: (selector) => root.querySelector(selector) });
    this.screens = [...root.querySelectorAll(".stage .screen")];
    this.scrubber = this.find("input");
    this.hand = new Hand(data, { onChange: () => this.render(), onRefusal: (text) => this.say(text, true) });
    this.write(".who", data.alone ? "" : `Labeling as ${data.name}`);
  }

  write(selector, text) {
    const element = this.find(selector);
    if (element.textContent !== text) element.textContent = text;
  }

  say(text, refused = false, action = null) {
    this.write(".said", text);
    this.find(".said").classList.toggle("refused", refused);
    const frames = refused ? { translate: ["-5px", "5px", "-3px", "0"] } : { filter: ["brightness(1.4)", "none"], scale: [0.96, 1] };
    if (!matchMedia("(prefers-reduced-motion)").matches) this.find(`[data-action="${action}"]`)?.animate(frames, 200);
  }

  act(action, { held = false } = {}) {
    const deck = this.shown?.deck;
    if (held) return this.say("Not counted: the key is held down. Press once for each pair.", true, action);
    if (action === "undo") {
      return this.hand.undo() ? this.say("Taken back.", false, action) : this.say("There is nothing to undo.", true, action);
    }
    if (!deck) return this.say("Not counted: there is no pair on screen.", true, action);
    if (action === "replay") return deck.restart();
    if (action === "pause") return deck.paused ? deck.play() : deck.pause();
    if (performance.now() < this.seenFrom) return this.say("Not counted: too quick. Watch this pair first.", true, action);
    this.say(SAID[action], false, action);
    this.shown = null;
    this.hand.answer(action, (performance.now() - this.startedAt) / 1000);
  }

  onKey(event) {
    const target = event.composedPath()[0];
    const action = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const typing = target.isContentEditable || target.matches?.("input:not([type=range]), textarea, select");
    const itsOwn = target === this.scrubber ? event.key.startsWith("Arrow") : action === "pause" && target.matches?.("button");
    if (typing || itsOwn) return;
    event.preventDefault();
    event.stopImmediatePropagation(); // R is also Streamlit's key for a rerun
    this.act(action, { held: event.repeat });
  }

  render() {
    const { hand, root } = this;
    const pair = hand.current;
    if (pair !== this.shown) this.show(pair);
    const complete = hand.progress !== null && hand.labels >= hand.progress.label_budget;
    const settled = complete && hand.unsent.length === 0;
    const lost = hand.trouble && hand.trouble.kind !== "busy";
    root.dataset.view = pair ? "pair" : settled ? "finished" : lost ? "disconnected" : "waiting";
    root.dataset.query = pair?.id ?? "";
    for (const control of root.querySelectorAll(".answers button, .transport button")) control.ariaDisabled = !pair;
    const [title, text] = this.notice(root.dataset.view);
    this.write(".notice h2", title);
    this.write(".notice p", text);
    const trouble = this.trouble(root.dataset.view);
    this.find(".trouble").hidden = !trouble;
    this.write(".trouble", trouble);
    if (hand.progress) this.renderProgress(hand.progress);
    if (hand.agent && hand.agent.url !== this.agentUrl) this.showAgent(hand.agent);
  }

  show(pair) {
    const lookMs = this.shown ? SURPRISE_MS : LOOK_MS;
    const undoing = this.shown && !pair && this.hand.pairs.includes(this.shown);
    if (this.shown && !undoing && pair && !this.hand.pairs.includes(this.shown)) this.say("That pair went to someone else. Here is another.");
    if (this.hand.pairs.includes(this.shown)) this.shown.deck.seek(0);
    [this.shown, this.seenFrom] = [pair, Infinity];
    this.screens.forEach((screen, index) => screen.firstElementChild.replaceChildren(...(pair ? [pair.deck.videos[index]] : [])));
    if (!pair) return;
    const { videoWidth, videoHeight } = pair.deck.videos[0];
    this.root.style.setProperty("--shape", videoWidth / videoHeight);
    pair.deck.rate = Number(this.find("select").value);
    pair.deck.play().then(() => {
      if (this.shown !== pair) return;
      this.startedAt = performance.now();
      this.seenFrom = this.startedAt + lookMs;
    });
  }

  notice(view) {
    const { progress, trouble } = this.hand;
    if (view === "finished") {
      if (progress.state === "finished") return ["Finished", "Every label is in, and the agent has finished training. Thank you."];
      return ["All labels are in", `Thank you. ${progress.message}`];
    }
    if (view === "disconnected") {
      if (trouble.kind === "codec") return ["This browser cannot play the clips", "They are H.264 videos. Try Chrome, Firefox, Safari or Edge."];
      if (trouble.kind === "refused") return ["This link has stopped working", "Ask the run's owner for the new one."];
      return ["Disconnected", "The server is not answering. Your labels are safe, and this page will reconnect by itself."];
    }
    const idle = ["stopped", "failed", "paused"].includes(progress?.state);
    if (idle) return ["No pairs for now", progress.message];
    return ["Waiting for the next pair", progress?.state === "waiting" ? "It is being filmed." : (progress?.message ?? "")];
  }

  trouble(view) {
    const { trouble, unsent } = this.hand;
    if (!trouble || trouble.kind === "codec" || (view !== "pair" && trouble.kind !== "busy" && !unsent.length)) return "";
    const cause = { offline: "Disconnected.", busy: trouble.text, refused: "This link has stopped working." }[trouble.kind];
    const kept = unsent.length === 1 ? "1 answer is" : `${unsent.length} answers are`;
    return unsent.length ? `${cause} ${kept} kept in this browser, to be sent as soon as possible.` : cause;
  }

  renderProgress(progress) {
    this.write(".task", progress.task || "Which clip shows the better behaviour?");
    this.write(".labels", `${count(this.hand.labels)} of ${count(progress.label_budget)} labels`);
    this.write(".state", `Trainer: ${progress.state}`);
    this.write(".steps", `${count(progress.steps)} of ${count(progress.step_budget)} steps`);
    this.write(".message", progress.message);
    this.find(".label-bar").value = this.hand.labels / (progress.label_budget || 1);
    this.find(".step-bar").value = progress.steps / progress.step_budget;
  }

  async showAgent(agent) {
    this.agentUrl = agent.url;
    const video = await loadVideo(agent.url).catch(() => null);
    if (this.agentUrl !== agent.url) return video && releaseVideo(video);
    if (!video) return void (this.agentUrl = null);
    const before = this.find(".agent video");
    Object.assign(video, { loop: true, ariaLabel: "The latest agent" });
    this.find(".agent .film").append(video);
    if (before) releaseVideo(before);
    video.play().catch(() => {});
    this.write(".agent p", `After ${count(agent.labels)} labels and ${count(agent.steps)} steps.`);
  }

  draw() {
    const deck = this.shown?.deck;
    this.screens.forEach((screen, index) => {
      const ends = this.shown?.clips[index].ends;
      screen.lastElementChild.hidden = !ends;
      const over = Boolean(ends && deck.isOver(index));
      screen.classList.toggle("over", over);
      this.write(`[data-side="${screen.dataset.side}"] .ending`, over ? "Episode ended" : "Episode ends in this clip");
    });
    if (!deck) return;
    deck.keepInStep();
    if (!deck.paused) this.scrubber.value = deck.time / deck.duration;
    this.write('[data-action="pause"] span', deck.paused ? "Play" : "Pause");
  }
}

export function mount(root, data) {
  if (!data.alone) document.cookie = `rlhp-${data.run}-name=${encodeURIComponent(data.name)}; Path=/; Max-Age=31536000; SameSite=Lax`;
  const view = new LabelView(root, data);
  const { hand, scrubber } = view;
  const leaving = new AbortController();
  const on = (target, type, handler) => target.addEventListener(type, handler, { capture: true, signal: leaving.signal });

  for (const type of ["keydown", "pointerdown", "pointermove"]) on(window, type, () => (hand.activeAt = performance.now()));
  on(window, "keydown", (event) => view.onKey(event));
  on(window, "pagehide", () => hand.leave());
  on(document, "visibilitychange", () => {
    hand.activeAt = performance.now();
    view.seenFrom = Math.max(view.seenFrom, performance.now() + LOOK_MS);
    if (!document.hidden && view.shown && !view.shown.deck.paused) view.shown.deck.restart();
    hand.sync();
  });
  on(root, "click", (event) => {
    const pressed = event.target.closest("button");
    if (pressed && event.detail > 0) pressed.blur(); // or Space would press it again
    if (pressed) view.act(pressed.dataset.action);
  });
  on(root, "keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
  on(scrubber, "input", () => view.shown?.deck.seek(scrubber.value * view.shown.deck.duration));
  on(scrubber, "pointerup", () => setTimeout(() => scrubber.blur()));
  on(view.find("select"), "change", ({ target }) => {
    view.shown?.deck.setRate(Number(target.value));
    target.blur();
  });

  const stopDrawing = everyFrame(() => view.draw());
  view.render();
  hand.sync();
  return () => {
    leaving.abort();
    stopDrawing();
    hand.close();
    view.agentUrl = null;
    root.querySelectorAll("video").forEach(releaseVideo);
  };
}
