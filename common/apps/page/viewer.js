// One picture at its full size, with zoom.

import { accepted, find } from "./dom.js";
import { address } from "./session.js";

const [dialog, frame, image] = ["#viewer", "#viewer .frame", "#viewer img"].map((each) => find(each));
const MOST = 16;
let zoom = 1;

/** The point under `x` and `y` stays where it is. */
function zoomTo(wanted, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
  const [left, top, before] = [frame.scrollLeft + x, frame.scrollTop + y, zoom];
  zoom = Math.max(1, Math.min(wanted, MOST));
  image.style.width = image.style.height = `${100 * zoom}%`;
  frame.scrollTo((left * zoom) / before - x, (top * zoom) / before - y);
}

export function enlarge({ id, file }) {
  // The last picture must not show under this one's name.
  image.removeAttribute("src");
  Object.assign(image, { src: address(`picture/${id}`, { size: "full" }), alt: file });
  accepted(dialog, file);
  zoomTo(1);
  frame.focus();
}

const pointOf = ({ clientX, clientY }) => {
  const { left, top } = frame.getBoundingClientRect();
  return [clientX - left, clientY - top];
};
let travelled = 0;
frame.onpointerdown = () => (travelled = 0);
frame.onpointermove = ({ buttons, pointerType, movementX, movementY }) => {
  if (!buttons || pointerType !== "mouse") return;
  travelled += Math.hypot(movementX, movementY);
  frame.scrollBy(-movementX, -movementY);
};
image.onclick = (event) => travelled < 5 && zoomTo(zoom > 1 ? 1 : 4, ...pointOf(event));
frame.onwheel = (event) => {
  event.preventDefault();
  zoomTo(zoom * Math.exp(-event.deltaY / 400), ...pointOf(event));
};
find("#closer").onclick = () => zoomTo(zoom * 2);
find("#further").onclick = () => zoomTo(zoom / 2);
dialog.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey) return;
  const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
  if (factor) zoomTo(zoom * factor);
  if (event.key.toLowerCase() !== "z") return;
  event.stopPropagation();
  if (!event.repeat) dialog.close();
};
