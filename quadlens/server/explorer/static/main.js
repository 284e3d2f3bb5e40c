// Keeps the page in step with its URL.

import * as api from "./api.js";
import { showChips } from "./chips.js";
import { $, counted, element, say } from "./dom.js";
import { showFacets } from "./facets.js";
import { showHits } from "./hits.js";
import { PictureMap } from "./map/map.js";
import * as question from "./question.js";
import * as state from "./state.js";

const PATIENCE_MS = 1000;

const map = new PictureMap(refresh);
let collection; // The overview of the collection on show
let shown; // Its results so far
let running = new AbortController();

async function listCollections() {
  const { names } = await api.ask("collections");
  $("#index").replaceChildren(...names.map((name) => element("option", {}, name)));
  $("#index").value = state.query().get("index");
  return names;
}

async function openCollection(signal) {
  if (!state.query().has("index")) {
    const [first] = await listCollections();
    if (!first)
      throw new Error("There are no collections yet. Make one with `quadlens index FOLDER` or `quadlens demo`.");
    signal.throwIfAborted();
    state.assume(first);
  }
  const index = state.query().get("index");
  if (collection?.index === index) return;
  collection = null;
  $("#index").value = index;
  document.title = `${index} · quadlens`;

  const query = new URLSearchParams({ index });
  const opened = (collection = { index, ...(await api.ask("overview", query, { signal })) });
  question.offer(opened);
  // Loading the model can take a while, and the rest of the page does not need it.
  api
    .ask("model", query)
    .catch(() => ({ pictures: true, descriptions: true })) // Using either will then show what is wrong.
    .then((abilities) => collection === opened && question.offer({ ...opened, ...abilities }));
}

function labelled(query) {
  if (collection.facets.length) query.set("label", collection.facets[0]);
  return query;
}

async function fetchPage(offset, signal) {
  const query = labelled(state.query());
  query.set("offset", offset);
  if (!offset) for (const field of collection.facets) query.append("facet", field);
  const page = await api.search(query, state.picture(), signal);
  page.hits.forEach((hit, place) => {
    hit.rank = page.ranked ? offset + place + 1 : null;
    hit.title = hit.details[collection.title] ?? hit.id;
  });
  return page;
}

function summary({ ranked, hits, total }) {
  if (!hits.length) return "Nothing matches";
  if (ranked) return `Best ${hits.length} of ${total.toLocaleString("en")}`;
  return `${counted(total, hits[0].thumbnail ? "picture" : "item")}. Click one for more like it.`;
}

function show(results) {
  shown = results;
  $("#status").textContent = summary(results);
  $("#more").hidden = !results.more;
  showHits(results.hits, (hit) => map.point(hit));
  const unwanted = state.query().getAll("unlike");
  map.mark({
    examples: results.examples.map((one) => ({ ...one, role: unwanted.includes(one.id) ? "unlike" : "like" })),
    hits: results.ranked ? results.hits.map((hit) => ({ ...hit, role: "hit" })) : [],
    probed: results.probed,
  });
}

function showFailure(error) {
  show({ hits: [], examples: [], probed: [] });
  showFacets();
  $("#status").textContent = "";
  say($("#error"), error.message);
  if (!collection) {
    question.offer({});
    map.follow(null);
  }
}

/** Runs one job at a time: a newer one cancels the last. */
async function run(job, onFailure) {
  running.abort();
  const { signal } = (running = new AbortController());
  $("#hits").ariaBusy = true;
  say($("#error"), null);
  const slow = setTimeout(() => signal.aborted || ($("#status").textContent = "Searching…"), PATIENCE_MS);
  await job(signal).catch((error) => signal.aborted || onFailure(error));
  clearTimeout(slow);
  if (!signal.aborted) $("#hits").ariaBusy = false;
}

function refresh() {
  question.showQuestion();
  showChips(shown && [...shown.examples, ...shown.hits]);
  $("#more").hidden = true;
  run(async (signal) => {
    await openCollection(signal);
    map.follow(labelled(state.filters()));
    const page = await fetchPage(0, signal);
    map.expect(page.edition);
    show(page);
    showChips(page.examples);
    showFacets(page.facets, page.scope);
    $("#results").scrollTop = 0;
  }, showFailure);
}

function showMore() {
  run(
    async (signal) => {
      const before = shown.hits;
      const page = await fetchPage(before.length, signal);
      if (page.edition !== shown.edition) return refresh();
      show({ ...page, hits: [...before, ...page.hits] });
      $("#hits").children[before.length]?.querySelector("button").focus();
    },
    (error) => say($("#error"), error.message),
  );
}

question.listen();
$("#more").onclick = showMore;
state.onChange(refresh);
// An account may read one collection without the right to list them.
if (state.query().has("index")) listCollections().catch(() => ($("#index").hidden = true));
refresh();
