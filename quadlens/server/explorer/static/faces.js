// What stands for a document: its thumbnail, or else its label on a colour.

import { element } from "./dom.js";

const GOLDEN_ANGLE = 137.5;
const hues = new Map();

export function colourOf(label) {
  if (label == null) return "oklch(0.86 0.04 280)";
  if (!hues.has(label)) hues.set(label, (250 + hues.size * GOLDEN_ANGLE) % 360);
  return `oklch(0.84 0.1 ${hues.get(label)})`;
}

export function face({ id, thumbnail, label }) {
  if (thumbnail) return element("img", { className: "face", src: thumbnail, alt: "", draggable: false });
  const swatch = element("span", { className: "face" }, element("span", {}, label ?? id));
  swatch.style.background = colourOf(label);
  return swatch;
}
