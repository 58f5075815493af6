// The card Element: one row with no border, inside a box that the page styles by these classes.

const CARD_CLASSES = {
  base: "StripeElement",
  empty: "StripeElement--empty",
  complete: "StripeElement--complete",
  invalid: "StripeElement--invalid",
  focus: "StripeElement--focus",
};

class CardElement extends BaseElement {
  #classes = []; // those that it has put on the container

  constructor(group, options) {
    super("card", group, options, new Card({ layout: "row" }), ["networkschange"]);
    this.card.on("ready", () => this.emit("ready"));
  }

  mount(target) {
    super.mount(target);
    const { container } = this;
    this.draw();
    this.card.mount(container);
    // The box and its label stand for an input, though the frame fills only part of the box.
    const labels = [...document.querySelectorAll("label")].filter((it) => container.id && it.htmlFor === container.id);
    for (const each of [container, ...labels]) {
      each.addEventListener("click", () => this.focus(), { signal: this.mounted.signal });
    }
  }

  unmount() {
    this.#setClasses([]);
    super.unmount();
  }

  update(options) {
    const { style } = this.options;
    const merged = (variant) => ({ ...style?.[variant], ...options?.style?.[variant] });
    super.update({ ...options, style: { base: merged("base"), invalid: merged("invalid") } });
  }

  draw() {
    const { style, disabled, classes } = this.options;
    this.card[configure]({ style: fromStyle(style ?? {}), disabled: Boolean(disabled) });
    const { empty, complete, error } = this.typed;
    const states = Object.keys(defined({ base: true, empty, complete, invalid: error, focus: this.hasFocus }));
    this.#setClasses(states.flatMap((state) => (classes?.[state] ?? CARD_CLASSES[state]).match(/\S+/g) ?? []));
  }

  changeEvent() {
    const { empty, complete, brand, error } = this.typed;
    const value = { postalCode: this.options.value?.postalCode ?? "" };
    return { empty, complete, brand, value, error: error ? stripeError(error) : undefined };
  }

  // It has no field for a postal code, but passes on one that the page has given it.
  offer(call, methodFields) {
    const [postal_code, billing] = [this.options.value?.postalCode, methodFields.billing_details];
    const withCode = postal_code && { billing_details: { ...billing, address: { postal_code, ...billing?.address } } };
    return super.offer(call, { ...methodFields, ...withCode });
  }

  #setClasses(names) {
    const list = this.container?.classList;
    if (!list) return;
    list.remove(...this.#classes);
    this.#classes = names.filter((name) => !list.contains(name)); // one that is the page's own must stay
    list.add(...this.#classes);
  }
}
