// The marks on one video, kept in step with the server. Nothing here touches the page.

import { inRun, troubleOf } from "./connection.js";
import { Outbox, newId } from "./outbox.js";

const POLL_MS = 700;
const TIMEOUT_MS = 8000;

export class MarksClient {
  curves = null; // { before, after }
  note = "";
  trouble = null;
  #stored = [];
  #undoable = [];
  #waiting = new Set(); // marks on another copy of the run
  #tab = newId();
  #timer;
  #syncing = false;
  #closed = false;

  constructor({ run, name, clip }, { onChange, onRefusal }) {
    Object.assign(this, { name, clip, onChange, onRefusal, outbox: new Outbox(`${run}-marks`, name) });
  }

  get unsent() {
    return this.outbox.entries().filter(({ receipt }) => !this.#waiting.has(receipt));
  }

  /** With those that are still on their way. */
  get marks() {
    const coming = this.unsent.filter(({ clip, receipt }) => clip === this.clip.id && !this.#isUndone(receipt));
    return [...this.#stored, ...coming.map(({ span: [from, to], good }) => ({ from, to, good }))];
  }

  #isUndone(receipt) {
    return this.unsent.some(({ undo }) => undo === receipt);
  }

  mark(span, good) {
    this.#send({ clip: this.clip.id, digest: this.clip.digest, span, good });
  }

  /** False if there is nothing to take back. */
  undo() {
    const coming = this.unsent.filter(({ clip }) => clip === this.clip.id).map(({ receipt }) => receipt);
    const last = [...this.#undoable, ...coming].findLast((receipt) => !this.#isUndone(receipt));
    if (last) this.#send({ undo: last });
    return Boolean(last);
  }

  #send(action) {
    this.outbox.add(action);
    this.onChange();
    this.sync();
  }

  async sync() {
    if (this.#syncing || this.#closed) return;
    clearTimeout(this.#timer);
    this.#syncing = true;
    try {
      const body = JSON.stringify({ tab: this.#tab, name: this.name, clip: this.clip.id, actions: this.unsent.slice(0, 500) });
      const response = await fetch(inRun("/studio/marks"), { method: "POST", body, signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (response.ok) this.#take(await response.json());
      else this.trouble = await troubleOf(response);
    } catch {
      this.trouble = { kind: "offline" };
      this.#waiting.clear();
    }
    this.#syncing = false;
    if (this.#closed) return;
    this.onChange();
    this.#timer = setTimeout(() => this.sync(), this.unsent.length && !this.trouble ? 0 : POLL_MS);
  }

  #take({ results, marks, undoable, curves, note }) {
    for (const [receipt, result] of Object.entries(results)) {
      if (result.waits) this.#waiting.add(receipt);
      else this.outbox.remove(receipt);
      if (result.refused) this.onRefusal(result.refused);
    }
    [this.#stored, this.#undoable, this.curves, this.note, this.trouble] = [marks, undoable, curves, note, null];
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
  }
}
