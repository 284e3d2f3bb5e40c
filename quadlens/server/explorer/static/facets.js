// Each facet's commonest values, which narrow the results and the map.

import { $, element, refill } from "./dom.js";
import * as state from "./state.js";

const SHOWN_IN_ALL = 18;
const SHOWN_AT_LEAST = 6;

function choice(field, { value, count }, most) {
  const key = state.choiceKey(field);
  const button = element(
    "button",
    {
      name: `${key}=${value}`,
      title: value,
      ariaPressed: state.query().has(key, value),
      onclick: () => state.toggle(key, value),
    },
    element("span", {}, value),
    element("small", {}, count.toLocaleString("en")),
  );
  button.style.setProperty("--share", `${(100 * count) / most}%`);
  return button;
}

function group(field, buckets, shown) {
  const choices = buckets.map((bucket) => choice(field, bucket, buckets[0].count));
  const rest = choices.splice(shown);
  const more = element("button", { className: "quiet" }, `${rest.length} more`);
  more.onclick = () => {
    more.replaceWith(...rest);
    rest[0].focus();
  };
  const heading = element("h2", {}, field.replace(/^quadlens\./, ""));
  return element("div", { className: "facet", role: "group", ariaLabel: field }, heading, ...choices, rest[0] && more);
}

export function showFacets(facets = {}, scope = null) {
  const filled = Object.entries(facets).filter(([, buckets]) => buckets.length);
  const shown = Math.max(SHOWN_AT_LEAST, Math.floor(SHOWN_IN_ALL / filled.length));
  refill(
    $("#facets"),
    filled.map(([field, buckets]) => group(field, buckets, shown)),
  );
  $("#scope").textContent = filled.length && scope.kind === "similar" ? `Counted among the ${scope.size} nearest.` : "";
}
