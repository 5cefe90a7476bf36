// The agent's videos in the labeling view: the latest beside the pairs, and at the end the first beside the latest.

import { inRun, markLink } from "./connection.js";
import { SyncedPlayer, everyFrame } from "./synced-player.js";
import { count, write } from "./player.js";

export class Agents {
  #wanted = "";
  #synced = null;
  #stopDrawing = everyFrame(() => this.#synced?.keepInStep());

  constructor(first, latest, { markable }) {
    Object.assign(this, { figures: { first, latest }, markable });
  }

  /** Those on screen stay until the new ones have loaded, so they outlast the server. A video that was moved plays on. */
  async show(stages) {
    const wanted = JSON.stringify(stages);
    if (wanted === this.#wanted) return void (this.#synced?.videos.some((video) => video.paused && !video.ended) && this.#synced.play());
    this.#wanted = wanted;
    const shown = Object.entries(stages).filter(([, stage]) => stage);
    const synced = await SyncedPlayer.load(shown.map(([, { url }]) => ({ url: inRun(url) }))).catch(() => null);
    if (wanted !== this.#wanted) return synced?.release();
    if (!synced) return void (this.#wanted = "");
    this.#synced?.release();
    this.#synced = synced;
    this.figures.first.hidden = !stages.first;
    shown.forEach(([name, { id, labels, steps }], index) => {
      const [figure, video] = [this.figures[name], synced.videos[index]];
      video.ariaLabel = `The ${name} agent`;
      figure.querySelector(".film").append(video);
      figure.style.setProperty("--shape", video.videoWidth / video.videoHeight);
      write(figure.querySelector("p"), `After ${labels ? `${count(labels)} label${labels > 1 ? "s" : ""} and ` : ""}${count(steps)} steps.`);
      figure.querySelector(".mark")?.remove();
      if (this.markable) figure.append(markLink({ id }));
    });
    if (shown.length) synced.play();
  }

  close() {
    this.#wanted = null;
    this.#stopDrawing();
    this.#synced?.release();
  }
}
