// The pairs that this tab holds, kept in step with the server. Nothing here touches the page.

import { inRun, troubleOf } from "./connection.js";
import { SyncedPlayer, UnplayableVideo } from "./synced-player.js";
import { Outbox, answersIn, newId } from "./outbox.js";

const POLL_MS = { hungry: 200, content: 1000, failing: 1000, hidden: 5000 };
const TIMEOUT_MS = 8000;
const AWAY_MS = 120_000; // with one pair on screen and no sign of life, the tab lets go of its leases

function tabId() {
  try {
    sessionStorage.rlhpTab ??= newId(); // survives a refresh, and so do its leases
    return sessionStorage.rlhpTab;
  } catch {
    return newId();
  }
}

export class QueryClient {
  pairs = []; // { id, key, clips, synced }; the first is on screen once it has loaded
  progress = null;
  notice = null; // what to say while there is no pair
  agents = { first: null, latest: null, trained: false };
  trouble = null; // { kind: "offline" | "busy" | "refused" | "taken" | "elsewhere" | "codec", text }
  activeAt = performance.now();
  #undoable = [];
  #waiting = new Set(); // answers to another copy of the run. They are tried again once the server has been away
  #tab = tabId();
  #timer;
  #syncing = false;
  #again = false;
  #closed = false;

  constructor({ run, name }, { onChange, onOutcome }) {
    Object.assign(this, { name, onChange, onOutcome, outbox: new Outbox(run, name) });
  }

  get unsent() {
    return this.outbox.entries().filter(({ receipt }) => !this.#waiting.has(receipt));
  }

  /** Until an undo is acknowledged, it is not known which pair comes next. */
  get current() {
    return this.pairs[0]?.synced && !this.unsent.some((action) => action.undo) ? this.pairs[0] : null;
  }

  get labels() {
    return (this.progress?.labels ?? 0) + answersIn(this.unsent).filter(({ choice }) => choice !== "skip").length;
  }

  get away() {
    return document.hidden || (this.pairs.length > 0 && performance.now() - this.activeAt > AWAY_MS);
  }

  answer(choice, seconds) {
    const pair = this.pairs.shift();
    this.outbox.add({ query: pair.id, pair: pair.key, choice, seconds });
    this.onChange();
    pair.synced.release();
    this.sync();
  }

  /** False if there is nothing to take back. */
  undo() {
    const unsent = this.unsent;
    const given = [...this.#undoable, ...unsent.filter(({ choice }) => choice).map(({ receipt }) => receipt)];
    const last = given.findLast((receipt) => !unsent.some(({ undo }) => undo === receipt));
    if (!last) return false;
    this.outbox.add({ undo: last });
    this.onChange();
    this.sync();
    return true;
  }

  #request(away) {
    const holding = this.pairs.map(({ id }) => id);
    return { tab: this.#tab, name: this.name, actions: this.unsent.slice(0, 500), holding, away };
  }

  /** One request at a time, so that answers arrive in the order they were given. */
  async sync() {
    if (this.#closed) return;
    if (this.#syncing) return void (this.#again = true);
    clearTimeout(this.#timer);
    [this.#syncing, this.#again] = [true, false];
    const request = this.#request(this.away);
    try {
      const response = await fetch(inRun("/studio/sync"), {
        method: "POST",
        body: JSON.stringify(request),
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      if (response.ok) this.#take(await response.json(), request);
      else this.trouble = await troubleOf(response);
    } catch {
      this.trouble = { kind: "offline" };
      this.#waiting.clear();
    }
    this.#syncing = false;
    if (this.#closed) return;
    this.onChange();
    const hungry = this.notice?.view !== "idle" && this.pairs.length < 2 && this.labels + this.pairs.length < (this.progress?.label_budget ?? 1);
    const pace = this.trouble ? "failing" : document.hidden ? "hidden" : hungry && !request.away ? "hungry" : "content";
    this.#timer = setTimeout(() => this.sync(), this.#again && !this.trouble ? 0 : POLL_MS[pace]);
  }

  #take(reply, request) {
    for (const [receipt, result] of Object.entries(reply.results)) {
      if (result.waits) this.#waiting.add(receipt);
      else this.outbox.remove(receipt);
      if (result.refused || result.said) this.onOutcome(result.refused ?? result.said, Boolean(result.refused));
    }
    if (this.#closed) return;
    if (this.trouble?.kind !== "codec") this.trouble = null;
    [this.progress, this.notice, this.#undoable] = [reply.progress, reply.notice, reply.undoable];
    this.agents = { first: reply.first_agent, latest: reply.agent, trained: reply.has_trained };

    const answered = new Set(this.unsent.map(({ query }) => query)); // while the request was under way
    const stillAsking = reply.progress.labels < reply.progress.label_budget;
    // Someone who comes back finds their pair still there, if nobody has answered it.
    const offered = request.away && stillAsking ? this.pairs.slice(0, 1) : reply.pairs;
    const before = this.pairs;
    this.pairs = offered
      .filter(({ id }) => !answered.has(id))
      .map((pair) => before.find(({ id, key }) => id === pair.id && key === pair.key) ?? this.#preload(pair));
    before.filter((pair) => !this.pairs.includes(pair)).forEach((pair) => pair.synced?.release());
    if (before.length === 0) this.activeAt = performance.now();
  }

  #preload(pair) {
    SyncedPlayer.load(pair.clips.map(({ url }) => ({ url: inRun(url) }))).then(
      (synced) => {
        if (!this.pairs.includes(pair)) return synced.release();
        pair.synced = synced;
        if (this.trouble?.kind === "codec") this.trouble = null;
        this.onChange();
      },
      (error) => {
        this.pairs = this.pairs.filter((other) => other !== pair);
        if (error instanceof UnplayableVideo) this.trouble = { kind: "codec" };
      },
    );
    return pair;
  }

  /** Give the pairs back, with a last try at anything unsent. It stays in the outbox in any case. */
  leave() {
    navigator.sendBeacon(inRun("/studio/sync"), JSON.stringify(this.#request(true)));
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.leave();
    this.pairs.splice(0).forEach((pair) => pair.synced?.release());
  }
}
