// The JSON API. A failure is an Error whose message can be shown as it is.

export async function ask(path, query = "", options = {}) {
  // The origin leaves out any user and password in the page's URL, which fetch refuses.
  const url = new URL(`_explorer/api/${path}?${query}`, location.origin + location.pathname);
  const response = await fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("quadlens does not answer. Is `quadlens serve` still running?");
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.reason ?? `The request failed with status ${response.status}.`);
}

export async function search(query, picture, signal) {
  const body = JSON.stringify(picture ? { image: await base64(picture) } : {});
  return ask("search", query, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose the picture again.`));
    reader.readAsDataURL(file);
  });
}
