// Which part of the map is in view. The map is the unit square, and at zoom 0 it just fits.

const MARGIN = 14;
const MAX_SCALE = 2 ** 10 * 120; // The deepest cells at about a thumbnail's size
const EASING_MS = 70;

export const clamp = (value, lowest, highest) => Math.min(Math.max(value, lowest), highest);

export const WHOLE = { zoom: 0, x: 0.5, y: 0.5 };

export class Camera {
  width = 0;
  height = 0;
  now = WHOLE;
  goal = WHOLE;

  get #fitted() {
    return Math.max(Math.min(this.width, this.height) - 2 * MARGIN, 1);
  }

  /** Pixels across the whole map. */
  scale(view = this.now) {
    return this.#fitted * 2 ** view.zoom;
  }

  toScreen(x, y) {
    return [(x - this.now.x) * this.scale() + this.width / 2, (y - this.now.y) * this.scale() + this.height / 2];
  }

  toMap(left, top, view = this.now) {
    const scale = this.scale(view);
    return [view.x + (left - this.width / 2) / scale, view.y + (top - this.height / 2) / scale];
  }

  #limited(zoom) {
    return clamp(zoom, 0, Math.log2(MAX_SCALE / this.#fitted));
  }

  moveTo({ zoom, x, y }) {
    this.goal = { zoom: this.#limited(zoom), x: clamp(x, 0, 1), y: clamp(y, 0, 1) };
  }

  arrive() {
    this.now = this.goal;
  }

  pan(right, down) {
    const [x, y] = this.toMap(this.width / 2 + right, this.height / 2 + down, this.goal);
    this.moveTo({ ...this.goal, x, y });
  }

  /** Zooms so that the point under a pixel stays there. */
  zoomBy(levels, left = this.width / 2, top = this.height / 2) {
    const zoom = this.#limited(this.goal.zoom + levels);
    const [x, y] = this.toMap(left, top, this.goal);
    const shrink = 2 ** (this.goal.zoom - zoom);
    this.moveTo({ zoom, x: x + (this.goal.x - x) * shrink, y: y + (this.goal.y - y) * shrink });
  }

  frame(points) {
    const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
    const [west, east, north, south] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
    const span = 1.3 * Math.max(east - west, south - north) + 1 / 64;
    this.moveTo({ zoom: -Math.log2(span), x: (west + east) / 2, y: (north + south) / 2 });
  }

  /** Eases toward the goal, and returns whether it is still on the way. */
  advance(milliseconds) {
    const { now, goal } = this;
    const away =
      Math.hypot(goal.x - now.x, goal.y - now.y) * this.scale() + Math.abs(goal.zoom - now.zoom) * this.width;
    if (away < 1) {
      this.arrive();
      return false;
    }
    // Easing the view's width, and not its zoom, keeps the point under the pointer still.
    const ease = (from, to) => to + (from - to) * Math.exp(-milliseconds / EASING_MS);
    const zoom = -Math.log2(ease(2 ** -now.zoom, 2 ** -goal.zoom));
    this.now = { zoom, x: ease(now.x, goal.x), y: ease(now.y, goal.y) };
    return true;
  }
}
