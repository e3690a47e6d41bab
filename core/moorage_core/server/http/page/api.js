// Questions to the core. Addresses are relative, so the page also works behind a proxy's prefix.

const TIMEOUT_MS = 30000;

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

export async function ask(path, parameters) {
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, {
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const body = await response.json();
  if (!response.ok) throw new Refused(response.status, body.message);
  return body;
}

/** A function like `ask` whose answer is null if it has been called again meanwhile, so that a
 * slow answer never replaces a newer one. */
export function latestOnly() {
  let calls = 0;
  return async (path, parameters) => {
    const call = ++calls;
    const body = await ask(path, parameters);
    return call === calls ? body : null;
  };
}
