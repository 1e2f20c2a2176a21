// Whether the broker is there. It is asked apart from the page, whose reads may be slow or frozen.

import { trouble } from "./api.js";

/** Together they show a stopped or hung broker within five seconds. */
const INTERVAL_MS = 1000;
const PATIENCE_MS = 3000;

/** @param {(trouble: string) => void} tell Gets what is wrong, or nothing, whenever that changes. */
export async function watchBroker(tell) {
  for (let known = ""; ; await new Promise((resume) => setTimeout(resume, INTERVAL_MS))) {
    const found = document.hidden ? known : await trouble(PATIENCE_MS);
    if (found !== known) tell(found);
    known = found;
  }
}
