// The labeling view. People's text goes on the page through textContent only.

import { Agents } from "./agents.js";
import { claim, comingBack, explain, kept, pin } from "./connection.js";
import { QueryClient } from "./query-client.js";
import { answersIn } from "./outbox.js";
import { Player, tally, write } from "./player.js";

const stage = (name, title, text) => `
  <section class="${name}"><h2>${title}</h2><div class="screen"><div class="film"></div></div><p>${text}</p></section>`;
const TEMPLATE = `
  <div class="end">
    <header><h2></h2><p></p></header>
    <div class="stages">${stage("first", "First agent", "")}</div>
  </div>
  <main class="player"></main>
  <aside>
    <p class="trouble" role="alert" hidden></p>
    <section><h2 class="labels"></h2><progress class="label-bar" aria-label="Labels given"></progress><p class="who"></p></section>
    <section>
      <h2 class="state"></h2><progress class="step-bar" aria-label="The trainer's progress"></progress>
      <p class="steps"></p><p class="message"></p>
    </section>
    <section class="next" hidden><h2>What next</h2><dl></dl></section>
    ${stage("agent", "Latest agent", "")}
  </aside>`;
const LOADING = { view: "waiting", title: "Waiting for the next pair", text: "", next_steps: [] };

class LabelView {
  constructor(root, data) {
    root.innerHTML = TEMPLATE;
    Object.assign(this, { root, find: (selector) => root.querySelector(selector) });
    this.player = new Player(root, {
      onAnswer: (choice, seconds) => this.client.answer(choice, seconds),
      onUndo: () => this.undo(),
      ownsPage: true,
    });
    this.agents = new Agents(this.find(".first"), this.find(".agent"), { markable: data.marks });
    this.find(".first").hidden = true;
    this.client = new QueryClient(data, { onChange: () => this.render(), onOutcome: (text, refused) => this.player.say(text, refused) });
    this.write(".who", data.shown && `Labeling as ${data.shown}`);
  }

  write(selector, text) {
    write(this.find(selector), text);
  }

  /** An undo that could not be sent at the end of a run would reopen it, days later and unasked. */
  undo() {
    const closed = this.root.dataset.view === "finished" && this.client.trouble;
    return closed ? "The page is not being served, so nothing can be taken back now." : this.client.undo();
  }

  render() {
    const { client, root } = this;
    const pair = client.current;
    if (pair !== this.player.shown) this.show(pair);
    const notice = this.notice();
    root.dataset.view = pair ? "pair" : notice.view;
    const ended = root.dataset.view === "finished";
    this.player.setNotice(...(ended || pair ? ["", ""] : [notice.title, notice.text]));
    this.write(".end h2", ended ? notice.title : "");
    this.write(".end p", ended ? notice.text : "");
    this.renderNextSteps(ended ? notice.next_steps : []);
    this.renderTrouble();
    if (client.progress) this.renderProgress(client.progress);
    this.renderAgents(ended);
  }

  show(pair) {
    const { shown } = this.player;
    if (this.client.pairs.includes(shown)) shown.synced.seek(0);
    else if (shown && pair) this.player.say("That pair went to someone else. Here is another.");
    this.player.show(pair);
  }

  /** The end of a run stays on screen when its server has gone, as it will. */
  notice() {
    const { notice, trouble, unsent } = this.client;
    const over = notice?.view === "finished" && unsent.length === 0;
    if (!trouble || (over && trouble.kind === "offline")) return (unsent.length ? null : notice) ?? LOADING;
    const [title, text] = explain(trouble);
    return { view: "disconnected", title, text };
  }

  renderTrouble() {
    const { trouble, unsent } = this.client;
    const answers = answersIn(unsent);
    const undos = unsent.filter(({ undo }) => undo && !unsent.some(({ receipt }) => receipt === undo));
    const [title, text] = trouble ? explain(trouble) : [];
    const parts = [
      this.root.dataset.view === "disconnected" ? "" : `${title}.`, // there, the notice says it
      kept(answers.length),
      undos.length ? `${undos.length === 1 ? "An undo is" : `${undos.length} undos are`} waiting to be sent.` : "",
      this.root.dataset.view === "disconnected" ? "" : text,
    ];
    const said = trouble ? parts.filter(Boolean).join(" ") : "";
    this.find(".trouble").hidden = !said;
    this.find(".trouble").classList.toggle("calm", this.client.progress?.state === "finished" && trouble?.kind === "offline");
    this.write(".trouble", this.find(".trouble.calm") ? `The command has ended. ${comingBack() ?? ""}` : said);
  }

  renderNextSteps(steps) {
    const list = this.find(".next dl");
    this.find(".next").hidden = steps.length === 0;
    if (list.dataset.shown === JSON.stringify(steps)) return;
    list.dataset.shown = JSON.stringify(steps);
    const item = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
    list.replaceChildren(...steps.flatMap(([purpose, way]) => [item("dt", purpose), item("dd", way)]));
    for (const way of list.querySelectorAll("dd")) way.classList.toggle("command", way.textContent.startsWith("rlhp "));
  }

  renderAgents(ended) {
    const { first, latest, trained } = this.client.agents;
    const [home, figure] = [this.find(ended ? ".stages" : "aside"), this.find(".agent")];
    if (figure.parentNode !== home) home.append(figure);
    if (latest) this.agents.show({ first: ended ? first : null, latest });
    else this.write(".agent p", trained ? "It is filmed once no pair is waiting to be." : "It appears after the first round.");
  }

  renderProgress(progress) {
    this.player.setTask(progress.task);
    this.find(".agent").hidden = progress.unit !== "steps" || !progress.step_budget; // recordings and comparisons have none
    for (const counter of [".step-bar", ".steps"]) this.find(counter).hidden = !progress.step_budget;
    this.write(".labels", tally(this.client.labels, progress.label_budget, "labels"));
    const unknown = progress.state !== "finished" && this.client.trouble && this.client.trouble.kind !== "codec";
    this.write(".state", `${progress.step_budget ? "Trainer" : "Comparison"}: ${unknown ? "not reachable" : progress.state}`);
    this.write(".steps", tally(progress.steps, progress.step_budget, progress.unit));
    this.write(".message", unknown || this.root.dataset.view !== "pair" ? "" : `${progress.message} ${progress.advice}`);
    this.find(".label-bar").value = this.client.labels / (progress.label_budget || 1);
    this.find(".step-bar").value = progress.steps / (progress.step_budget || 1);
  }
}

let own = null; // what this tab was first shown, for when Streamlit has reconnected to another run

export function mount(root, offered) {
  const data = pin(offered.run) === offered.run ? (own = offered) : own;
  if (!data) return () => {}; // the tab was on another view, and connection.js has said so
  const unclaim = claim();
  const leaving = new AbortController();
  const on = (target, type, handler) => target.addEventListener(type, handler, { capture: true, signal: leaving.signal });

  // Before the player listens: it keeps its keys from later listeners.
  for (const type of ["keydown", "pointerdown", "pointermove"]) on(window, type, () => (client.activeAt = performance.now()));
  const view = new LabelView(root, data);
  const { client } = view;
  on(window, "pagehide", () => client.leave());
  on(document, "visibilitychange", () => {
    client.activeAt = performance.now();
    client.sync();
  });

  view.render();
  client.sync();
  return () => {
    leaving.abort();
    view.player.close();
    client.close();
    view.agents.close();
    unclaim();
  };
}
