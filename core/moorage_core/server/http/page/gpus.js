// GPUs: by model for the whole cluster, and one by one on a node.

import { byId, show } from "./dom.js";

export function showModels() {
  show(byId("models"));
}
