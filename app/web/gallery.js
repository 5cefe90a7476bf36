// A row of clips to look at, each perhaps with its learned reward drawn underneath.

import { inRun, markLink } from "./connection.js";
import { SyncedPlayer, MissingVideo, everyFrame } from "./synced-player.js";

const RETRY_MS = 1500;
const CARD = `
  <figure class="screen"><div class="film"></div><span class="ending" hidden>Episode ended</span></figure>
  <svg viewBox="0 0 1 1" preserveAspectRatio="none" role="img" aria-label="Learned reward for each step">
    <line class="zero" x1="0" x2="1"/><polygon/><polyline/><line class="now" y1="0" y2="1"/>
  </svg>
  <p></p>`;

function drawCurve(svg, { rewards, spread }, [low, high]) {
  const y = (value) => 0.95 - (0.9 * (value - low)) / (high - low || 1);
  const edge = (side) => rewards.map((reward, step) => `${step / (rewards.length - 1 || 1)},${y(reward + side * spread[step])}`);
  svg.querySelector("polyline").setAttribute("points", edge(0).join(" "));
  svg.querySelector("polygon").setAttribute("points", [...edge(1), ...edge(-1).reverse()].join(" "));
  for (const end of ["y1", "y2"]) svg.querySelector(".zero").setAttribute(end, y(0));
}

function drawStretch(svg, { from, to, good }) {
  svg.classList.add("stretch", good ? "good" : "bad");
  svg.ariaLabel = "The marked stretch";
  svg.querySelector("polygon").setAttribute("points", `${from},0 ${to},0 ${to},1 ${from},1`);
}

export function mount(root, { clips, together, single, grid, range }) {
  const cards = clips.map((clip) => {
    const card = Object.assign(document.createElement("div"), { className: "card", innerHTML: CARD });
    card.classList.toggle("chosen", Boolean(clip.chosen));
    card.querySelector("p").textContent = clip.chosen ? `✓ ${clip.title}` : clip.title;
    if (clip.rewards) drawCurve(card.querySelector("svg"), clip, range);
    else if (clip.stretch) drawStretch(card.querySelector("svg"), clip.stretch);
    else card.querySelector("svg").remove();
    if (clip.markable) card.append(markLink(clip));
    return { clip, card };
  });
  root.classList.toggle("together", Boolean(together));
  root.classList.toggle("grid", Boolean(grid));
  root.classList.toggle("single", Boolean(single));
  root.replaceChildren(...cards.map(({ card }) => card));

  let mounted = true;
  const playing = [];
  async function load(group) {
    if (!mounted) return;
    let missing = "The video could not be loaded.";
    const synced = await SyncedPlayer.load(group.map(({ clip }) => ({ url: inRun(clip.url) }))).catch((error) => {
      if (error instanceof MissingVideo) missing = error.message;
    });
    if (!mounted) return synced?.release();
    group.forEach(({ clip, card }, index) => {
      card.querySelector(".film").replaceChildren(synced ? synced.videos[index] : missing);
      if (!synced) return;
      const { videoWidth, videoHeight } = synced.videos[index];
      card.style.setProperty("--shape", videoWidth / videoHeight);
      synced.videos[index].ariaLabel = card.querySelector("p").textContent;
      card.onclick = ({ target }) => target.matches("a") || (synced.paused ? synced.play() : synced.pause());
    });
    if (!synced) return void setTimeout(() => load(group), RETRY_MS);
    playing.push({ synced, group });
    if (group[0].clip.stretch) synced.seek(group[0].clip.stretch.from * synced.duration);
    synced.play();
  }
  (together ? [cards] : cards.map((card) => [card])).forEach(load);

  const stopDrawing = everyFrame(() => {
    for (const { synced, group } of playing) {
      synced.keepInStep();
      group.forEach(({ clip, card }, index) => {
        const over = Boolean(clip.ends) && synced.isOver(index);
        card.querySelector(".ending").hidden = !over;
        card.firstElementChild.classList.toggle("over", over);
        for (const end of ["x1", "x2"]) card.querySelector(".now")?.setAttribute(end, synced.time / synced.duration);
      });
    }
  });
  return () => {
    mounted = false;
    stopDrawing();
    playing.forEach(({ synced }) => synced.release());
  };
}
