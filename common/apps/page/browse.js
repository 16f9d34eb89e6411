// The classes, and what can be done to one of them.

import { accepted, agreed, count, counted, find, matching, nearMisses, option, picker, pictures } from "./dom.js";
import { answered, chosen, emptyGrid, fillGrid, gridKey } from "./grid.js";
import { change, session, watch } from "./session.js";

export const NONE = "none of these";
let current = null;
// What the grid and the list were last drawn from.
const drawn = { grid: "", list: "" };

const names = () => session.state.classes.map((each) => each.name);
const classOf = (name) => session.state.classes.find((each) => each.name === name);
const isOpen = () => !find("#browse").hidden && session.state;
const mostDoubtful = () => session.state.classes.reduce((most, each) => (each.doubtful > most.doubtful ? each : most));

function filtered() {
  const typed = find("#filter").value;
  const found = matching(names(), typed);
  return found.length ? found : nearMisses(names(), typed);
}

function drawClasses() {
  const [wanted, { classes, isLoading }] = [new Set(filtered()), session.state];
  const shown = classes.filter((each) => wanted.has(each.name));
  find("#doubtful").disabled = isLoading || !mostDoubtful().doubtful;
  find("#doubtful span").textContent = find("#doubtful").disabled ? "" : `: ${mostDoubtful().name}`;
  if (drawn.list === (drawn.list = JSON.stringify([current, shown, isLoading]))) return;
  const buttons = shown.map(({ name, confirmed, doubtful, count: all }) => {
    const figures = `${doubtful ? `${count(doubtful)} ?  ` : ""}${confirmed ? `${count(confirmed)} ✓  ` : ""}`;
    const remark = isLoading ? "" : `${figures}${figures && "of "}${count(all)}`;
    const title = isLoading ? "" : `${count(doubtful)} doubtful and ${count(confirmed)} confirmed`;
    return Object.assign(option(name, () => open(name), { remark }), { ariaCurrent: name === current, title });
  });
  find("#classes").replaceChildren(...buttons);
}

async function browse() {
  if (!isOpen()) return;
  if (!names().includes(current)) return open();
  drawClasses();
  const now = JSON.stringify([session.state.version, classOf(current)]);
  if (drawn.grid !== (drawn.grid = now) && !(await fillGrid()) && drawn.grid === now) drawn.grid = "";
}

/** With the least sure pictures first, and none selected. */
export function open(name = current) {
  if (!isOpen()) return;
  [current, drawn.grid] = [names().includes(name) ? name : names()[0], ""];
  find("#browse h1").textContent = current;
  find("#class-actions").hidden = current === NONE;
  emptyGrid(current);
  browse();
  find("#classes [aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function label(items, name, isNew, verb) {
  const shown = Object.fromEntries(items.map((item) => [item.id, item.answer]));
  const settle = (ids, answer) => {
    answered(new Set(ids), answer);
    drawn.grid = "";
  };
  const description = `${verb} ${pictures(items.length)} as “${name}”.`;
  change("answer", { shown, name, isNew }, description, () => settle(Object.keys(shown), name), settle);
}

function chooseClass(title, others, mayBeNew, then) {
  const dialog = find("#choosing");
  const choose = (name, isNew) => {
    dialog.close();
    then(name, isNew);
  };
  picker(find(".picker", dialog), () => others, choose, { mayBeNew, listsAll: true });
  accepted(dialog, title);
}

async function askName(title, value) {
  const input = Object.assign(find("#naming input"), { value });
  const answer = accepted(find("#naming"), title);
  input.select();
  return (await answer) && input.value.trim();
}

// Each takes the class's stamp before it asks, so that what another tab does meanwhile is a clash.
find("#add").onclick = async () => {
  const name = await askName("A new class", "");
  if (name) change("class", { do: "add", name }, `Added “${name}”.`, () => open(name));
};
find("#rename").onclick = async () => {
  const { name, stamp } = classOf(current);
  const to = await askName(`Rename “${name}”`, name);
  if (!to || to === name) return;
  change("class", { do: "rename", name, to, stamp }, `Renamed “${name}” to “${to}”.`, () => open(to));
};
find("#merge").onclick = () => {
  const { name, stamp, answers } = classOf(current);
  const others = names().filter((each) => each !== name && each !== NONE);
  chooseClass(`Merge “${name}”, with its ${counted(answers, "answer")}, into`, others, false, (to) =>
    change("class", { do: "merge", name, to, stamp }, `Merged “${name}” into “${to}”.`, () => open(to)));
};
find("#remove").onclick = async () => {
  const { name, stamp, answers } = classOf(current);
  const gone = counted(answers, "answer");
  if (!(await agreed(`Remove “${name}”?`, `Its ${gone} will go, and its pictures are sorted again.`, "Remove"))) return;
  change("class", { do: "remove", name, stamp }, `Removed “${name}”, and its ${gone}. U undoes that.`);
};
find("#confirm").onclick = () => session.isBusy || label(chosen().items, chosen().name, false, "Confirmed");
find("#move").onclick = () => {
  const [{ items }, others] = [chosen(), names().filter((each) => each !== current)];
  chooseClass(`Move ${pictures(items.length)} to`, others, true, (name, isNew) => label(items, name, isNew, "Filed"));
};
find("#doubtful").onclick = () => open(mostDoubtful().name);
find("#filter").oninput = drawClasses;
find("#filter").onkeydown = ({ key, target }) => {
  if (key !== "Enter" && key !== "Escape") return;
  const [first] = filtered();
  target.value = "";
  target.blur();
  open((key === "Enter" && first) || current);
};

/** Returns whether the key was one of this view's. */
export function browseKey(event) {
  if (!isOpen()) return false;
  const turn = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (turn) open(names()[names().indexOf(current) + turn] ?? current);
  else if (event.key === "Escape") open();
  else return gridKey(event);
  return true;
}

watch(browse);
