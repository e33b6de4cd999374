// Calls to the server. The API key is kept for this tab alone.

const KEY = "objectstream-key";

export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const streamPath = (id) => `streams/${encodeURIComponent(id)}`;

export async function call(method, path, body, options = {}) {
  const key = sessionStorage.getItem(KEY);
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  if (body && !(body instanceof Blob)) body = JSON.stringify(body);
  const reply = await fetch(`v1/${path}`, { method, headers, body, ...options });
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  const fallback = reply.status === 401 ? "The API key is wrong." : `HTTP ${reply.status}`;
  throw Object.assign(new Error(error?.message ?? fallback), { status: reply.status });
}

export const json = async (...request) => (await call(...request)).json();

/** The pieces of an answer, as they come. */
export async function* answer(body, signal) {
  const reply = await call("POST", "chat/completions", { ...body, stream: true }, { signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: {"))) {
      const { error, choices } = JSON.parse(event.slice("data: ".length));
      if (error) throw new Error(error.message);
      if (choices[0]?.delta.content) yield choices[0].delta.content;
    }
  }
}
