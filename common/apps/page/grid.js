// The grid of one class's pictures, with its cursor and its selection.

import { count, element, find, percent } from "./dom.js";
import { address, request } from "./session.js";
import { enlarge } from "./viewer.js";

const AT_ONCE = 120;
const [grid, scroller] = [find("#grid"), find("#scroller")];
const selected = new Set();
// The class of the pictures that are shown, which alone they may be confirmed as.
let name = null;
let items = [];
let cursor = -1;
let anchor = 0;
let latestRequest = 0;

export const chosen = () => ({ name, items: items.filter((item) => selected.has(item.id)) });

function drawSelection() {
  [...grid.children].forEach((tile, at) => {
    tile.ariaPressed = selected.has(items[at].id);
    tile.classList.toggle("cursor", at === cursor);
  });
  find("#confirm").disabled = find("#move").disabled = !selected.size;
  find("#enlarge").disabled = !items.length;
  find("#confirm span").textContent = selected.size ? count(selected.size) : "";
}

function select(from, to, isOn) {
  for (const { id } of items.slice(Math.min(from, to), Math.max(from, to) + 1)) {
    isOn ? selected.add(id) : selected.delete(id);
  }
}

function tile(item, position) {
  const picture = element("img", { loading: "lazy", src: address(`picture/${item.id}`), alt: item.file });
  const label = element("small", {}, item.answer ? "✓ confirmed" : percent(item.probability));
  const onclick = ({ shiftKey }) => {
    select(position, shiftKey ? anchor : position, shiftKey || !selected.has(item.id));
    cursor = anchor = position;
    drawSelection();
  };
  const className = item.answer ? "confirmed" : "";
  return element("button", { onclick, ondblclick: () => enlarge(item), className, title: item.file }, picture, label);
}

function drawMore(upTo = grid.children.length + AT_ONCE) {
  const first = grid.children.length;
  grid.append(...items.slice(first, upTo).map((item, at) => tile(item, first + at)));
  drawSelection();
}

/** The cursor stays on its picture, or goes to the next that is left. */
function draw(now) {
  const positions = new Map(now.map((item, at) => [item.id, at]));
  const follow = (at) => positions.get(items.slice(at).find(({ id }) => positions.has(id))?.id) ?? now.length - 1;
  const [hadFocus, length, top] = [grid.contains(document.activeElement), grid.children.length, scroller.scrollTop];
  if (cursor >= 0) [cursor, anchor] = [follow(cursor), Math.max(follow(anchor), 0)];
  for (const id of selected) if (!positions.has(id)) selected.delete(id);
  items = now;
  grid.replaceChildren();
  drawMore(Math.max(AT_ONCE, length, cursor + 1));
  scroller.scrollTop = top;
  if (hadFocus) grid.children[cursor]?.focus({ preventScroll: true });
}

/** Nothing of another class may stay under a heading while its own pictures are on their way. */
export function emptyGrid(heading) {
  [name, cursor, anchor] = [heading, -1, 0];
  draw([]);
  find("#grid-end").textContent = "Loading…";
}

/** Pictures keep their places, and newcomers go last. Resolves to whether the grid is up to date. */
export async function fillGrid() {
  const [number, asked] = [(latestRequest += 1), name];
  const found = await request(address("pictures", { name })).catch(() => null);
  if (!found || number !== latestRequest || asked !== name) return false;
  const fresh = new Map(found.map((item) => [item.id, item]));
  const left = items.flatMap((item) => {
    const now = fresh.get(item.id);
    fresh.delete(item.id);
    if (now && now.answer !== item.answer) selected.delete(item.id);
    // The model may have changed its mind about a picture that the person has just selected.
    return now ?? (selected.has(item.id) ? item : []);
  });
  draw([...left, ...fresh.values()]);
  find("#grid-end").textContent = items.length ? "" : "No picture is in this class.";
  return true;
}

/** Shows at once that some pictures have an answer, which is unknown where another tab gave it. */
export function answered(ids, answer) {
  latestRequest += 1;
  for (const id of ids) selected.delete(id);
  const stays = (item) => !ids.has(item.id) || answer === name;
  draw(items.filter(stays).map((item) => (ids.has(item.id) ? { ...item, answer } : item)));
}

find("#select-all").onclick = () => {
  if (selected.size) selected.clear();
  else for (const item of items) if (!item.answer) selected.add(item.id);
  drawSelection();
};
find("#enlarge").onclick = () => enlarge(items[Math.max(cursor, 0)]);

/** Returns whether the key was one of the grid's. */
export function gridKey({ key, shiftKey }) {
  const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const page = across * Math.max(1, Math.floor(scroller.clientHeight / (grid.firstChild?.offsetHeight || 1)));
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across };
  const step = { ...steps, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[key];
  if (!step || !items.length) return false;
  const before = Math.max(cursor, 0);
  cursor = cursor < 0 && key in steps ? 0 : Math.max(0, Math.min(before + step, items.length - 1));
  if (shiftKey) {
    select(anchor, before, false);
    select(anchor, cursor, true);
  } else anchor = cursor;
  drawMore(cursor + across + 1);
  grid.children[cursor].focus();
  return true;
}

const nearEnd = { root: scroller, rootMargin: "600px" };
new IntersectionObserver(([end]) => end.isIntersecting && drawMore(), nearEnd).observe(find("#grid-end"));
