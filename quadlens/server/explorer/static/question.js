// The ways to ask: the text boxes, and a picture that is chosen, dropped or pasted.

import { $ } from "./dom.js";
import * as state from "./state.js";

const BOXES = ["describe", "text", "filter"];

export function showQuestion() {
  for (const name of BOXES) $(`#${name}`).value = state.query().get(name) ?? "";
}

/** Offers only what the collection can answer. */
export function offer({ descriptions, words, pictures }) {
  $("#describe-field").hidden = !descriptions;
  $("#text-field").hidden = !words;
  $("#submit").hidden = !descriptions && !words;
  $("#choose").hidden = !pictures;
}

function submit(event) {
  event.preventDefault();
  state.set(Object.fromEntries(BOXES.map((name) => [name, $(`#${name}`).value])));
}

function takeFile(event, files) {
  if (!files.length) return;
  event.preventDefault();
  state.usePicture(files[0]);
}

export function listen() {
  $("#index").onchange = (event) => state.open(event.target.value);
  $("#question").onsubmit = $("#narrow").onsubmit = submit;
  $("#choose").onclick = () => $("#file").click();
  $("#file").onchange = (event) => {
    takeFile(event, event.target.files);
    event.target.value = ""; // So that choosing the same file again counts as a change
  };

  addEventListener("paste", (event) => takeFile(event, event.clipboardData.files));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("#drop").hidden = false;
  });
  $("#drop").ondragleave = () => ($("#drop").hidden = true);
  addEventListener("drop", (event) => {
    $("#drop").hidden = true;
    takeFile(event, event.dataTransfer.files);
  });

  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    $(".field:not([hidden]) input").select();
  });
}
