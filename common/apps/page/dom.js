// Names and paths are the user's text, so nothing here ever parses HTML.

export const find = (selector, within = document) => within.querySelector(selector);
export const count = (number) => number.toLocaleString("en");
export const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const counted = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
export const pictures = (number) => counted(number, "picture");
// The second press of a double one comes within this many milliseconds. Nobody decides so soon.
export const TOO_SOON = 400;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(text, isBad = false) {
  Object.assign(find("#said"), { textContent: text, className: isBad ? "bad" : "" });
}

/** A button for a class, with an optional key before it and a remark after it. */
export function option(name, onclick, { key, remark = "", share = 0 } = {}) {
  // A long name may break after an underscore.
  const words = name.split(/(?<=_)/).flatMap((word) => [word, element("wbr")]);
  const parts = [element("span", {}, ...words), element("small", {}, remark)];
  const button = element("button", { onclick, type: "button" }, ...parts);
  if (key) {
    button.prepend(element("kbd", {}, key));
    button.dataset.key = key;
  }
  button.style.setProperty("--share", `${100 * share}%`);
  return button;
}

const plain = (text) =>
  text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_+]+/g, " ").trim();

/** The names that hold every typed word, the closest first. */
export function matching(names, typed) {
  const wanted = plain(typed);
  const rank = (name) => (plain(name) === wanted ? 0 : plain(name).startsWith(wanted) ? 1 : 2);
  const holdsAll = (name) => wanted.split(" ").every((word) => plain(name).includes(word));
  return names.filter(holdsAll).sort((a, b) => rank(a) - rank(b));
}

function edits(one, other) {
  let row = [...Array(other.length + 1).keys()];
  for (const [done, letter] of [...one].entries()) {
    const next = [done + 1];
    for (let at = 0; at < other.length; at++) {
      next.push(Math.min(next[at] + 1, row[at + 1] + 1, row[at] + (letter !== other[at])));
    }
    row = next;
  }
  return row.at(-1);
}

/** The names that were perhaps meant: those a few letters away, or within what was typed. */
export function nearMisses(names, typed) {
  const wanted = plain(typed);
  const allowed = Math.min(3, Math.round(wanted.length / 4));
  const isNear = (name) => Math.abs(name.length - wanted.length) <= allowed && edits(name, wanted) <= allowed;
  return names.filter((name) => isNear(plain(name)) || ` ${wanted} `.includes(` ${plain(name)} `));
}

/** Makes `box` a search among `names()`. `choose` gets a name, and whether it is a new one. Returns what clears it. */
export function picker(box, names, choose, { mayBeNew = true, listsAll = false } = {}) {
  const [input, list] = box.children;
  let current = 0;

  function mark(position) {
    current = Math.max(0, Math.min(position, list.children.length - 1));
    [...list.children].forEach((each, at) => (each.ariaCurrent = at === current));
    list.children[current]?.scrollIntoView({ block: "nearest" });
  }
  function clear() {
    input.value = "";
    input.blur();
    list.replaceChildren();
  }
  function offer(text, name, isNew) {
    return option(text, () => {
      clear();
      choose(name, isNew);
    });
  }
  input.oninput = () => {
    const typed = input.value.trim();
    const found = typed || listsAll ? matching(names(), typed) : [];
    const isKnown = found.some((name) => plain(name) === plain(typed));
    const near = typed && !isKnown ? nearMisses(names(), typed).filter((name) => !found.includes(name)) : [];
    const fresh = typed && mayBeNew && !isKnown ? [offer(`New class “${typed}”`, typed, true)] : [];
    list.replaceChildren(...found.map((name) => offer(name, name, false)));
    // "moose" is one letter from "mouse", so Enter must not take a guess, nor make a class of a typo.
    list.append(...near.map((name) => offer(`Did you mean “${name}”?`, name, false)), ...fresh);
    mark(0);
    if (near.length && !found.length) [list.firstChild.ariaCurrent, current] = [false, -1];
  };
  input.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") return clear();
    if (event.key === "Enter") current < 0 ? mark(0) : list.children[current]?.click();
    else if (event.key === "ArrowDown") mark(current + 1);
    else if (event.key === "ArrowUp") mark(current - 1);
    else return;
    event.preventDefault();
  };
  input.value = "";
  input.oninput();
  return clear;
}

/** Shows a dialog, and resolves to whether it was accepted. */
export function accepted(dialog, title) {
  if (title) find("h2", dialog).textContent = title;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "ok")));
}

/** Asks before something is destroyed. Neither a double click nor Enter agrees. */
export function agreed(title, text, verb) {
  const [dialog, button] = [find("#sure"), find("#sure [value=ok]")];
  find("p", dialog).textContent = text;
  button.textContent = verb;
  const opened = performance.now();
  dialog.onsubmit = (event) => {
    if (performance.now() - opened < TOO_SOON) event.preventDefault();
  };
  return accepted(dialog, title);
}
