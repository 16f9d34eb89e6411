// One picture, and the answers to choose from.

import { TOO_SOON, find, option, percent, picker } from "./dom.js";
import { address, change, session, watch } from "./session.js";
import { enlarge } from "./viewer.js";

const image = find("#question img");
let question = null;
let timer;

/** A key that is pressed before the picture has been seen was meant for the last one. */
const isReady = () => question && find("#answers").ariaBusy === "false";
image.onload = image.onerror = () => {
  clearTimeout(timer);
  timer = setTimeout(() => (find("#answers").ariaBusy = !image.complete), TOO_SOON);
};

function answer(name, isNew = false) {
  if (!isReady() || session.isBusy) return;
  const file = question.file.split(/[\\/]/).at(-1);
  change("answer", { shown: { [question.id]: null }, name, isNew }, `${file} is “${name}”.`);
}

function button({ name, probability }, position) {
  const remark = probability === null ? "" : percent(probability);
  return option(name, () => answer(name), { key: `${position + 1}`, remark, share: probability });
}

function show(state) {
  const isOther = question?.id !== state.question?.id;
  question = state.question;
  find("#question").hidden = find("#answers").hidden = !question;
  find("#no-question").hidden = Boolean(question);
  if (!question) {
    const isDone = state.pictures && !state.isLoading;
    find("#no-question").textContent = isDone
      ? "Every picture is answered or skipped. Browse them, or take the result."
      : state.problems.length ? "" : "The first question comes once a few pictures have been read.";
    return;
  }
  if (isOther || !image.naturalWidth) {
    clearTimeout(timer);
    clearSearch();
    find("#answers").ariaBusy = true;
    image.src = address(`picture/${question.id}`, { size: "large" });
  }
  const textContent = question.file.split(/(?<=[\\/])/).slice(-2).join("");
  Object.assign(find("figcaption"), { textContent, title: question.file });
  find("#answers h1").textContent = `${question.isCheck ? "Random check: which" : "Which"} class is this?`;
  find("#candidates").replaceChildren(...question.candidates.map(button));
  find("#candidates").scrollTop = 0;
  find("#none small").textContent = question.none > 0.05 ? percent(question.none) : "";
}

// Only this tab's own doing replaces a question, so the keys never change under a finger.
watch((state, isOwnChange) => state && (isOwnChange || !question) && show(state));
export const askAfresh = () => session.state && show(session.state);

const clearSearch = picker(find("#answers .picker"), () => session.state.classes.map((each) => each.name), answer);
find("#none").onclick = () => answer("none of these");
find("#skip").onclick = () =>
  isReady() && !session.isBusy && change("skip", { picture: question.id }, "Skipped a picture.");
image.onclick = find("#question button").onclick = () => enlarge(question);
