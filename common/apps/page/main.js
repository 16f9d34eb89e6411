// The header, the notices and the keys.

import { askAfresh } from "./ask.js";
import { NONE, browseKey, open } from "./browse.js";
import { accepted, agreed, count, counted, element, find, pictures, say } from "./dom.js";
import { address, change, described, keepWatching, request, session, watch } from "./session.js";

// Of each class, before empty frames can be told from it.
const EXAMPLES = 4;

function notice(selector, text, within = "") {
  find(selector).hidden = !text;
  const place = find(`${selector} ${within}`);
  // Writing the same text again would make a screen reader repeat it.
  if (text && place.textContent !== text) place.textContent = text;
}

function estimate({ drawn, open, answered, right, interval, answersSince }) {
  if (open) return `Random check: ${drawn - open} of ${drawn} done. Under Questions, answer each as it comes.`;
  if (!answered) return "";
  const [low, high] = interval.map(Math.round);
  const skipped = drawn > answered ? ` Skipped, and not counted: ${drawn - answered}.` : "";
  const since = answersSince ? ` That was ${counted(answersSince, "answer")} ago.` : "";
  return (
    `About ${Math.round((100 * right) / answered)}% of the unconfirmed pictures were sorted rightly: ` +
    `${right} of ${answered} drawn at random (95% interval: ${low}% to ${high}%).${skipped}${since}`
  );
}

watch((state) => {
  notice("#problem", session.gone || state?.problems.join(" "));
  if (!state) return;
  const { done, total, unreadable } = state.files;
  const reading = done
    ? `Reading the pictures: ${count(done)} of ${count(total)}.`
    : "Loading the encoders. The first time, they are downloaded.";
  notice("#loading", state.isLoading && !session.gone && reading, "span");
  if (done) Object.assign(find("progress"), { max: total, value: done });
  notice("#unreadable", unreadable && `Files that cannot be read: ${count(unreadable)}`, "summary");
  const list = find("#unreadable ul");
  if (list.children.length > state.unreadable.length) list.replaceChildren();
  list.append(...state.unreadable.slice(list.children.length).map((each) => element("li", {}, each)));
  notice("#estimate", state.check && estimate(state.check));
  const sorting = state.isSorted ? "" : ", sorting…";
  const tally = `${count(state.confirmed)} of ${pictures(state.pictures)} confirmed${sorting}`;
  find("#tally").textContent = state.isLoading ? "" : tally;
  Object.assign(find("#undo"), { disabled: !state.undo, title: state.undo ? `Undo ${described(state.undo)}` : "" });
  find("#empty").ariaPressed = state.rejects;
  for (const each of ["#check", "#save", "#empty"]) find(each).disabled = state.isLoading || !state.pictures;
});

function turnTo(view, name) {
  for (const each of ["ask", "browse"]) {
    find(`#${each}`).hidden = each !== view;
    find(`#to-${each}`).ariaPressed = each === view;
  }
  if (view === "ask") askAfresh();
  else open(name);
}

find("#to-ask").onclick = () => turnTo("ask");
find("#to-browse").onclick = () => turnTo("browse");
find("#undo").onclick = () => {
  const { undo } = session.state;
  change("undo", { event: undo.event }, `Undone: ${described(undo)}.`);
};
find("#check").onclick = async () => {
  if (session.isBusy) return;
  const { check } = session.state;
  const loss = check && `The last one goes, with its figure from ${counted(check.answered, "answer")}. Those answers stay.`;
  if (check && !(await agreed("Begin another check?", loss, "Begin"))) return;
  const said = "Drew pictures at random from the unconfirmed ones.";
  if (await change("check", { stamp: check?.stamp }, said)) turnTo("ask");
};
find("#empty").onclick = async () => {
  const { rejects, classes } = session.state;
  const species = classes.filter(({ name }) => name !== NONE);
  const lacking = species.filter(({ confirmed }) => confirmed < EXAMPLES);
  const dialog = find("#emptying");
  const left = lacking.slice(0, 12).map(({ name, confirmed }) => `${name} (${confirmed})`);
  find(".lacking", dialog).textContent = left.length ? `Still short: ${left.join(", ")}${lacking[12] ? ", …" : ""}.` : "Done.";
  find(".empties", dialog).textContent = `So far: ${classes.find(({ name }) => name === NONE).confirmed}.`;
  find("[value=examples]", dialog).hidden = !lacking.length;
  // A species may be absent from the pile, so half of them will do.
  const isEnough = 2 * lacking.length <= species.length;
  Object.assign(find("[value=ok]", dialog), { disabled: !rejects && !isEnough, textContent: rejects ? "Bring them back" : "Set them aside" });
  if (await accepted(dialog)) {
    const said = rejects ? "No picture is set aside." : `What is unlike your examples is now under “${NONE}”.`;
    if ((await change("reject", { on: !rejects }, said)) && !rejects) turnTo("browse", NONE);
  } else if (dialog.returnValue === "examples") turnTo("browse", lacking[0].name);
};
find("#download").href = address("sorted.csv");
find("#save").onclick = async () => {
  if (!(await accepted(find("#saving")))) return;
  say("Saving…");
  const choice = { pictures: find("#saving [name=pictures]:checked").value, xmp: find("#xmp").checked };
  await request(address("save"), choice).then(
    (sentences) => say(sentences.join(" ")),
    (error) => say(`${error.isUnknown ? "Perhaps not saved" : "Not saved"}: ${error.message}.`, true),
  );
};

// A key presses whichever visible control has it as its data-key.
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type])") || find("dialog[open]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (browseKey(event)) return event.preventDefault();
  // On some keyboards the digits need Shift.
  const keys = [event.key.toLowerCase(), event.code.match(/^Digit(\d)$/)?.[1]];
  const visible = [...document.querySelectorAll("[data-key]")].filter((each) => each.offsetParent);
  const control = keys.map((key) => visible.find((each) => each.dataset.key === key)).find(Boolean);
  if (!control || event.repeat) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

keepWatching();
