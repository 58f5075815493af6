// The public face of the script. A developer's mistake throws; all that can happen to a buyer is a result.

const CONFIRM_OPTIONS = ["card", "upi", "returnUrl", "billingDetails", "container"];

const confirming = new Map(); // by client secret, so that a double click joins the call that is under way

function requireKnown(call, options, known) {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`Tillgate: ${call}() has no option ${unknown}. It takes ${known.join(", ")}.`);
}

function requireElement(call, target) {
  const element = typeof target === "string" ? document.querySelector(target) : target;
  if (element instanceof Element) return element;
  throw new TypeError(`Tillgate: ${call} needs an element, or a selector that matches one.`);
}

function readOptions(options) {
  requireKnown("confirm", options, CONFIRM_OPTIONS);
  const { card, upi, returnUrl, container } = options;
  if (card && !(card instanceof Card)) throw new TypeError("Tillgate: card must be what card() returned.");
  if (card && upi) throw new TypeError("Tillgate: confirm() takes card or upi, not both.");
  return {
    ...options,
    returnUrl: returnUrl ? new URL(returnUrl, location.href).href : undefined,
    container: container ? requireElement("container", container) : undefined,
  };
}

window.Tillgate = function Tillgate(publishableKey) {
  if (typeof publishableKey !== "string" || !/^pk_\w+$/.test(publishableKey)) {
    throw new TypeError("Tillgate() takes the publishable key (pk_…). Keep the secret key on your server.");
  }
  return {
    card: (options) => new Card(options),

    async confirm(clientSecret, options = {}) {
      if (typeof clientSecret !== "string" || !/^(pi|seti)_\w+_secret_\w+$/.test(clientSecret)) {
        throw new TypeError("Tillgate: confirm() takes the client_secret of a payment intent or a setup intent.");
      }
      const checked = readOptions(options);
      const previous = confirming.get(clientSecret);
      if (previous && !previous.givesWayTo(checked)) return previous.result;
      const latest = new Confirmation(publishableKey, clientSecret, checked, previous);
      confirming.set(clientSecret, latest);
      return latest.result.finally(() => confirming.get(clientSecret) === latest && confirming.delete(clientSecret));
    },
  };
};
