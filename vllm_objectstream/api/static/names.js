// The names that the server has been taught.

import { everywhere, listed } from "./api.js";
import { $, list, make, prompt, removeButton, say } from "./dom.js";
import { still } from "./feeds.js";

const MOST_LISTED = 200;

export function teach(element, box, name = "") {
  if ($("name-dialog").open) return; // drawing inside a box ends in a click on it
  const [frame, crop] = [still(element), $("crop")];
  const [left, top, right, bottom] = box.map((f, side) => f * (side % 2 ? frame.height : frame.width));
  Object.assign(crop, { width: right - left, height: bottom - top });
  crop.getContext("2d").drawImage(frame, -left, -top);
  $("name-dialog").querySelector("input").value = name;
  prompt($("name-dialog"), async (name) => {
    const description = $("description").value;
    const example = { url: frame.toDataURL("image/jpeg", 0.95), box, description };
    await everywhere("POST", "concepts", { name, kind: "object", examples: [example] });
    await showNames();
  });
}

export async function showNames() {
  const data = [...new Map((await listed("concepts")).map((each) => [each.name, each])).values()];
  const newest = data.sort((a, b) => b.created - a.created).slice(0, MOST_LISTED);
  const create = ({ name }) => {
    const remove = removeButton(`Forget ${name}`, async () => {
      if (!confirm(`Delete ${name} and its examples?`)) return;
      await everywhere("DELETE", `concepts/${encodeURIComponent(name)}`);
      await showNames();
    });
    return make("li", {}, make("span", {}, name), make("small"), remove);
  };
  const concepts = newest.map((concept) => ({ ...concept, key: concept.name }));
  list($("names"), concepts, create, (item, { kind, examples }) => {
    say(item.children[1], `${kind}, ${examples} example${examples > 1 ? "s" : ""}`);
  });
}
