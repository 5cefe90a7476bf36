// The player in a notebook cell. `notebook/widget.py` is the other end of its messages.

import { SyncedPlayer } from "./synced-player.js";
import { Player, tally, write } from "./player.js";

const BEAT_MS = 1000;
const SILENCE_MS = { asking: 10_000, working: 60_000 }; // a trainer that is fitting may say nothing for a while
const SAFE = "The answers that reached it are safe.";
const TEMPLATE = `
  <style></style>
  <div class="root" tabindex="-1" role="group" aria-label="Compare two clips">
    <div class="player"></div>
    <div class="status">
      <progress aria-label="Labels given" value="0"></progress><span class="tally"></span>
      <span class="hint">Click here to use the keys.</span><button type="button" class="quit">Quit</button>
      <button type="button" class="close">Close</button>
    </div>
  </div>`;

class NotebookView {
  id = Math.random().toString(36).slice(2);
  progress = null;
  question = null; // what the kernel is asking: { number, ends, tasks }
  pair = null; // its clips: { id, clips, synced, unplayable }
  answer = null; // sent again until the kernel asks something else
  undos = []; // their ids, sent again until the kernel has them
  noted = null; // the number of the kernel's last note
  heardAt = null;
  ending = null; // a title and a text, once the run has ended
  lost = false; // the front end has said that the kernel is gone
  quitting = false;
  inSight = false;

  constructor(root, model) {
    Object.assign(this, { root, model, find: (selector) => root.querySelector(selector) });
    this.player = new Player(root, { onAnswer: (choice) => this.give(choice), onUndo: () => this.undo(), ownsPage: false });
  }

  get open() {
    return this.question !== null && this.undos.length === 0 && this.answer?.number !== this.question.number;
  }

  get complete() {
    return this.progress !== null && this.progress.labels >= this.progress.label_budget;
  }

  get silent() {
    const patience = SILENCE_MS[this.question ? "asking" : "working"];
    return this.lost || (this.heardAt !== null && performance.now() - this.heardAt > patience);
  }

  send(kind, rest = {}) {
    try {
      this.model.send({ kind, player: this.id, ...rest });
    } catch {
      // The kernel is gone, which its silence will show.
    }
  }

  give(action) {
    this.answer = { number: this.question.number, action };
    this.send("answer", this.answer);
    this.render();
  }

  undo() {
    if (this.ending || this.silent || this.quitting) return "Not taken back: the run is not going on.";
    if (this.complete) return "Not taken back: the trainer asks nothing more. Review on the page can change an answer.";
    this.undos.push(Math.random().toString(36).slice(2));
    this.send("undo", { id: this.undos.at(-1) });
    this.render();
    return "Taking it back…";
  }

  quit() {
    this.quitting = true;
    this.send("quit");
    this.render();
  }

  hear({ progress, question, undos, note: [noted, note] }, videos) {
    if (this.heardAt === null) this.send("ready");
    Object.assign(this, { progress, question, lost: false, heardAt: performance.now() });
    this.undos = this.undos.filter((id) => !undos.includes(id));
    if (this.noted !== null && this.noted !== noted) this.player.say(note);
    this.noted = noted;
    if (this.open && this.pair?.id !== question.number && videos?.length) this.load(question, videos);
    this.render();
  }

  beat() {
    if (this.ending) return;
    this.undos.forEach((id) => this.send("undo", { id }));
    if (this.heardAt === null) this.send("hello");
    else if (this.quitting && !this.silent) this.send("quit");
    else if (this.question && !this.silent) {
      if (this.answer?.number === this.question.number) this.send("answer", this.answer);
      else if (this.pair?.id !== this.question.number) this.send("fetch");
    }
    this.render();
  }

  end(title, text) {
    this.ending = [title, text];
    this.release();
    this.render();
  }

  async load({ number, ends, tasks }, videos) {
    const clips = videos.map((video, index) => ({ url: URL.createObjectURL(new Blob([video], { type: "video/mp4" })), ends: ends[index], task: tasks[index] }));
    const pair = { id: number, clips };
    this.release();
    this.pair = pair;
    const synced = await SyncedPlayer.load(clips).catch(() => null);
    clips.forEach(({ url }) => URL.revokeObjectURL(url));
    if (this.pair !== pair) return synced?.release();
    Object.assign(pair, { synced, unplayable: !synced });
    this.render();
  }

  release() {
    if (this.player.shown) this.player.show(null);
    this.pair?.synced?.release();
    this.pair = null;
  }

  /** The view's name, and what it says in place of the clips. */
  describe() {
    const { progress, pair } = this;
    if (this.ending) return ["finished", ...this.ending];
    if (this.lost) return ["finished", "This player has ended", `The kernel was restarted. ${SAFE} To go on, run the cells above and then this one.`];
    if (this.silent) return ["disconnected", "No word from the kernel", `${SAFE} If it was restarted, run the cells above and then this one.`];
    if (this.quitting) return ["waiting", "Stopping", "Your answers are safe."];
    if (!progress && !this.question) return ["waiting", "Starting up", ""];
    if (this.open && pair?.id === this.question.number) {
      if (pair.unplayable) return ["disconnected", "This browser cannot play the clips", "They are H.264 videos. Try Chrome, Firefox, Safari or Edge."];
      if (pair.synced) return this.inSight ? ["pair", "", ""] : ["hidden", "The next pair is ready", "Scroll it into view."];
    }
    return ["waiting", this.complete ? "All labels are in" : "Waiting for the next pair", this.question ? "" : progress.message];
  }

  render() {
    const { player, progress, root } = this;
    const [view, title, text] = this.describe();
    const pair = view === "pair" ? this.pair : null;
    if (pair !== player.shown) {
      player.shown?.synced.seek(0);
      player.show(pair);
    }
    root.dataset.view = view;
    player.setNotice(title, text);
    player.setTask(progress?.task);
    const over = Boolean(this.ending) || this.silent;
    this.find(".quit").hidden = over;
    this.find(".close").hidden = !over;
    if (!progress) return;
    this.find("progress").value = progress.labels / (progress.label_budget || 1);
    write(this.find(".tally"), `${tally(progress.labels, progress.label_budget, "labels")}, ${tally(progress.steps, progress.step_budget, progress.unit)}`);
  }
}

/** Whether the focus can move to the player without taking it from someone who is typing, or is in another notebook. */
function focusIsFree(host) {
  const active = document.activeElement;
  if (!active || active === document.body) return true;
  const notebook = host.closest(".jp-NotebookPanel");
  if (notebook && !notebook.contains(active)) return active.matches("button, .lm-MenuBar *");
  // Running the last cell opens an empty one below it.
  return active.isContentEditable ? active.textContent === "" : !active.matches("input, textarea, select");
}

export function mount(parent, model, { floating }) {
  const host = Object.assign(document.createElement("div"), { className: floating ? "rlhp floating" : "rlhp" });
  const shadow = host.attachShadow({ mode: "open" }); // the notebook's styles and ours stay apart
  shadow.innerHTML = TEMPLATE;
  shadow.querySelector("style").textContent = model.get("styles");
  parent.append(host);
  document.dispatchEvent(new Event("rlhp-player"));

  const root = shadow.querySelector(".root");
  const view = new NotebookView(root, model);
  const leaving = new AbortController();
  const hear = (message, buffers) => leaving.signal.aborted || view.hear(message, buffers);
  const lose = () => Object.assign(view, { lost: true }).render();
  const end = () => model.get("ending").length > 0 && view.end(...model.get("ending"));
  model.on("msg:custom", hear);
  model.on("change:ending", end);
  model.on("comm_live_update", lose);

  // A key beside one of ours must not reach the notebook either: there, 3 makes the cell a heading and X cuts it.
  const isPlain = (event) => event.key?.length === 1 && !event.ctrlKey && !event.metaKey && !event.altKey;
  const shield = (event) => root.matches(":focus-within") && isPlain(event) && event.stopPropagation();
  window.addEventListener("keydown", shield, { capture: true, signal: leaving.signal });

  let arriving = true;
  const sight = new IntersectionObserver(
    (entries) => {
      view.inSight = entries.at(-1).intersectionRatio >= 0.25;
      if (arriving && host.offsetHeight > 0) {
        arriving = false;
        if (focusIsFree(host)) {
          root.scrollIntoView({ block: "nearest" });
          root.focus({ preventScroll: true });
        }
      }
      view.render();
    },
    { threshold: [0, 0.25] },
  );
  sight.observe(root.querySelector(".stage"));

  const beating = setInterval(() => view.beat(), BEAT_MS);
  function unmount() {
    leaving.abort();
    clearInterval(beating);
    sight.disconnect();
    view.release();
    view.player.close();
    host.remove();
  }
  // One that has ended in a corner would cover the next.
  document.addEventListener("rlhp-player", () => floating && (view.ending || view.silent) && unmount(), { signal: leaving.signal });
  root.querySelector(".quit").onclick = () => view.quit();
  root.querySelector(".close").onclick = unmount;
  end();
  view.beat();
  return unmount;
}
