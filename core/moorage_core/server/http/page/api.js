// Questions to the core. Addresses are relative, so the page also works behind a proxy's prefix.

import { address } from "./address.js";

const TIMEOUT_MS = 30000;

/** With the status 0, there was no answer. */
export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** It is about the question, such as a name that is not known, and not about the core. */
  get isOfQuestion() {
    return this.status === 400 || this.status === 404;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

export async function ask(path, parameters = {}) {
  const given = Object.entries({ partition: address().partition, ...parameters });
  let response, body;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(given.filter(([, value]) => value))}`, {
      headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    // A proxy that has lost the core answers with something other than JSON.
    body = JSON.parse(await response.text(), withExactAmounts);
  } catch {
    throw new Refused(0, "the core does not answer");
  }
  if (!response.ok) throw new Refused(response.status, body.message);
  return body;
}

/** The API rounds shares of devices up, and gives the exact amounts beside them. */
function withExactAmounts(_name, value) {
  if (value?.exact_used) Object.assign(value.used, value.exact_used);
  if (value?.exact_allocated) Object.assign(value.allocated, value.exact_allocated);
  return value;
}

/** A function like `ask` whose answer is null if it has been called again meanwhile, so that a
 * slow answer or refusal never replaces a newer one. */
export function latestOnly() {
  let calls = 0;
  return async (path, parameters) => {
    const call = ++calls;
    try {
      const body = await ask(path, parameters);
      return call === calls ? body : null;
    } catch (error) {
      if (call === calls) throw error;
      return null;
    }
  };
}
