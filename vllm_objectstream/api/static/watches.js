// The stream's standing questions.

import { call, json, streamPath } from "./api.js";
import { $, clock, list, make, removeButton, say } from "./dom.js";

export const addWatch = (stream, question) =>
  call("POST", `${streamPath(stream.id)}/watches`, { question });

export async function showWatches(stream, origin, signal) {
  const path = `${streamPath(stream.id)}/watches`;
  const { data } = await json("GET", path, null, { signal });
  const create = ({ id, question }) => {
    const remove = removeButton(`Stop watching: ${question}`, () => call("DELETE", `${path}/${id}`));
    return make("li", {}, make("b"), make("span", {}, question), make("small"), remove);
  };
  const watches = data.map((watch) => ({ ...watch, key: watch.id }));
  list($("watches"), watches, create, ({ children: [badge, , note] }, { answer, since, error }) => {
    badge.className = answer ? "answer yes" : "answer";
    say(badge, answer === null ? "…" : answer ? "Yes" : "No");
    say(note, error ?? (since === null ? "" : `since ${clock(since - origin)}`));
  });
}
