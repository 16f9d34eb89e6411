// Talks to the server, and tells the views what it answered.

import { find, pictures, say } from "./dom.js";

const token = new URLSearchParams(location.search).get("token") ?? "";
// Each tab undoes only what it did itself, also after a reload.
const tab = (sessionStorage.tab ??= `${Date.now()} ${Math.random()}`);
const GONE =
  "The server is gone. Every answer so far is safe: give the same zsl review command again, " +
  "and this page goes on by itself.";
const REFUSED = "This address is out of date. Every answer so far is safe: open the one that zsl review printed.";
const SLOW = 400;
const views = [];
let changes = 0;
let slowRequests = 0;

export const session = { state: null, gone: "", isBusy: false };
export const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token, tab })}`;

/** `view` is told whether this tab has just changed something, or tried to. */
export function watch(view) {
  views.push(view);
}

function show(isOwnChange) {
  for (const view of views) view(session.state, isOwnChange);
}

function countSlow(step) {
  find("#waiting").hidden = !(slowRequests += step);
  return true;
}

export async function request(url, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let isSlow = false;
  const timer = setTimeout(() => (isSlow = countSlow(1)), SLOW);
  const response = await fetch(url, options).catch(() => null);
  clearTimeout(timer);
  if (isSlow) countSlow(-1);
  session.gone = !response ? GONE : response.status === 401 ? REFUSED : "";
  if (session.gone) throw Object.assign(new Error("the server did not answer"), { isUnknown: !response });
  if (response.ok) return response.json();
  const { detail = response.statusText, clashes = [] } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { isConflict: response.status === 409, clashes });
}

/** Resolves to whether the server has stored it. The page moves on only then, after `onStored`. */
export async function change(path, body, description, onStored = () => {}, onClash = () => {}) {
  if (session.isBusy) {
    say("Not done: the last change is still on its way.", true);
    return false;
  }
  session.isBusy = true;
  changes += 1;
  try {
    session.state = await request(address(path), body);
    say(description);
    onStored();
    show(true);
    return true;
  } catch (error) {
    say(`${error.isUnknown ? "Perhaps not stored" : "Not stored"}: ${error.message}.`, true);
    if (error.isConflict) onClash(error.clashes);
    if (error.isConflict) session.state = await request(address("state")).catch(() => session.state);
    show(Boolean(error.isConflict));
    return false;
  } finally {
    session.isBusy = false;
  }
}

export function described({ do: verb, class: name, to, count, on }) {
  return {
    answer: `${pictures(count)} as “${name}”`,
    skip: "skipping a picture",
    add: `adding “${name}”`,
    rename: `renaming “${name}” to “${to}”`,
    merge: `merging “${name}” into “${to}”`,
    remove: `removing “${name}”`,
    check: "the random check",
    reject: `${on ? "setting aside" : "bringing back"} the empty frames`,
  }[verb];
}

export async function keepWatching() {
  const [before, wasBusy] = [changes, session.isBusy];
  const state = await request(address("state")).catch(() => session.state);
  // An answer that was given meanwhile is newer than this.
  if (before === changes && !wasBusy) {
    session.state = state;
    show(false);
  }
  const isSettled = session.gone || (session.state?.isSorted && !session.state.isLoading);
  setTimeout(keepWatching, isSettled ? 1500 : 400);
}
