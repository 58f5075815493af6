// A group of Elements. It has an intent's client secret, or a description of the intent that the server will create.

const ELEMENT_TYPES = new Map([
  ["card", CardElement],
  ["payment", PaymentElement],
]);
const SPLIT_FIELDS = ["cardNumber", "cardExpiry", "cardCvc"];

// Stripe takes these options in two spellings.
const camelCased = (options) =>
  Object.fromEntries(
    Object.entries(options ?? {}).map(([name, value]) => [name.replace(/_(.)/g, (_, it) => it.toUpperCase()), value]),
  );

function checkGroup({ clientSecret, mode, amount, currency, onBehalfOf }) {
  refuseOthers("elements", { onBehalfOf });
  if (clientSecret != null) requireSecret("elements", clientSecret);
  if (!mode) return;
  if (mode !== "payment" && mode !== "setup") throw unsupported(`the mode ${mode}`, "It takes payment and setup.");
  if (mode === "payment" && !(Number.isInteger(amount) && amount > 0 && /^[a-z]{3}$/i.test(currency))) {
    throw mistake("the mode payment needs a currency, and an amount above 0 in its smallest unit.");
  }
}

class Elements {
  #key;
  #created = new Map();
  #intent = null;
  #listeners = new Listeners("elements", ["update-end"]);

  constructor(key, options) {
    this.#key = key;
    checkGroup((this.options = camelCased(options)));
    this.forPage = {
      create: (type, options) => this.#create(type, options).forPage,
      // React's bindings pass a component.
      getElement: (type) => this.#created.get(type?.__elementType ?? type)?.forPage ?? null,
      update: (options) => this.#update(options),
      submit: () => this.#submit(),
      fetchUpdates: async () => {
        const { error } = await this.readIntent();
        return error ? { error: stripeError(reported(error)) } : {};
      },
      on: (name, handler) => this.#listeners.add(name, handler),
      [inside]: () => this,
    };
  }

  // The Element that a call which is given the whole group takes the payment method from.
  payer(call) {
    const element = this.#created.get("payment") ?? this.#created.get("card");
    if (!element) throw mistake(`${call}() needs a payment Element or a card Element.`);
    return element;
  }

  forget(element) {
    if (this.#created.get(element.type) === element) this.#created.delete(element.type);
  }

  async readIntent() {
    const { clientSecret } = this.options;
    if (!clientSecret) return {};
    const { intent, error } = await new IntentApi(this.#key, clientSecret).retrieve();
    this.#intent = intent ?? this.#intent;
    this.#created.get("payment")?.refresh();
    return { error };
  }

  // Gives an error unless the server has made the intent that this group described, and so what the buyer agreed to.
  // The amount is not compared, because pages give an estimate, and no Element shows it.
  async checkDescribes(api, futureUsage) {
    const { clientSecret, mode, currency } = this.options;
    if (clientSecret || !mode || mayBePaid.has(api.secret)) return null;
    const { intent, error } = await api.retrieve();
    if (error) return error;
    if (outranksError(intent)) return null; // the buyer needs to hear where it stands
    const mismatch = (param, made) => {
      const message = `The intent's ${param} is ${made}, which is not what elements() was given.`;
      return forBuyer({ ...failure("invalid_request_error", "elements_mismatch", message), param });
    };
    const [madeMode, usage] = [api.isSetup ? "setup" : "payment", intent.setup_future_usage];
    if (mode !== madeMode) return mismatch("mode", madeMode);
    if (!api.isSetup && currency.toLowerCase() !== intent.currency) return mismatch("currency", intent.currency);
    return usage && !futureUsage && !this.savesCard() ? mismatch("setup_future_usage", usage) : null;
  }

  savesCard() {
    const { mode, clientSecret, setupFutureUsage, paymentMethodOptions } = this.options;
    if (mode === "setup" || clientSecret?.startsWith("seti_")) return true;
    const usage = paymentMethodOptions?.card?.setup_future_usage ?? setupFutureUsage;
    return Boolean(this.#intent?.setup_future_usage || (usage && usage !== "none"));
  }

  // With no intent yet, UPI is offered where the api would offer it. The confirm checks that again.
  methods() {
    const { mode, currency, captureMethod, paymentMethodCreation, excludedPaymentMethodTypes: excluded } = this.options;
    const allowed = this.options.paymentMethodTypes ?? this.options.allowedPaymentMethodTypes;
    const mayBeUpi = mode === "payment" && currency.toLowerCase() === "inr" && captureMethod !== "manual";
    const types = this.#intent?.payment_method_types ?? (mayBeUpi && !this.savesCard() ? ["card", "upi"] : ["card"]);
    const offered = types.filter((type) => type in METHOD_NAMES && !excluded?.includes(type));
    const wanted = offered.filter((type) => allowed?.includes(type) ?? true);
    return wanted.length && paymentMethodCreation !== "manual" ? wanted : ["card"]; // a page can create only a card
  }

  #create(type, options) {
    if (!ELEMENT_TYPES.has(type)) {
      throw unsupported(`the ${type} Element`, SPLIT_FIELDS.includes(type) ? "Use the card Element." : "");
    }
    if (this.#created.has(type)) throw mistake(`this group already has a ${type} Element. Use getElement().`);
    if (type === "payment" && !this.options.clientSecret && !this.options.mode) {
      throw mistake("the payment Element needs a clientSecret or a mode in elements().");
    }
    const element = new (ELEMENT_TYPES.get(type))(this, options);
    this.#created.set(type, element);
    return element;
  }

  #update(options) {
    const merged = { ...this.options, ...camelCased(options), clientSecret: this.options.clientSecret };
    checkGroup(merged);
    this.options = merged;
    this.#created.get("payment")?.refresh();
    return sleep(0).then(() => this.#listeners.emit("update-end"));
  }

  async #submit() {
    const element = this.payer("submit");
    const { error } = (await element.offer("submit", {}).card?.[validate]()) ?? {};
    return error ? { error: stripeError(error) } : { selectedPaymentMethod: element.method };
  }
}
