// Which picture goes in which cell.

const NEIGHBOURS = [[1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]];

/** The middle of a quadtree node, given as depth, column and row. */
export const centre = ([depth, column, row]) => [(column + 0.5) / 2 ** depth, (row + 0.5) / 2 ** depth];

/**
 * Gives each cell its best marked picture, or else its first. Its other pictures fill the empty cells
 * around it, because landmarks leave most of the grid empty. The rule is local, so panning moves little.
 */
export function layOut(depth, cells, marked) {
  const keyOf = (column, row) => `${column}/${row}`;
  const queues = new Map();
  function queueAt([itsDepth, ...position]) {
    const [column, row] = position.map((value) => value >> (itsDepth - depth));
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
  return { depth, spots: [...spots.values()], crowdedOut, isMarked: marked.length > 0 };
}
