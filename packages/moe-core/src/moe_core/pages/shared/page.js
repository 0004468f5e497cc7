// What all pages share. Text reaches a page only as text nodes and attributes, never as markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** The JSON reply to a request. A refusal is thrown. */
export async function get(address, request = {}) {
  const response = await fetch(address, request).catch(() => {
    throw new Error("The server does not answer. Start it again in the terminal.");
  });
  const reply = await response.json().catch(() => ({ error: "The server failed. Its terminal says why." }));
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

/** POST a file as it is, or anything else as JSON. */
export function post(address, body) {
  const request = body instanceof Blob ? { body } : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return get(address, { method: "POST", ...request });
}

let queue = Promise.resolve();

/** Do `work` after any that is under way, saying `doing` meanwhile, and afterwards any error. */
export function working(doing, work) {
  const say = (text, kind = "") => Object.assign(byId("status"), { textContent: text, className: kind });
  queue = queue.then(async () => {
    say(doing);
    document.body.setAttribute("aria-busy", "true");
    await work().then(() => say(""), (error) => say(error.message, "error"));
    document.body.removeAttribute("aria-busy");
  });
}

/** Call `take` with a file that is dropped anywhere on the page, or chosen after a click on `button`. */
export function takeFiles(button, input, take) {
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    if (input.files.length) take(input.files[0]);
    input.value = "";
  });

  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", kind === "dragover");
      if (kind === "drop" && event.dataTransfer.files.length) take(event.dataTransfer.files[0]);
    });
  }
}
