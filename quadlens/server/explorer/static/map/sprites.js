// Each picture is drawn once as a rounded card, so that a frame only copies bitmaps.

import { colourOf } from "../faces.js";

export const ROUNDING = 0.14;
const SIDE = 112;
const context = new OffscreenCanvas(SIDE, SIDE).getContext("2d", { willReadFrequently: true });

function decoded(thumbnail) {
  if (!thumbnail) return null;
  const image = Object.assign(new Image(), { src: thumbnail });
  return new Promise((resolve) => {
    image.onload = () => resolve(image);
    image.onerror = () => resolve(null);
  });
}

function sprite(image, { id, label }) {
  context.reset();
  context.roundRect(0, 0, SIDE, SIDE, SIDE * ROUNDING);
  context.clip();
  context.fillStyle = image ? "white" : colourOf(label);
  context.fill();
  if (image) {
    const scale = (0.92 * SIDE) / Math.max(image.width, image.height);
    const [width, height] = [image.width * scale, image.height * scale];
    context.drawImage(image, (SIDE - width) / 2, (SIDE - height) / 2, width, height);
  } else {
    const text = (label ?? id).slice(0, 11);
    const font = `500 ${text.length > 4 ? 26 : 36}px system-ui`;
    Object.assign(context, { fillStyle: "#1c2024", font, textAlign: "center", textBaseline: "middle" });
    context.fillText(text, SIDE / 2, SIDE / 2, SIDE - 10);
  }
  return context.canvas.transferToImageBitmap();
}

export function addSprites(pictures) {
  return Promise.all(pictures.map(async (one) => (one.sprite ??= sprite(await decoded(one.thumbnail), one))));
}
