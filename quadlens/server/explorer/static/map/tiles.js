// Fetching the tiles in view, and keeping the latest.

import { ask } from "../api.js";
import { clamp } from "./camera.js";
import { addSprites } from "./sprites.js";

const LEVELS = 3; // A tile holds the cells this far below it.
const DEEPEST = 10;
// The least size of a cell, in pixels: small to fit in the whole map, larger once zoomed in to look at pictures
const [WHOLE_MAP_CELL, ZOOMED_CELL] = [32, 52];
const SPARE_TILES = 24;

/** The depth of the cells to draw where the camera is heading, and the tiles that hold them. */
export function inView(camera) {
  const cell = WHOLE_MAP_CELL + (ZOOMED_CELL - WHOLE_MAP_CELL) * Math.min(camera.goal.zoom, 1);
  const depth = clamp(Math.floor(Math.log2(camera.scale(camera.goal) / cell)), LEVELS, DEEPEST);
  const zoom = depth - LEVELS;
  const tileAt = (left, top) =>
    camera.toMap(left, top, camera.goal).map((value) => clamp(Math.floor(value * 2 ** zoom), 0, 2 ** zoom - 1));
  const [[west, north], [east, south]] = [tileAt(0, 0), tileAt(camera.width, camera.height)];
  const names = [];
  for (let row = north; row <= south; row++) {
    for (let column = west; column <= east; column++) names.push(`${zoom}/${column}/${row}`);
  }
  return { depth, names };
}

export class Tiles {
  #kept = new Map(); // Least recently used first
  #onEdition;

  /** `onEdition` is told which edition of the map each new tile belongs to. */
  constructor(onEdition) {
    this.#onEdition = onEdition;
  }

  /** Forgets the tiles of every other edition. */
  keepOnly(edition) {
    for (const [key, tile] of this.#kept) if (tile.edition && tile.edition !== edition) this.#kept.delete(key);
  }

  /** Returns the cells of some tiles. Requests for any other tile are dropped. */
  async cells(names, query) {
    const keys = names.map((name) => `${name}?${query}`);
    const tiles = names.map((name, place) => this.#use(keys[place], name, query));
    for (const [key, tile] of this.#kept) {
      if (keys.includes(key) || (tile.loaded && this.#kept.size <= keys.length + SPARE_TILES)) continue;
      tile.request.abort();
      this.#kept.delete(key);
    }
    return (await Promise.all(tiles.map((tile) => tile.cells))).flat();
  }

  #use(key, name, query) {
    const known = this.#kept.get(key);
    const tile = known && !known.failed ? known : load(name, query, this.#onEdition);
    this.#kept.delete(key);
    this.#kept.set(key, tile);
    return tile;
  }
}

function load(name, query, onEdition) {
  const tile = { request: new AbortController() };
  tile.cells = ask(`tiles/${name}`, query, { signal: tile.request.signal }).then(async ({ cells, edition }) => {
    onEdition((tile.edition = edition));
    await addSprites(cells.flatMap((cell) => cell.pictures));
    return cells;
  });
  tile.cells.then(
    () => (tile.loaded = true),
    () => (tile.failed = true),
  );
  return tile;
}
