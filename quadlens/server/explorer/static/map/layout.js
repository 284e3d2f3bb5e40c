// Which picture goes in which cell.

const NEIGHBOURS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
  [1, 1],
  [-1, 1],
  [-1, -1],
  [1, -1],
];

/** The middle of a quadtree node, given as depth, column and row. */
export const centre = ([depth, column, row]) => [(column + 0.5) / 2 ** depth, (row + 0.5) / 2 ** depth];

const keyOf = (column, row) => `${column}/${row}`;

/** A node, or its ancestor if it lies deeper than `depth`. */
export function atMost(depth, [itsDepth, column, row]) {
  const levels = Math.max(itsDepth - depth, 0);
  return [itsDepth - levels, column >> levels, row >> levels];
}

/**
 * Gives each cell its best marked picture, or else its first. Its other pictures fill the empty cells
 * around it, because landmarks leave most of the grid empty. The rule is local, so panning moves little.
 */
export function layOut(depth, cells, marked, probed) {
  const queues = new Map();
  function queueAt(place) {
    const [, column, row] = atMost(depth, place);
    const key = keyOf(column, row);
    if (!queues.has(key)) queues.set(key, { column, row, count: 0, pictures: [] });
    return queues.get(key);
  }

  const markedIds = new Set(marked.map(({ id }) => id));
  for (const picture of marked) queueAt(picture.place).pictures.push(picture);
  for (const { place, count, pictures } of cells) {
    const queue = Object.assign(queueAt(place), { count });
    queue.pictures.push(...pictures.filter(({ id }) => !markedIds.has(id)));
  }

  const spots = new Map();
  for (const [right, down] of [[0, 0], ...NEIGHBOURS]) {
    for (const queue of queues.values()) {
      const [column, row] = [queue.column + right, queue.row + down];
      const onMap = Math.min(column, row) >= 0 && Math.max(column, row) < 2 ** depth;
      if (!onMap || !queue.pictures.length || spots.has(keyOf(column, row))) continue;
      const spot = { place: [depth, column, row], picture: queue.pictures.shift(), count: queue.count };
      spots.set(keyOf(column, row), { ...spot, isGuest: Boolean(right || down) });
    }
  }
  const crowdedOut = [...queues.values()].flatMap(({ pictures }) => pictures.filter(({ role }) => role));
  const shaded = new Map(probed.map((place) => atMost(depth, place)).map((place) => [`${place}`, place]));
  return { depth, spots: [...spots.values()], crowdedOut, probed: [...shaded.values()], isMarked: marked.length > 0 };
}
