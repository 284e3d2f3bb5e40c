// The grid of results, and one result's details.

import { $, element, refill } from "./dom.js";
import { face } from "./faces.js";
import * as state from "./state.js";

const ACTIONS = [
  { key: "+", sign: "+", name: "More wanted", act: (hit) => state.toggle("like", hit.id) },
  { key: "-", sign: "−", name: "Less wanted", act: (hit) => state.toggle("unlike", hit.id) },
  { key: "i", sign: "i", name: "Details", act: showDetails },
];

function showDetails(hit) {
  $("#details-title").textContent = hit.id;
  $("#details-face").replaceChildren(face(hit));
  const rows = Object.entries(hit.details).map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  $("#details dl").replaceChildren(...rows.flat());
  $("#details").showModal();
}

function moveFocus(card, key) {
  const cards = [...card.parentElement.children];
  const columns = cards.filter((other) => other.offsetTop === cards[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  cards[cards.indexOf(card) + step]?.querySelector("button").focus();
}

function card(hit, onPoint) {
  const open = element(
    "button",
    { className: "open", name: hit.id, ariaLabel: `More like ${hit.title}`, onclick: () => state.moreLike(hit.id) },
    face(hit),
    element("span", { className: "title", title: hit.title }, hit.title),
    hit.rank && element("mark", {}, `${hit.rank}`),
    hit.rank && element("small", {}, hit.score.toPrecision(3)),
  );
  // Their keys work on the card, which keeps Tab at one stop a result.
  const actions = ACTIONS.map(({ key, sign, name, act }) =>
    element("button", { tabIndex: -1, ariaLabel: name, title: `${name} (${key})`, onclick: () => act(hit) }, sign),
  );
  const made = element("li", { className: "card" }, open, element("div", { className: "actions" }, ...actions));
  made.onpointerenter = open.onfocus = () => onPoint(hit);
  made.onpointerleave = open.onblur = () => onPoint(null);
  made.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = ACTIONS.find(({ key }) => key === event.key);
    if (action) action.act(hit);
    else if (event.key.startsWith("Arrow")) moveFocus(made, event.key);
    else return;
    event.preventDefault();
  };
  return made;
}

export function showHits(hits, onPoint) {
  refill(
    $("#hits"),
    hits.map((hit) => card(hit, onPoint)),
  );
}
