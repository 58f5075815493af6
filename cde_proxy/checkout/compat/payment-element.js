// The Payment Element: the labelled card fields, and a choice of UPI where the intent takes it.

const METHOD_NAMES = { card: "Card", upi: "UPI" };
const PAYMENT_EVENTS = [
  "loaderstart",
  // About things that this Element does not have, so they never come.
  ...["carddetailschange", "savedpaymentmethodupdate", "savedpaymentmethodremove", "availablepaymentmethodschange"],
];
const UPI_HINT = "Next you will get a QR code to scan, and a link that opens your UPI app.";

class PaymentElement extends BaseElement {
  #host = make("tillgate-payment", {}, make("div", {})); // the frame stays outside the shadow, and so in the form
  #choices = make("div", { role: "radiogroup", ariaLabel: "Payment method" });
  #fields = make("slot", {});
  #note = make("p", {});
  #methods = [];
  #isChosen = false; // by the buyer
  #frameIsReady = () => {};

  constructor(group, options) {
    super("payment", group, options, new Card({}), PAYMENT_EVENTS);
    this.card.on("ready", () => this.#frameIsReady());
    attachStyled(this.#host, PAYMENT_CSS).append(this.#choices, this.#fields, this.#note);
  }

  mount(target) {
    super.mount(target);
    this.container.replaceChildren(this.#host);
    this.draw();
    this.card.mount(this.#host.firstChild);
    this.#load(this.mounted.signal);
  }

  unmount() {
    super.unmount();
    this.#host.remove();
  }

  focus() {
    if (this.method === "card") super.focus();
    else this.#choices.querySelector(":checked")?.focus();
  }

  // After the group's options or its intent have changed.
  refresh() {
    const before = this.method;
    this.draw();
    if (this.container && this.method !== before) this.emit("change", this.changeEvent());
  }

  draw() {
    const style = fromAppearance(this.group.options.appearance ?? {});
    const disabled = Boolean(this.options.readOnly);
    this.card[configure]({ style, disabled });
    this.#host.removeAttribute("style");
    for (const [name, value] of Object.entries(style)) this.#host.style.setProperty(`--${name}`, value);
    this.#listMethods();
    for (const input of this.#choices.querySelectorAll("input")) {
      Object.assign(input, { checked: input.value === this.method, disabled });
    }
    this.#choices.hidden = this.#methods.join() === "card";
    this.#fields.hidden = this.method !== "card";
    this.#note.textContent = this.method === "upi" ? UPI_HINT : this.#terms();
    this.#note.className = this.method;
  }

  changeEvent() {
    const { empty, complete } = this.method === "upi" ? { empty: false, complete: true } : this.typed;
    return { empty, complete, collapsed: false, value: { type: this.method } };
  }

  async #load(signal) {
    const frame = new Promise((resolve) => (this.#frameIsReady = resolve));
    await sleep(0); // so that a page can listen after it has mounted
    if (signal.aborted) return;
    this.emit("loaderstart");
    let { error } = await this.group.readIntent();
    if (signal.aborted) return;
    if (error && error !== UNREAD) {
      this.container.append(make("p", { role: "alert" }, error.message));
      this.unmount();
      return this.emit("loaderror", { error: stripeError(reported(error)) });
    }
    frame.then(() => {
      this.emit("ready");
      this.changed();
    });
    // While the api is down a card can still be typed, and UPI is added when it is back.
    while (error === UNREAD && !signal.aborted) {
      await sleep(MAX_PAUSE_MS);
      ({ error } = await this.group.readIntent());
    }
  }

  #listMethods() {
    const offered = this.group.methods();
    const first = (this.options.paymentMethodOrder ?? []).filter((each) => offered.includes(each));
    const methods = [...new Set([...first, ...offered])];
    this.#isChosen ||= this.hasFocus || !this.typed.empty;
    if (!this.#isChosen || !methods.includes(this.method)) this.method = methods[0];
    if (methods.join() === this.#methods.join()) return;
    this.#methods = methods;
    this.#choices.replaceChildren(...methods.map((method) => this.#choice(method)));
  }

  #choice(method) {
    const onchange = () => {
      [this.method, this.#isChosen] = [method, true];
      this.changed();
    };
    const events = { onchange, onfocus: () => this.focused(true), onblur: () => this.focused(false) };
    const input = make("input", { type: "radio", name: "method", value: method, ...events });
    return make("label", {}, input, METHOD_NAMES[method]);
  }

  #terms() {
    const { terms, business } = this.options;
    if (terms?.card === "never" || !(terms?.card === "always" || this.group.savesCard())) return "";
    return `This card will be saved, so that ${business?.name ?? "the shop"} can charge it for later payments.`;
  }
}
