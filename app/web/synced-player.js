// Clips that play as one: they start together, stay in step, and loop once all have ended.

const HOLD_MS = 400; // on the last frame, so that the loop's jump is not read as motion
const DRIFT_SECONDS = 0.02;
const SMALL_PIXELS = 160;

export class MissingVideo extends Error {} // its message says why
export class UnplayableVideo extends Error {}

export const once = (video, event) => new Promise((resolve) => video.addEventListener(event, resolve, { once: true }));

/** Fetch a clip whole, so that replaying it makes no request, and decode its first frame. */
export async function loadVideo(url) {
  const response = await fetch(url);
  if (!response.ok) throw new MissingVideo(await response.text());
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto" });
  video.disablePictureInPicture = true;
  video.src = URL.createObjectURL(await response.blob());
  video.load();
  const outcome = await Promise.race([once(video, "loadeddata"), once(video, "error")]);
  if (outcome.type === "error") {
    releaseVideo(video);
    const { damaged } = await (await fetch(url.replace(".mp4", ".mp4/unplayable"), { method: "POST" })).json();
    throw damaged ? new MissingVideo("Being filmed again…") : new UnplayableVideo(url);
  }
  video.classList.toggle("small", Math.max(video.videoWidth, video.videoHeight) < SMALL_PIXELS);
  return video;
}

export function releaseVideo(video) {
  URL.revokeObjectURL(video.src);
  video.removeAttribute("src");
  video.load();
  video.remove();
}

export class SyncedPlayer {
  paused = true;
  rate = 1;
  #turn = 0; // a newer command cancels one that is still waiting
  #timer;

  static async load(clips) {
    const results = await Promise.allSettled(clips.map((clip) => loadVideo(clip.url)));
    const failed = results.find((result) => result.status === "rejected");
    if (!failed) return new SyncedPlayer(results.map((result) => result.value));
    results.forEach((result) => result.value && releaseVideo(result.value));
    throw failed.reason;
  }

  constructor(videos) {
    this.videos = videos;
    this.duration = Math.max(...videos.map((video) => video.duration));
    for (const video of videos) {
      video.onended = () => {
        clearTimeout(this.#timer);
        if (!this.paused && this.#running().length === 0) this.#timer = setTimeout(() => this.restart(), HOLD_MS);
      };
    }
  }

  get time() {
    return Math.max(...this.videos.map((video) => video.currentTime));
  }

  isOver(index) {
    return this.videos[index].currentTime >= this.videos[index].duration - 0.001;
  }

  #running() {
    return this.videos.filter((_, index) => !this.isOver(index));
  }

  /** Resolves once every clip is moving. */
  async play() {
    if (this.#running().length === 0) return this.restart();
    this.paused = false;
    this.#turn++;
    this.setRate(this.rate);
    await Promise.allSettled(this.#running().map((video) => video.play()));
  }

  pause() {
    this.paused = true;
    this.#turn++;
    clearTimeout(this.#timer);
    this.videos.forEach((video) => video.pause());
  }

  /** Pause, with every clip at this time. */
  async seek(seconds) {
    this.pause();
    await Promise.all(
      this.videos.map((video) => {
        video.currentTime = Math.min(seconds, video.duration);
        return once(video, "seeked");
      }),
    );
  }

  async restart() {
    const seeking = this.seek(0);
    const turn = this.#turn;
    this.paused = false;
    await seeking;
    if (turn === this.#turn) await this.play();
  }

  setRate(rate) {
    this.rate = rate;
    this.videos.forEach((video) => (video.playbackRate = rate));
  }

  /** Call on every frame: a clip that has got ahead slows down until the others catch up. */
  keepInStep() {
    const running = this.#running();
    const last = Math.min(...running.map((video) => video.currentTime));
    for (const video of running) {
      const rate = video.currentTime - last > DRIFT_SECONDS * this.rate ? this.rate / 2 : this.rate;
      if (video.playbackRate !== rate) video.playbackRate = rate;
    }
  }

  release() {
    this.pause();
    this.videos.forEach(releaseVideo);
  }
}

/** Call `draw` on every frame, until the returned function is called. */
export function everyFrame(draw) {
  let handle = requestAnimationFrame(function tick() {
    draw();
    handle = requestAnimationFrame(tick);
  });
  return () => cancelAnimationFrame(handle);
}
