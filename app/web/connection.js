// Which run this tab belongs to, and what to say when the server is not that run's any more.
//
// Another run may come to be served at the same address. Streamlit then reconnects to it unasked, so the tab keeps
// to the run that it was opened on: every request names that run, and any other server refuses it.

import { keptAnswers } from "./outbox.js";

const POLL_MS = 1500;
const KINDS = { 401: "taken", 403: "refused", 409: "elsewhere", 410: "gone", 503: "busy" };

let pinned = null;
let resume = null;
let boot = null; // of the server that drew the view
let watching = false;
let claims = 0; // views that report trouble themselves

/** The first run that the tab was shown. It changes only with a reload. */
export const pin = (run) => (pinned ??= run);
export const comingBack = () => resume;
export const base = new URL(import.meta.url).pathname.replace(/\/studio\/web\/.*/, ""); // in the studio, each run has its own
/** One of this run's routes. The studio's home gives other runs' addresses in full. */
export const inRun = (path) => (path.startsWith("/studio/") ? `${base}${path}${pinned ? `?run=${pinned}` : ""}` : path);
export const markLink = (clip) => Object.assign(document.createElement("a"), { className: "mark", href: clip.steer ?? `${base}/steer?clip=${clip.id}`, textContent: "Mark a stretch" });
export const troubleOf = async (response) => ({ kind: KINDS[response.status] ?? "offline", text: await response.text() });

export function claim() {
  claims++;
  return () => claims--;
}

/** A title, and what to do. Only the owner is told the command that brings the page back. */
export function explain({ kind, text }) {
  return {
    offline: ["Disconnected", `The run was stopped, or the connection is down. This page reconnects by itself. ${resume ?? "The run's owner can start it again."}`],
    elsewhere: ["This address now serves another run", "This tab stays with its own run, and goes on when that is served here again. To see the other run, open its link."],
    gone: ["This run is not here any more", text],
    refused: ["This link has stopped working", "It was renewed. Open the new link, which the run's owner has."],
    taken: ["You cannot label under this name", text],
    codec: ["This browser cannot play the clips", "They are H.264 videos. Try Chrome, Firefox, Safari or Edge."],
    busy: ["The run is not taking answers just now", text],
  }[kind];
}

export function kept(count) {
  return count ? `${count === 1 ? "1 answer is" : `${count} answers are`} kept in this browser, and will be sent to this run.` : "";
}

/** Watches for as long as the page lives, whatever Streamlit draws meanwhile. */
export function mount(_, data) {
  if (pin(data.run) === data.run) ({ resume, boot } = data);
  else report({ kind: "elsewhere" });
  if (!watching) watch();
  try {
    localStorage.rlhpPrefix = base.replace(/(\/~[0-9a-f]{12})\/runs\/.*/, "$1"); // for an address that is typed with no token
  } catch {
    // The whole link is then needed each time.
  }
  return () => {};
}

async function watch() {
  watching = true;
  if (!document.hidden && !claims) {
    const response = await fetch(inRun("/studio/alive")).catch(() => null);
    report(response?.ok ? null : response ? await troubleOf(response) : { kind: "offline" });
    // Streamlit reconnects without drawing again, and a new server would ignore the first press of an old button.
    if (response?.ok && (await response.text()) !== boot && !claims) return location.reload();
  } else if (claims) report(null);
  setTimeout(watch, POLL_MS);
}

// On a phone, Streamlit leaves its menu open over the view that was chosen.
document.addEventListener("click", ({ target }) => {
  if (target.closest?.('[data-testid="stSidebarNavLink"]')) document.querySelector('[data-testid="stSidebarCollapseButton"] button')?.click();
});

const dialog = Object.assign(document.createElement("dialog"), { className: "rlhp-trouble", innerHTML: "<h2></h2><p></p>" });
dialog.addEventListener("cancel", (event) => event.preventDefault());

/** While the server is merely away, what was on screen may still be looked at. Another run's views may not be used. */
function report(trouble) {
  const kind = claims ? undefined : trouble?.kind;
  if (dialog.dataset.kind !== kind) dialog.close();
  if (!kind) return;
  const [title, text] = explain(trouble);
  dialog.dataset.kind = kind;
  dialog.firstChild.textContent = title;
  dialog.lastChild.textContent = `${kept(keptAnswers(pinned))} ${text}`;
  const { color, backgroundColor, fontFamily } = getComputedStyle(document.querySelector(".stApp") ?? document.body);
  Object.assign(dialog.style, { color, backgroundColor, fontFamily });
  if (!dialog.open) document.body.appendChild(dialog)[kind === "offline" ? "show" : "showModal"]();
}
