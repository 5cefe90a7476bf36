// A strip of frames from a clip, evenly spaced from its first to its last.

import { once } from "./synced-player.js";

const HEIGHT = 128;

/** The strip is returned at once, and fills while the clip plays. */
export function keyFrames(video, count) {
  const size = { height: HEIGHT, width: Math.round((HEIGHT * video.videoWidth) / video.videoHeight) };
  const canvases = Array.from({ length: count }, () => Object.assign(document.createElement("canvas"), size));
  const strip = Object.assign(document.createElement("div"), { className: "strip", ariaHidden: true });
  strip.append(...canvases);
  draw(video, canvases);
  return strip;
}

async function draw({ src, duration }, canvases) {
  const copy = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto", src });
  copy.load();
  await once(copy, "loadeddata");
  for (const [index, canvas] of canvases.entries()) {
    copy.currentTime = 0.001 + ((duration - 0.002) * index) / Math.max(canvases.length - 1, 1);
    await once(copy, "seeked");
    canvas.getContext("2d").drawImage(copy, 0, 0, canvas.width, canvas.height);
  }
  copy.removeAttribute("src");
  copy.load();
}
