// A participant's page. The server says where they stand, so a reload loses nothing.
// Only the two Markdown texts go on the page as HTML, and the server has escaped all that is in them.

import { keyFrames } from "./key-frames.js";
import { Player, write } from "./player.js";
import { SyncedPlayer, UnplayableVideo } from "./synced-player.js";

const USUAL_PARAMETERS = ["PROLIFIC_PID", "workerId", "id"];
const POLL_MS = { waiting: 500, full: 5000, closed: 5000, "not open": 5000, instructions: 8000, pair: 8000 };
const RETRY_MS = 1500;
const IDLE_MS = 10 * 60_000; // with no key or touch, after which their places go to others
const BETTER = { left: "The left-hand clip is better.", right: "The right-hand clip is better.", tie: "They are equally good." };

const { token, preview, parameter } = document.body.dataset;
const find = (selector) => document.querySelector(selector);
const [sheet, judging, after, reason] = [".sheet", ".judging", ".after", ".after input"].map(find);
const id = findId();
const unsentKey = `rlhp-study-${token.slice(0, 8)}-${id}`;
let actions = preview ? [] : JSON.parse(recall(unsentKey) ?? "[]"); // not yet acknowledged. In a preview, all so far
let [state, pair, player, chosen, timer, turn, activeAt] = [{}, null, null, null, null, 0, Date.now()];

function recall(key, value) {
  try {
    if (value !== undefined) localStorage.setItem(key, value);
    return localStorage.getItem(key);
  } catch {
    return null; // storage is switched off
  }
}

/** Someone whose link has no id, as on a mailing list, gets one. It goes into the address, so a bookmark keeps it. */
function findId() {
  const address = new URL(location);
  const given = (parameter ? [parameter] : USUAL_PARAMETERS).map((name) => address.searchParams.get(name)?.trim()).find(Boolean);
  if (given || (parameter && !preview)) return given;
  const key = `rlhp-study-${token.slice(0, 8)}`;
  const made = recall(key) ?? Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  if (preview) return made;
  recall(key, made);
  address.searchParams.set("id", made);
  history.replaceState(null, "", address);
  return made;
}

function keep(unsent) {
  actions = unsent;
  if (!preview) recall(unsentKey, JSON.stringify(unsent));
}

function act(action) {
  if (preview || actions.at(-1)?.do !== action.do) keep([...actions, action]);
  sync();
}

/** One action at a time, again and again, until the server has answered it. */
async function sync() {
  clearTimeout(timer);
  const [mine, sent] = [++turn, preview ? actions : actions.slice(0, 1)];
  let told;
  try {
    const request = { method: "POST", body: JSON.stringify({ id, actions: sent }), signal: AbortSignal.timeout(15_000) };
    const response = await fetch(`${token}/sync`, request);
    told = response.ok ? await response.json() : { status: response.status, problem: await response.text() };
  } catch {
    told = { status: 0 };
  }
  if (mine !== turn) return;
  if ([400, 403, 413].includes(told.status)) {
    if (told.status !== 403) keep([]);
    return showSheet("This link cannot be used", { note: told.problem });
  }
  if (!told.stage) {
    write(find(".trouble"), told.status === 429 ? told.problem : "The connection is down. Your answers are kept, and this page goes on by itself.");
    return (timer = setTimeout(sync, RETRY_MS));
  }
  write(find(".trouble"), "");
  if (!preview) keep(actions.slice(sent.length));
  if (!preview && actions.length) return sync();
  const wait = POLL_MS[told.stage];
  if (wait && !(preview && told.stage !== "waiting")) timer = setTimeout(poll, wait);
  show(told, sent.at(-1)?.do === "answer");
}

function poll() {
  timer = null;
  if (Date.now() < activeAt + IDLE_MS) sync();
}

function show(told, answered) {
  state = told;
  const { stage, text, total, done, link, code } = told;
  const counts = ["pair", "waiting"].includes(stage);
  find(".standing").hidden = !counts;
  find(".withdraw").hidden = !["instructions", "pair", "waiting", "finished"].includes(stage);
  if (counts) {
    write(find(".standing p"), `${told.practice ? "Practice pair" : "Pair"} ${Math.min(done + 1, total)} of ${total}`);
    Object.assign(find("progress"), { max: total, value: done });
  }
  if (stage === "pair") return showPair(told, answered);
  const how = `You will judge up to ${total} pairs. Watch both clips to the end, and choose the better one: press a button, or ← or →. If you cannot tell them apart, choose Tie, or press ↑.`;
  const sheets = {
    "not open": ["This study is not open yet", { note: "Please come back later." }],
    closed: ["This study is closed", { note: "It takes no more participants. Thank you for your interest." }],
    full: ["This study has no room just now", { note: "If a place becomes free, this page goes on by itself." }],
    consent: ["Before you begin", { text, note: "If you do not agree, close this page. Nothing has been stored.", button: ["I agree", "agree"] }],
    instructions: ["Instructions", { text, note: how, button: ["Start", "begin"] }],
    waiting: told.may_finish
      ? ["The next pair is late", { note: "You may go on waiting, or finish here. Your work counts either way.", button: ["Finish now", "finish"] }]
      : ["One moment", { note: "The next pair is being prepared." }],
    finished: ["Thank you", { link, code, note: `${preview ? "" : "Your answers are stored. "}${link ? "Follow this link to complete the study." : "Your completion code is:"}` }],
    withdrawn: ["You have withdrawn", { note: "Your answers are left out. You can close this page." }],
  };
  showSheet(...sheets[stage]);
}

function showSheet(title, { text = "", note = "", code = "", link, button }) {
  dropPair();
  player?.close();
  [player, judging.hidden, sheet.hidden] = [null, true, false];
  if (sheet.dataset.title === title) return;
  [sheet.dataset.title, document.title] = [title, `${title} · Study`];
  write(sheet.querySelector("h1"), title);
  showText(sheet, text);
  write(find(".note"), note);
  write(find(".code"), code);
  Object.assign(find(".onward"), { hidden: !link, href: link ?? "" });
  Object.assign(find(".go"), { hidden: !button, textContent: button?.[0], onclick: ({ detail }) => detail < 2 && act({ do: button[1] }) });
  sheet.querySelector("h1").focus();
}

function showText(section, html) {
  section.querySelector(".text").innerHTML = html;
  for (const link of section.querySelectorAll(".text a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
}

function dropPair() {
  player?.show(null);
  pair?.synced?.release();
  for (const strip of document.querySelectorAll(".strip")) strip.remove();
  [pair, chosen, after.hidden, reason.value] = [null, null, true, ""];
}

async function showPair(told, answered) {
  if (pair?.id === told.pair.id && !(answered && !player.shown)) return;
  dropPair();
  const mine = (pair = told.pair);
  if (!player) {
    [sheet.hidden, sheet.dataset.title, judging.hidden, document.title] = [true, "", false, "Study"];
    player = new Player(document.body, { onAnswer, ownsPage: true, without: ["skip", "undo"], objection });
    player.setNotice("Loading the clips…", "");
    showText(judging, told.text);
    judging.focus();
  }
  document.body.dataset.view = "waiting";
  try {
    mine.synced = await SyncedPlayer.load(mine.clips);
  } catch (error) {
    if (error instanceof UnplayableVideo) return showSheet("This browser cannot play the clips", { note: "Open your link in Chrome, Firefox, Safari or Edge." });
    if (pair !== mine) return;
    pair = null;
    clearTimeout(timer);
    return (timer = setTimeout(sync, RETRY_MS));
  }
  if (pair !== mine) return mine.synced.release();
  document.body.dataset.view = "pair";
  player.show(mine);
  player.setTask(told.question);
  player.say(told.too_quick ? "Not counted: too quick. Please watch both clips again." : "Watch both clips to the end.", told.too_quick);
  if (mine.key_frames) player.sides.forEach((side, at) => side.firstElementChild.after(keyFrames(mine.synced.videos[at], mine.key_frames)));
}

function isSeen({ played, duration }) {
  const seconds = Array.from({ length: played.length }, (_, at) => played.end(at) - played.start(at));
  return seconds.reduce((sum, one) => sum + one, 0) >= 0.97 * duration - 0.05;
}

function objection() {
  if (chosen) return "You have answered this pair.";
  return pair.synced.videos.every(isSeen) ? null : "Not counted: watch both clips to the end first.";
}

function onAnswer(choice, seconds) {
  chosen = { do: "answer", pair: pair.id, choice, seconds };
  const { practice, reasons } = state;
  if (!practice && !reasons) return send();
  player.show(pair);
  const verdict = practice && `${practice.answer === choice ? "Right." : "Not quite."} ${BETTER[practice.answer]}\n${practice.explanation}`;
  write(find(".feedback"), verdict || `Your answer: ${BETTER[choice]}`);
  [after.hidden, reason.parentElement.hidden, find(".back").hidden] = [false, Boolean(practice), Boolean(practice)];
  (practice ? after.querySelector("button") : reason).focus();
}

function send() {
  const answer = { ...chosen, reason: reason.value };
  [after.hidden, document.body.dataset.view] = [true, "waiting"];
  player.show(null);
  judging.focus({ preventScroll: true });
  act(answer);
}

after.onsubmit = (event) => (event.preventDefault(), send());
find(".back").onclick = () => {
  [chosen, after.hidden] = [null, true];
  judging.focus({ preventScroll: true });
};
// The second half of a double click may land on a button that has only just moved there.
find(".withdraw").onclick = ({ detail }) => detail < 2 && Object.assign(find("dialog"), { returnValue: "" }).showModal();
find("dialog").onclose = ({ target }) => target.returnValue === "withdraw" && act({ do: "withdraw" });
find(".preview").hidden = !preview;

setInterval(() => {
  const seen = Boolean(player?.shown?.synced.videos.every(isSeen));
  if (seen && !judging.classList.contains("seen")) player.say("You can answer now.");
  judging.classList.toggle("seen", seen);
}, 50);
for (const type of ["keydown", "pointerdown", "pageshow"]) {
  addEventListener(type, () => {
    activeAt = Date.now();
    if (timer === null && state.stage) sync();
  }, { capture: true });
}
addEventListener("pagehide", () => id && !preview && navigator.sendBeacon(`${token}/sync`, JSON.stringify({ id, actions: [{ do: "leave" }] })));

if (id) sync();
else showSheet("Your id is missing", { note: `Your link has no ${parameter}. Please open the study from the site that sent you.` });
