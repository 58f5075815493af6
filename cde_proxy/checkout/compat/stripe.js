// `Stripe`: reads the arguments of each Stripe.js method, and hands the work to the code of tillgate.js.

const CARD_ONLY = failure("validation_error", "card_required", "UPI cannot be used here. Pay by card instead.");

function unwrap(call, given, kind, name) {
  const found = given?.[inside]?.();
  if (found instanceof kind) return found;
  if (given?.token) throw unsupported(`a token in ${call}()`);
  throw mistake(`${call}() needs ${name} that this script has created.`);
}

function readMethodFields(call, params) {
  const { billing_details, metadata, allow_redisplay, type = "card", ...others } = params ?? {};
  if (type !== "card") throw unsupported(`the type ${type} in ${call}()`);
  refuseOthers(call, others);
  return { billing_details, metadata, allow_redisplay };
}

// Reads what every confirm method takes besides the payment method, and gives options for `confirmIntent`.
async function readConfirmParams(call, api, params) {
  // No card has a mandate, or a choice of network.
  const { return_url, receipt_email, shipping, setup_future_usage, mandate_data, ...rest } = params;
  const { payment_method_options, ...others } = rest;
  refuseOthers(call, { ...others, "payment_method_options.card.cvc": payment_method_options?.card?.cvc });
  const returnUrl = return_url ? new URL(return_url, location.href).href : undefined;
  if (returnUrl && !/^https?:/.test(returnUrl)) throw unsupported("a return_url that is not http or https");
  if (setup_future_usage) {
    const { intent } = await api.retrieve();
    if (intent && (intent.setup_future_usage ?? intent.usage) !== setup_future_usage) {
      throw unsupported(`changing setup_future_usage in ${call}()`, "Set it on your server.");
    }
  }
  return { returnUrl, intentFields: { receipt_email, shipping } };
}

function returnTo(url, api, status) {
  const added = new URLSearchParams({
    [api.kind]: api.id,
    [`${api.kind}_client_secret`]: api.secret,
    redirect_status: status === "processing" ? "pending" : "succeeded",
  });
  const address = new URL(url);
  address.search += `${address.search && "&"}${added}`;
  return leaveFor(address.href);
}

class StripeClient {
  #key;

  constructor(key) {
    this.#key = key;
  }

  // confirmPayment and confirmSetup
  async confirm(call, prefix, { elements, clientSecret, confirmParams, redirect = "always", ...others } = {}) {
    refuseOthers(call, others);
    if (redirect !== "always" && redirect !== "if_required") throw unsupported(`redirect: ${redirect}`);
    const group = elements && unwrap(call, elements, Elements, "the elements");
    const api = this.#api(call, clientSecret ?? group?.options.clientSecret, [prefix]);
    const { payment_method, payment_method_data, ...params } = confirmParams ?? {};
    const methodFields = readMethodFields(call, payment_method_data);
    const offer = payment_method ? { paymentMethod: payment_method } : group?.payer(call).offer(call, methodFields);
    const { returnUrl, intentFields } = await readConfirmParams(call, api, params);
    if (redirect === "always" && !returnUrl) {
      throw mistake(`${call}() needs confirmParams.return_url, or redirect: "if_required".`);
    }
    const error = await group?.checkDescribes(api, params.setup_future_usage);
    if (error) return { error: stripeError(reported(error)) };
    // No way to pay requires a redirect, since the bank's page can open in a tab of its own.
    if (redirect === "if_required") return this.#run(api, { ...offer, intentFields });
    const result = await this.#run(api, { ...offer, intentFields, returnUrl });
    if (!result.error) await returnTo(returnUrl, api, result[api.resultName].status);
    return result;
  }

  // confirmCardPayment and confirmCardSetup
  async confirmCard(call, prefix, clientSecret, data, options) {
    const api = this.#api(call, clientSecret, [prefix]);
    const { payment_method: method, ...params } = data ?? {};
    let offer = { paymentMethod: method || undefined };
    if (method && typeof method !== "string") {
      const { card, ...fields } = method;
      offer = unwrap(call, card, CardElement, "a card Element").offer(call, readMethodFields(call, fields));
    }
    const { returnUrl, intentFields } = await readConfirmParams(call, api, params);
    if (options?.handleActions !== false) return this.#run(api, { ...offer, intentFields });
    return this.#run(api, { ...offer, intentFields, returnUrl, leavesActions: true }, "requires_action");
  }

  async handleAction(call, prefixes, clientSecret) {
    const result = await this.#run(this.#api(call, clientSecret, prefixes), { onlyFollows: true });
    // With manual confirmation a page expects this status, and has its server confirm. That reports the payment.
    const intent = result.paymentIntent;
    if (intent?.confirmation_method === "manual" && isPaid(intent)) intent.status = "requires_confirmation";
    return result;
  }

  async retrieve(call, prefix, clientSecret) {
    const api = this.#api(call, clientSecret, [prefix]);
    const { intent, error } = await api.retrieve();
    if (intent) return { [api.resultName]: stripeIntent(api, intent) };
    // This buyer has just tried to pay, and the page would take an error to mean that it failed.
    if (error === UNREAD && (mayBePaid.has(api.secret) || location.search.includes(api.secret))) {
      const result = await this.#run(api, { onlyFollows: true, leavesActions: true });
      const found = result.error?.[api.kind];
      return found ? { [api.resultName]: found } : result;
    }
    return { error: stripeError(reported(error)) };
  }

  async createPaymentMethod(given, ...older) {
    const call = "createPaymentMethod";
    // The older form is (type, element, params).
    const data = typeof given === "string" ? { type: given, card: older[0], ...older[1] } : given;
    const { elements, element, card, params, ...fields } = data ?? {};
    const methodFields = readMethodFields(call, { ...params, ...fields });
    const payer = elements
      ? unwrap(call, elements, Elements, "the elements").payer(call)
      : unwrap(call, element ?? card, BaseElement, "an Element");
    const offer = payer.offer(call, methodFields);
    if (offer.upi) return { error: { ...CARD_ONLY } };
    const { clientSecret } = payer.group.options;
    const { paymentMethod, error } = await offer.card[tokenise](this.#key, clientSecret, offer.methodFields, true);
    return error ? { error: stripeError(reported(error)) } : { paymentMethod };
  }

  #api(call, clientSecret, prefixes) {
    requireSecret(call, clientSecret, prefixes);
    return new IntentApi(this.#key, clientSecret);
  }

  async #run(api, options, endsAt) {
    return stripeResult(api, await confirmIntent(this.#key, api.secret, options), endsAt);
  }
}

// Its options are ignored. A key reaches only its own merchant's intents, whatever `stripeAccount` says.
window.Stripe = function Stripe(key) {
  requireKey("Stripe", key);
  const client = new StripeClient(key);
  return withMissingMethods({
    elements: (options) => new Elements(key, options).forPage,
    confirmPayment: (options) => client.confirm("confirmPayment", "pi", options),
    confirmSetup: (options) => client.confirm("confirmSetup", "seti", options),
    confirmCardPayment: (...given) => client.confirmCard("confirmCardPayment", "pi", ...given),
    confirmCardSetup: (...given) => client.confirmCard("confirmCardSetup", "seti", ...given),
    handleNextAction: (options) => client.handleAction("handleNextAction", ["pi", "seti"], options?.clientSecret),
    handleCardAction: (secret) => client.handleAction("handleCardAction", ["pi"], secret),
    retrievePaymentIntent: (secret) => client.retrieve("retrievePaymentIntent", "pi", secret),
    retrieveSetupIntent: (secret) => client.retrieve("retrieveSetupIntent", "seti", secret),
    createPaymentMethod: (...given) => client.createPaymentMethod(...given),
    // Libraries announce themselves with these, for Stripe's statistics.
    registerAppInfo() {},
    _registerWrapper() {},
  });
};
window.Stripe.version = 3;
