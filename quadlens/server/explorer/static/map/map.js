// The zoomable picture map. It draws the last complete layout while the tiles for the next one load.

import { $, counted, say } from "../dom.js";
import * as state from "../state.js";
import { Camera, WHOLE, clamp } from "./camera.js";
import { listen } from "./gestures.js";
import { atMost, centre, layOut } from "./layout.js";
import { Painter } from "./paint.js";
import { addSprites } from "./sprites.js";
import { Tiles, inView } from "./tiles.js";

const FADE_MS = 180;
const SAVE_MS = 300;
const FRAMED_HITS = 10; // Later ones stray, and would keep the whole map in view.
const EMPTY = layOut(3, [], [], []);
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

export class PictureMap {
  #canvas = $("#map canvas");
  #camera = new Camera();
  #painter = new Painter(this.#canvas, this.#camera);
  #tiles;
  #query = null; // The collection and its filters
  #edition = null;
  #marked = [];
  #probed = [];
  #layout = EMPTY;
  #fading = { layout: EMPTY, since: 0 };
  #loading = null; // The latest tiles asked for
  #pointer = null; // A position on the canvas, and how many cells away a picture may be
  #pointedHit = null;
  #frame = null;
  #saving = null;

  /** `onRefit` is called when a tile shows that the pictures have moved, and so the results with them. */
  constructor(onRefit) {
    this.#tiles = new Tiles((edition) => {
      const hasMoved = this.#edition && this.#edition !== edition;
      this.expect(edition);
      if (hasMoved) onRefit();
    });
    const camera = this.#camera;
    const moving =
      (move) =>
      (...values) => {
        move(...values);
        this.#moved();
      };
    const zoom = moving((...values) => camera.zoomBy(...values));
    const whole = moving(() => camera.moveTo(WHOLE));
    listen(this.#canvas, {
      zoom,
      whole,
      pan: moving((right, down) => camera.pan(right, down)),
      drag: moving((right, down) => {
        this.#pointer = null;
        camera.pan(right, down);
        camera.arrive();
      }),
      point: (position, reach) => {
        this.#pointer = position && { position, reach };
        this.#redraw();
      },
      pick: (position, reach) => {
        const spot = this.#spotAt({ position, reach });
        if (spot) state.moreLike(spot.picture.id);
      },
    });
    $("#zoom-in").onclick = () => zoom(1);
    $("#zoom-out").onclick = () => zoom(-1);
    $("#zoom-all").onclick = whole;
    $("#zoom-hits").onclick = moving(() =>
      camera.frame(this.#marked.filter(({ rank }) => rank <= FRAMED_HITS).map(({ place }) => centre(place))),
    );
    this.#resize();
    new ResizeObserver(() => this.#resize()).observe(this.#canvas);
    addEventListener("popstate", () => this.#restoreCamera());
  }

  /** Shows a collection under some filters, or nothing. */
  follow(query) {
    const isOther = query?.get("index") !== this.#query?.get("index");
    this.#query = query;
    if (isOther) {
      [this.#layout, this.#marked, this.#probed, this.#edition, this.#loading] = [EMPTY, [], [], null, null];
      this.#restoreCamera();
      this.#camera.arrive();
    }
    this.#load();
  }

  /** Forgets the tiles after a refit, which moves every picture. */
  expect(edition) {
    this.#tiles.keepOnly(edition);
    this.#edition = edition;
  }

  mark({ examples, hits, probed }) {
    this.#marked = [...examples, ...hits].filter(({ place }) => place);
    this.#probed = probed;
    this.#pointedHit = this.#loading = null;
    $("#legend").hidden = $("#zoom-hits").hidden = !hits.length;
    for (const role of ["like", "unlike"]) $(`#legend .${role}`).hidden = !examples.some((one) => one.role === role);
    say($("#probed"), probed.length ? `${counted(probed.length, "cell")} probed` : null);
    this.#load();
  }

  /** Shows where a result lies. */
  async point(hit) {
    this.#pointedHit = hit?.place ? hit : null;
    if (hit) await addSprites([hit]);
    this.#redraw();
  }

  #restoreCamera() {
    this.#camera.moveTo(state.savedCamera() ?? WHOLE);
    this.#load();
  }

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    Object.assign(this.#camera, { width, height });
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.#load();
  }

  #moved() {
    this.#load();
    clearTimeout(this.#saving);
    this.#saving = setTimeout(() => state.saveCamera(this.#camera.goal), SAVE_MS);
  }

  async #load() {
    this.#redraw();
    if (!this.#query) {
      this.#canvas.ariaBusy = false;
      return;
    }
    const { depth, names } = inView(this.#camera);
    const key = `${names} ${this.#query}`;
    if (key === this.#loading?.key) return;
    const loading = (this.#loading = { key });
    this.#canvas.ariaBusy = true;
    let layout = EMPTY;
    let problem = null;
    try {
      const [cells] = await Promise.all([this.#tiles.cells(names, this.#query), addSprites(this.#marked)]);
      layout = layOut(depth, cells, this.#marked, this.#probed);
    } catch (error) {
      problem = error.message;
    }
    if (loading !== this.#loading) return;
    say($("#map-error"), problem && "The map could not be loaded.");
    this.#fading = { layout: this.#layout, since: layout.depth === this.#layout.depth ? 0 : performance.now() };
    this.#layout = layout;
    this.#canvas.ariaBusy = false;
    this.#redraw();
  }

  #spotAt({ position, reach = 0.5 }) {
    const [x, y] = this.#camera.toMap(...position);
    let [nearest, least] = [null, reach / 2 ** this.#layout.depth];
    for (const spot of this.#layout.spots) {
      const [itsX, itsY] = centre(spot.place);
      const distance = Math.max(Math.abs(itsX - x), Math.abs(itsY - y));
      if (distance <= least) [nearest, least] = [spot, distance];
    }
    return nearest;
  }

  #spotOf(hit) {
    const { depth, spots } = this.#layout;
    return spots.find(({ picture }) => picture.id === hit.id) ?? { place: atMost(depth, hit.place), picture: hit };
  }

  #redraw() {
    const asked = performance.now();
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (this.#draw(stillness.matches ? Infinity : performance.now() - asked)) this.#redraw();
    });
  }

  /** Draws a frame, and returns whether another must follow. */
  #draw(elapsed) {
    const painter = this.#painter;
    const isMoving = this.#camera.advance(elapsed);
    const faded = stillness.matches ? 1 : Math.min((performance.now() - this.#fading.since) / FADE_MS, 1);
    painter.background(this.#layout);
    if (faded < 1) painter.pictures(this.#fading.layout, 1 - faded);
    painter.pictures(this.#layout, faded);
    painter.marks(this.#layout);

    const pointed = this.#pointer && this.#spotAt(this.#pointer);
    const lifted = pointed ?? (this.#pointedHit?.sprite && this.#spotOf(this.#pointedHit));
    if (lifted) painter.lifted(lifted);
    this.#describe(pointed);
    return isMoving || faded < 1;
  }

  #describe(spot) {
    const tooltip = $("#tooltip");
    this.#canvas.classList.toggle("pointing", Boolean(spot));
    const text = spot && spot.picture.id + (spot.count > 1 ? `\none of ${spot.count.toLocaleString("en")} here` : "");
    if (tooltip.textContent !== (text ?? "")) say(tooltip, text);
    if (!spot) return;
    const [left, top] = this.#camera.toScreen(...centre(spot.place));
    const { width, height } = this.#camera;
    tooltip.style.left = `${clamp(left - tooltip.offsetWidth / 2, 4, width - tooltip.offsetWidth - 4)}px`;
    tooltip.style.top = `${top + 100 < height ? top + 48 : top - 48 - tooltip.offsetHeight}px`;
  }
}
