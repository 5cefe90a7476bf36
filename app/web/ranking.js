// The episodes in order, beside the one that is chosen: watch it, see its answers, and keep it or drop it.

import { explain, inRun, troubleOf } from "./connection.js";
import { Outbox, newId } from "./outbox.js";
import { MissingVideo, everyFrame, loadVideo, releaseVideo } from "./synced-player.js";

const POLL_MS = 1500;
const RETRY_MS = 700;
const TIMEOUT_MS = 8000;
const VERDICTS = { k: "keep", d: "drop", u: "undecided" };
const MOVES = { ArrowDown: 1, ArrowUp: -1 };
const key = (name) => `<span class="keys" aria-hidden="true"><kbd>${name}</kbd></span>`;
const VIEW = `
  <section class="episodes" aria-label="Episodes">
    <div class="bar">
      <input type="search" aria-label="Find an episode" placeholder="Find an episode" maxlength="200">
      <select aria-label="Show" class="order">
        <option value="worst">Worst first</option><option value="best">Best first</option>
        <option value="uncertain">Least certain first</option><option value="drop">To drop</option>
        <option value="video">With video</option>
      </select>
    </div>
    <div class="titles" aria-hidden="true"><span>Rank</span><span>Episode</span><span>Score</span></div>
    <ol></ol>
    <div class="bar">
      <span class="count"></span>
      <button data-do="newer" hidden>Sort again</button>
      <button data-do="back" aria-label="Previous page">‹</button><button data-do="on" aria-label="Next page">›</button>
    </div>
  </section>
  <section class="chosen" aria-label="The chosen episode" hidden>
    <div class="bar">
      <h2></h2>
      <select aria-label="Speed" class="speed">${[0.25, 0.5, 1, 2, 4].map((rate) => `<option value="${rate}" ${rate === 1 ? "selected" : ""}>${rate}×</option>`).join("")}</select>
    </div>
    <figure class="screen"><div class="film"></div></figure>
    <svg viewBox="0 0 1 1" preserveAspectRatio="none" role="img" aria-label="Learned reward over time"><polyline/><line y1="0" y2="1"/></svg>
    <div class="bar verdicts">
      <button data-verdict="keep">Keep${key("K")}</button><button data-verdict="drop">Drop${key("D")}</button>
      <button data-verdict="undecided">Undecided${key("U")}</button><button data-do="compare">Compare it${key("A")}</button>
    </div>
    <p class="said" role="status"></p>
    <p class="why"></p>
    <div class="answers"></div>
  </section>`;

const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

export function mount(root, { run, name }) {
  root.innerHTML = VIEW;
  const $ = (selector) => root.querySelector(selector);
  const outbox = new Outbox(`${run}-verdicts`, name);
  const asked = { tab: newId(), name, find: "", order: "worst", page: 0, shown: null, selected: null };
  let reply = { rows: [] };
  let [video, filmed, timer, turn, mounted] = [null, null, null, 0, true];
  let busy = false; // with these rows, which then keep their places
  const drawn = {};
  const hasChanged = (part, content) => drawn[part] !== (drawn[part] = JSON.stringify(content));
  const say = (text) => ($(".said").textContent = text);
  const verdictOf = ({ key, verdict }) => outbox.entries().findLast(({ episode }) => episode === key)?.verdict ?? verdict;

  async function sync() {
    clearTimeout(timer);
    const mine = ++turn;
    const body = JSON.stringify({ ...asked, actions: outbox.entries().slice(0, 500) });
    const response = await fetch(inRun("/studio/ranking"), { method: "POST", body, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
    const found = response?.ok ? await response.json().catch(() => null) : null;
    for (const [receipt, { said }] of Object.entries(found?.results ?? {})) {
      outbox.remove(receipt);
      if (said) say(said);
    }
    if (mine !== turn || !mounted) return;
    if (found) {
      if (drawn.trouble) say((drawn.trouble = ""));
      reply = found;
      Object.assign(asked, { page: found.page, shown: busy ? found.rows.map(({ key }) => key) : null });
      const first = found.rows[0]?.key;
      if (!found.detail && first) return show(first);
    } else if (outbox.entries().length) {
      const [title] = explain(response && !response.ok ? await troubleOf(response) : { kind: "offline" });
      say((drawn.trouble = `${title}. Your verdicts are kept in this browser, and will be sent.`));
    }
    draw();
    timer = setTimeout(sync, POLL_MS);
  }

  function ask(changes) {
    busy = false;
    Object.assign(asked, { shown: null, ...changes });
    sync();
  }

  function choose(key) {
    busy = true;
    asked.shown = reply.rows.map((row) => row.key);
    show(key);
  }

  function show(key) {
    asked.selected = key;
    draw();
    root.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest", container: "nearest" });
    sync();
  }

  function move(by) {
    const next = reply.rows[reply.rows.findIndex(({ key }) => key === asked.selected) + by];
    if (next) choose(next.key);
  }

  /** Only on the episode that is on screen, so that a key that is pressed early decides nothing unseen. */
  function act(action) {
    if (!reply.detail || reply.detail.key !== asked.selected) return say("Not counted: that episode was not on screen yet.");
    outbox.add(action);
    const word = { keep: "Kept", drop: "Dropped", undecided: "Undecided" }[action.verdict];
    if (word) say(`${word}: episode ${reply.detail.name}.`);
    choose(asked.selected);
  }

  function draw() {
    const rows = reply.rows.map((row) => ({ ...row, verdict: verdictOf(row) }));
    if (hasChanged("rows", rows)) $("ol").replaceChildren(...rows.map(drawRow));
    for (const button of $("ol").querySelectorAll("button")) button.ariaCurrent = button.dataset.key === asked.selected;
    const { count, page, pages, newer, detail } = reply;
    $(".count").textContent = count === undefined ? "" : `${count.toLocaleString("en")} episode${count === 1 ? "" : "s"}${pages > 1 ? `, page ${page + 1} of ${pages}` : ""}`;
    $('[data-do="newer"]').hidden = !newer;
    $('[data-do="back"]').hidden = $('[data-do="on"]').hidden = !(pages > 1);
    $(".chosen").hidden = !detail;
    if (detail?.key === asked.selected) drawDetail(detail);
  }

  function drawRow({ key, rank, name, note, score, verdict, proposed }) {
    const fate = verdict === "undecided" ? (proposed ? "proposed" : "") : verdict;
    const cells = Object.entries({ rank, name, score, fate, note }).map(([className, textContent]) => make("span", { className, textContent }));
    const button = make("button", { className: { keep: "good", drop: "bad" }[verdict] ?? "" }, ...cells);
    button.dataset.key = key;
    return make("li", {}, button);
  }

  function drawDetail(detail) {
    for (const button of root.querySelectorAll("[data-verdict]")) button.ariaPressed = button.dataset.verdict === verdictOf(detail);
    if (!hasChanged("detail", detail)) return;
    $("h2").textContent = `Episode ${detail.name}`;
    $(".why").textContent = detail.why;
    const [low, high] = [Math.min(...detail.rewards), Math.max(...detail.rewards)];
    const points = detail.rewards.map((reward, at) => `${(at + 0.5) / detail.rewards.length},${0.9 - (0.8 * (reward - low)) / (high - low || 1)}`);
    $("polyline").setAttribute("points", points.join(" "));
    const answers = detail.answers.map(({ key, text, by }) => make("button", { textContent: by ? `${text} (${by})` : text, onclick: () => choose(key) }));
    $(".answers").replaceChildren(...(answers.length ? answers : ["It has not been compared."]));
    if (filmed !== detail.key) film((filmed = detail.key), detail.video);
  }

  async function film(key, url) {
    if (!mounted || filmed !== key) return;
    if (video) video = releaseVideo(video);
    $(".film").textContent = url ? "Cutting the video…" : "This episode has no video.";
    if (!url) return;
    try {
      const loaded = await loadVideo(inRun(url));
      if (!mounted || filmed !== key || video) return releaseVideo(loaded);
      video = Object.assign(loaded, { controls: true, loop: true, playbackRate: $(".speed").value, ariaLabel: $("h2").textContent });
      $(".film").replaceChildren(video);
      video.play().catch(() => {});
    } catch (error) {
      if (filmed === key) $(".film").textContent = error instanceof MissingVideo ? error.message : "The video could not be loaded.";
      setTimeout(() => video || film(key, url), RETRY_MS);
    }
  }

  const commands = {
    newer: () => ask({}),
    back: () => ask({ page: Math.max(asked.page - 1, 0), selected: null }),
    on: () => ask({ page: asked.page + 1, selected: null }),
    compare: () => act({ compare: asked.selected }),
  };
  root.onclick = ({ target }) => {
    const { key, verdict, do: command } = target.closest("button")?.dataset ?? {};
    if (key) choose(key);
    else if (verdict) act({ episode: asked.selected, verdict });
    else commands[command]?.();
  };
  $("input").oninput = ({ target }) => ask({ find: target.value, page: 0, selected: null });
  $("input").addEventListener("keydown", ({ key, target }) => key === "Enter" && target.blur());
  $(".order").onchange = ({ target }) => (target.blur(), ask({ order: target.value, page: 0, selected: null }));
  $(".speed").onchange = ({ target }) => (target.blur(), video && (video.playbackRate = target.value));

  function onKey(event) {
    const letter = event.key?.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || event.composedPath()[0].matches?.("input, textarea, select")) return;
    if (MOVES[event.key]) move(MOVES[event.key]);
    else if (VERDICTS[letter]) event.repeat || act({ episode: asked.selected, verdict: VERDICTS[letter] });
    else if (letter === "a") event.repeat || commands.compare();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
  window.addEventListener("keydown", onKey, true);
  const stopDrawing = everyFrame(() => ["x1", "x2"].forEach((end) => $("line").setAttribute(end, video?.currentTime / video?.duration || 0)));
  sync();
  return () => {
    mounted = false;
    clearTimeout(timer);
    stopDrawing();
    window.removeEventListener("keydown", onKey, true);
    if (video) releaseVideo(video);
  };
}
