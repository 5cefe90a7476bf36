// The studio's runs. A card is changed in place, so that its video plays on and its button keeps the focus.

import { mount as mountGallery } from "./gallery.js";

const HOME = `
  <nav aria-label="Pages of runs">
    <input type="search" placeholder="Find by name" aria-label="Find by name" maxlength="200">
    <button>Newer</button><span role="status"></span><button>Older</button>
  </nav>
  <div class="grid"></div>`;
const CARD = `
  <header><h2><a></a></h2><span class="state"></span></header>
  <p class="subject"></p><p class="task"></p>
  <div class="root"></div><p class="unfilmed">Its agent is filmed when you open it.</p>
  <div class="bars"></div><p class="said"></p>
  <footer><a>Open</a><button></button></footer>`;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function bar([value, text]) {
  const label = element("label", { textContent: text });
  label.append(element("progress", { value }));
  return label;
}

function draw(card, run) {
  const texts = { "h2 a": run.name, ".state": run.state, ".subject": run.subject, ".task": run.task, ".said": run.said, button: run.action };
  for (const [part, text] of Object.entries(texts)) {
    if (card.querySelector(part).textContent !== (text ?? "")) card.querySelector(part).textContent = text;
  }
  for (const link of card.querySelectorAll("h2 a, footer a")) run.href ? (link.href = run.href) : link.removeAttribute("href");
  card.dataset.state = run.state;
  card.querySelector(".unfilmed").hidden = !run.unfilmed;
  card.querySelector(".bars").replaceChildren(...run.bars.map(bar));
  if (card.video === run.video) return;
  card.stopVideo?.();
  card.video = run.video;
  const clips = run.video ? [{ url: run.video, title: "", markable: run.steer, steer: run.steer }] : [];
  card.stopVideo = mountGallery(card.querySelector(".root"), { clips, single: true });
}

function drawAll(grid, runs) {
  const had = new Map([...grid.children].map((card) => [card.run, card]));
  runs.forEach((run, index) => {
    const card = had.get(run.name) ?? element("article", { innerHTML: CARD, run: run.name });
    had.delete(run.name);
    draw(card, run);
    if (grid.children[index] !== card) grid.insertBefore(card, grid.children[index]);
  });
  for (const card of had.values()) {
    card.stopVideo?.();
    card.remove();
  }
}

export function update(root, { cards, many, page, pages }) {
  const [pager, grid] = root.children;
  const [find, back, where, on] = pager.children;
  pager.hidden = !many;
  where.textContent = cards.length ? `Page ${page + 1} of ${pages}` : "No run has such a name";
  [back.disabled, on.disabled] = [page === 0, page === pages - 1];
  const list = (page) => () => root.send({ action: "List", name: find.value, page });
  [find.oninput, back.onclick, on.onclick] = [list(0), list(page - 1), list(page + 1)];
  drawAll(grid, cards);
}

export function mount(root, data) {
  root.classList.add("runs");
  root.innerHTML = HOME;
  const grid = root.lastElementChild;
  root.querySelector("input").value = data.wanted;
  grid.onclick = ({ target }) => {
    if (target.matches("button")) root.send({ action: target.textContent, name: target.closest("article").run });
  };
  update(root, data);
  return () => drawAll(grid, []);
}
