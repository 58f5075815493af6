// Checks of what a page passes in. Each throws, since only the developer can mend it.

function requireKey(call, key) {
  if (typeof key === "string" && /^pk_\w+$/.test(key)) return;
  throw new TypeError(`${call}() takes the publishable key (pk_…). Keep the secret key on your server.`);
}

function requireSecret(call, secret, prefixes = ["pi", "seti"]) {
  if (typeof secret === "string" && prefixes.includes(secret.match(/^([a-z]+)_\w+_secret_\w+$/)?.[1])) return;
  const forms = prefixes.map((prefix) => `${prefix}_…_secret_…`).join(" or ");
  throw new TypeError(`Tillgate: ${call}() takes an intent's client_secret (${forms}).`);
}

function requireKnown(call, options, known) {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`Tillgate: ${call}() has no option ${unknown}. It takes ${known.join(", ")}.`);
}

function requireElement(call, target) {
  const element = typeof target === "string" ? document.querySelector(target) : target;
  if (element instanceof Element) return element;
  throw new TypeError(`Tillgate: ${call} needs an element, or a selector that matches one.`);
}
