// Drawing one frame of the map.

import { centre } from "./layout.js";
import { ROUNDING } from "./sprites.js";

const OWN_SIZE = 0.88;
const GUEST_SIZE = 0.82;
const UNMARKED_ALPHA = 0.62;
const PROBED_ALPHA = 0.25;

export class Painter {
  #context;
  #camera;
  #colours;

  constructor(canvas, camera) {
    this.#context = canvas.getContext("2d");
    this.#camera = camera;
    const style = getComputedStyle(canvas);
    const names = ["grid", "probed", "hit", "like", "unlike", "night"];
    this.#colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  }

  /** The left, top and side in pixels of a share of a quadtree node, or null if it is out of view. */
  #box(place, share = 1) {
    const { width, height } = this.#camera;
    const side = (share * this.#camera.scale()) / 2 ** place[0];
    const [left, top] = this.#camera.toScreen(...centre(place)).map((middle) => middle - side / 2);
    return left > width || top > height || left < -side || top < -side ? null : [left, top, side];
  }

  background({ depth, probed }) {
    const context = this.#context;
    const { width, height } = this.#camera;
    context.reset();
    context.imageSmoothingQuality = "medium";
    context.scale(context.canvas.width / width, context.canvas.height / height);

    const step = this.#camera.scale() / 2 ** depth;
    const [west, north] = this.#camera.toScreen(0, 0);
    if (step > 8) {
      for (let left = west % step; left < width; left += step) context.rect(left - 0.5, 0, 1, height);
      for (let top = north % step; top < height; top += step) context.rect(0, top - 0.5, width, 1);
      context.fillStyle = this.#colours.grid;
      context.fill();
    }
    context.beginPath();
    for (const box of probed.map((place) => this.#box(place))) if (box) context.rect(...box, box[2]);
    Object.assign(context, { fillStyle: this.#colours.probed, strokeStyle: this.#colours.probed });
    context.stroke();
    context.globalAlpha = PROBED_ALPHA;
    context.fill();
  }

  pictures({ spots, isMarked }, alpha) {
    for (const spot of spots) {
      const box = this.#spotBox(spot);
      if (!box) continue;
      this.#context.globalAlpha = alpha * (isMarked && !spot.picture.role ? UNMARKED_ALPHA : 1);
      this.#context.drawImage(spot.picture.sprite, ...box, box[2]);
    }
  }

  marks({ spots, crowdedOut }) {
    this.#context.globalAlpha = 1;
    for (const { place, role } of crowdedOut) this.#dot(place, 2.5, this.#colours[role]);
    for (const spot of spots) {
      const { role, rank } = spot.picture;
      const box = role && this.#spotBox(spot);
      if (!box) continue;
      this.#ring(box, this.#colours[role], 2);
      this.#badge(box, rank ?? (role === "like" ? "+" : "−"), this.#colours[role]);
    }
  }

  /** Draws a picture enlarged, above the rest. */
  lifted(spot) {
    const box = this.#box(spot.place, Math.max(1.1, (72 * 2 ** spot.place[0]) / this.#camera.scale()));
    if (!box) return;
    this.#ring(box, this.#colours.night, 10);
    this.#context.drawImage(spot.picture.sprite, ...box, box[2]);
    this.#ring(box, this.#colours[spot.picture.role] ?? "white", 3);
  }

  #dot(place, radius, colour) {
    const context = this.#context;
    context.beginPath();
    context.arc(...this.#camera.toScreen(...centre(place)), radius, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: colour, strokeStyle: this.#colours.night, lineWidth: 1 });
    context.fill();
    context.stroke();
  }

  #spotBox({ place, isGuest }) {
    return this.#box(place, isGuest ? GUEST_SIZE : OWN_SIZE);
  }

  #ring([left, top, side], colour, lineWidth) {
    const context = Object.assign(this.#context, { strokeStyle: colour, lineWidth });
    context.beginPath();
    context.roundRect(left, top, side, side, side * ROUNDING);
    context.stroke();
  }

  #badge([left, top], text, colour) {
    const context = Object.assign(this.#context, {
      font: "700 9px Inter, system-ui",
      textAlign: "center",
      fillStyle: colour,
    });
    const width = Math.max(13, context.measureText(text).width + 5);
    context.beginPath();
    context.roundRect(left - 3, top - 3, width, 13, 4);
    context.fill();
    context.fillStyle = this.#colours.night;
    context.fillText(text, left - 3 + width / 2, top + 7);
  }
}
