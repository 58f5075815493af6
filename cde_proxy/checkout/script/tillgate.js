// The public face of the script. A developer's mistake throws; all that can happen to a buyer is a result.

const CONFIRM_OPTIONS = ["card", "upi", "returnUrl", "billingDetails", "shipping", "container"];

function readOptions(call, options, known) {
  requireKnown(call, options, known);
  const { card, upi, returnUrl, billingDetails, shipping, container } = options;
  if (card && !(card instanceof Card)) throw new TypeError("Tillgate: card must be what card() returned.");
  if (card && upi) throw new TypeError("Tillgate: confirm() takes card or upi, not both.");
  return {
    card,
    upi,
    methodFields: { billing_details: billingDetails },
    intentFields: { shipping },
    returnUrl: returnUrl ? new URL(returnUrl, location.href).href : undefined,
    container: container ? requireElement("container", container) : undefined,
  };
}

window.Tillgate = function Tillgate(key) {
  requireKey("Tillgate", key);
  return {
    card(options = {}) {
      requireKnown("card", options, ["style"]);
      return new Card(options);
    },

    async confirm(clientSecret, options = {}) {
      requireSecret("confirm", clientSecret);
      return confirmIntent(key, clientSecret, readOptions("confirm", options, CONFIRM_OPTIONS));
    },

    async resume(clientSecret, options = {}) {
      requireSecret("resume", clientSecret);
      return confirmIntent(key, clientSecret, { ...readOptions("resume", options, ["container"]), onlyFollows: true });
    },
  };
};
