// The search lives in the URL's query. A picture is too large for that, so it lives in the history entry.

const CHOICE = "f.";
const changes = new EventTarget();

export const query = () => new URLSearchParams(location.search);
export const picture = () => history.state?.picture;
export const choiceKey = (field) => CHOICE + field;
export const chosenField = (key) => (key.startsWith(CHOICE) ? key.slice(CHOICE.length) : null);

/** The part of the query that the map follows. */
export function filters() {
  return new URLSearchParams([...query()].filter(([key]) => ["index", "filter"].includes(key) || chosenField(key)));
}

export function onChange(listener) {
  changes.addEventListener("change", listener);
  addEventListener("popstate", listener);
}

function go(next, file, hash = location.hash) {
  history.pushState({ picture: file }, "", `?${next}${hash}`);
  changes.dispatchEvent(new Event("change"));
}

function withoutExamples() {
  const next = query();
  for (const key of ["like", "unlike", "describe", "text"]) next.delete(key);
  return next;
}

export function open(index) {
  go(new URLSearchParams({ index }), null, "");
}

/** Names the collection in a URL that had none, without a new history entry. */
export function assume(index) {
  history.replaceState(history.state, "", `?${new URLSearchParams([["index", index], ...query()])}${location.hash}`);
}

export function set(values) {
  const next = query();
  for (const [key, value] of Object.entries(values)) {
    if (value.trim()) next.set(key, value.trim());
    else next.delete(key);
  }
  go(next, picture());
}

export function toggle(key, value) {
  const next = query();
  if (next.has(key, value)) next.delete(key, value);
  else next.append(key, value);
  go(next, picture());
}

export function moreLike(id) {
  const next = withoutExamples();
  next.set("like", id);
  go(next, null);
}

export function usePicture(file) {
  go(withoutExamples(), file);
}

export function dropPicture() {
  go(query(), null);
}

export function clear() {
  go(new URLSearchParams({ index: query().get("index") }), null);
}

/** The map's camera, which lives in the URL's fragment as `#zoom/x/y`. */
export function savedCamera() {
  const numbers = location.hash.slice(1).split("/").map(parseFloat);
  if (numbers.length !== 3 || !numbers.every(Number.isFinite)) return null;
  const [zoom, x, y] = numbers;
  return { zoom, x, y };
}

export function saveCamera({ zoom, x, y }) {
  history.replaceState(history.state, "", `#${zoom.toFixed(2)}/${x.toFixed(5)}/${y.toFixed(5)}`);
}
