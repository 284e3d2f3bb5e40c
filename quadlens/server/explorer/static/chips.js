// The current search as a row of parts, each of which can be taken out.

import { $, element, refill } from "./dom.js";
import { face } from "./faces.js";
import * as state from "./state.js";

const KINDS = { like: "More like", unlike: "Less like", describe: "Shows", text: "Words", filter: "Filter" };
let pictureUrl;

function chip(className, kind, value, remove, shown) {
  const button = element(
    "button",
    { className: `chip ${className}`, title: value, ariaLabel: `Remove ${kind}: ${value}`, onclick: remove },
    element("small", {}, kind),
    shown ?? element("span", {}, value),
  );
  return element("li", {}, button);
}

function pictureChip(file) {
  URL.revokeObjectURL(pictureUrl);
  pictureUrl = URL.createObjectURL(file);
  const preview = face({ thumbnail: pictureUrl });
  preview.onerror = () => preview.replaceWith(file.name); // quadlens reads formats that browsers do not.
  return chip("like", KINDS.like, file.name, state.dropPicture, preview);
}

export function showChips(examples = []) {
  const chips = state.picture() ? [pictureChip(state.picture())] : [];
  for (const [key, value] of state.query()) {
    const kind = Object.hasOwn(KINDS, key) ? KINDS[key] : state.chosenField(key);
    if (!kind) continue;
    const isExample = key === "like" || key === "unlike";
    const example = isExample && examples.find(({ id, thumbnail }) => id === value && thumbnail);
    chips.push(chip(isExample ? key : "", kind, value, () => state.toggle(key, value), example ? face(example) : null));
  }
  if (chips.length > 1) {
    chips.push(element("li", {}, element("button", { className: "quiet", onclick: state.clear }, "Clear")));
  }
  refill($("#chips"), chips);
}
