// Mouse, touch and keyboard on the map, as calls to pan, zoom, point and pick.

const CLICK_SLACK = 5;
const KEY_STEP = 60;
const WHEEL_LEVELS = [1 / 300, 1 / 10, 1]; // By deltaMode: pixels, lines, pages

export function listen(canvas, { drag, pan, zoom, whole, point, pick }) {
  const pressed = new Map();
  let travelled = 0;
  const position = (event) => [event.offsetX, event.offsetY];
  const middle = () => [canvas.clientWidth / 2, canvas.clientHeight / 2];
  const gap = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]) || 1;

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    travelled = pressed.size ? Infinity : 0;
    pressed.set(event.pointerId, position(event));
  };
  canvas.onpointermove = (event) => {
    const [from, to] = [pressed.get(event.pointerId), position(event)];
    if (!from) return point(to);
    pressed.delete(event.pointerId);
    const [otherFinger] = pressed.values();
    pressed.set(event.pointerId, to);
    travelled += gap(from, to);
    if (otherFinger) zoom(Math.log2(gap(to, otherFinger) / gap(from, otherFinger)), ...otherFinger);
    drag((from[0] - to[0]) / pressed.size, (from[1] - to[1]) / pressed.size);
  };
  canvas.onpointerup = (event) => {
    if (pressed.delete(event.pointerId) && travelled < CLICK_SLACK) pick(position(event));
  };
  canvas.onpointercancel = (event) => pressed.delete(event.pointerId);
  canvas.onpointerleave = canvas.onblur = () => point(null);
  canvas.onwheel = (event) => {
    event.preventDefault();
    // A pinch on a touchpad arrives as small steps with Ctrl held.
    zoom(-event.deltaY * WHEEL_LEVELS[event.deltaMode] * (event.ctrlKey ? 4 : 1), ...position(event));
  };

  const keys = {
    ArrowLeft: () => pan(-KEY_STEP, 0),
    ArrowRight: () => pan(KEY_STEP, 0),
    ArrowUp: () => pan(0, -KEY_STEP),
    ArrowDown: () => pan(0, KEY_STEP),
    "+": () => zoom(1),
    "=": () => zoom(1),
    "-": () => zoom(-1),
    0: whole,
    Enter: () => pick(middle(), Infinity),
  };
  canvas.onfocus = () => canvas.matches(":focus-visible") && point(middle(), Infinity);
  canvas.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
    point(middle(), Infinity);
  };
}
