// What the two Elements share: the object that a page holds, its events, and the card frame behind it.

// A page's object has only closures, and this key to the rest. Vue and Alpine wrap it in a proxy, which would break
// private fields or a look-up by identity.
const inside = Symbol("inside");

class Listeners {
  #owner;
  #byEvent;

  constructor(owner, events) {
    this.#owner = owner;
    this.#byEvent = new Map(events.map((name) => [name, []]));
  }

  add(name, handler, once = false) {
    if (!this.#byEvent.has(name)) throw unsupported(`the ${name} event of ${this.#owner}`);
    this.#byEvent.get(name).push({ handler, once });
  }

  // With no handler, it removes them all.
  remove(name, handler) {
    this.#keep(name, (each) => handler && each.handler !== handler);
  }

  emit(name, event) {
    const called = this.#byEvent.get(name);
    this.#keep(name, (each) => !each.once);
    for (const { handler } of called) {
      try {
        handler(event);
      } catch (error) {
        reportError(error); // the page's own fault, which must not stop a payment
      }
    }
  }

  #keep(name, test) {
    if (this.#byEvent.has(name)) this.#byEvent.set(name, this.#byEvent.get(name).filter(test));
  }
}

const NOTHING_TYPED = { empty: true, complete: false, brand: "unknown", error: null };

// A subclass has `draw`, which brings the page up to date, and `changeEvent`.
class BaseElement {
  #listeners;
  #isDestroyed = false;
  container = null; // the page's element, while this is mounted
  mounted = null; // aborted on unmount
  typed = NOTHING_TYPED;
  hasFocus = false;
  method = "card";

  constructor(type, group, options, card, moreEvents) {
    Object.assign(this, { type, group, card, options: { ...options } });
    const events = ["change", "ready", "focus", "blur", "escape", "loaderror", ...moreEvents];
    this.#listeners = new Listeners(`the ${type} Element`, events);
    card.on("change", (typed) => {
      this.typed = typed;
      this.changed();
    });
    card.on("focus", () => this.focused(true));
    card.on("blur", () => this.focused(false));
    card.on("escape", () => this.emit("escape"));
    card.on("loaderror", ({ error }) => this.emit("loaderror", { error: stripeError(error) }));
    this.forPage = this.#forPage();
  }

  emit(name, values) {
    this.#listeners.emit(name, { elementType: this.type, ...values });
  }

  changed() {
    this.draw();
    this.emit("change", this.changeEvent());
  }

  focused(hasFocus) {
    this.hasFocus = hasFocus;
    this.draw();
    this.emit(hasFocus ? "focus" : "blur");
  }

  mount(target) {
    if (this.#isDestroyed) throw mistake("this Element has been destroyed. Create another.");
    if (this.container?.isConnected) throw mistake("this Element is already mounted. Call unmount() first.");
    this.unmount(); // a page may have thrown its container away
    this.container = requireElement("mount", target);
    this.mounted = new AbortController();
  }

  unmount() {
    this.mounted?.abort();
    this.card.unmount();
    Object.assign(this, { container: null, typed: NOTHING_TYPED, hasFocus: false });
  }

  update(options) {
    Object.assign(this.options, options);
    this.draw();
  }

  focus() {
    this.card.focus();
  }

  // The options with which to confirm with what the buyer has chosen.
  offer(call, methodFields) {
    if (!this.container) throw mistake(`${call}() needs the ${this.type} Element to be mounted.`);
    return { ...(this.method === "upi" ? { upi: true } : { card: this.card }), methodFields };
  }

  #forPage() {
    const chained =
      (action) =>
      (...values) => {
        action(...values);
        return forPage;
      };
    const on = chained((name, handler) => this.#listeners.add(name, handler));
    const off = chained((name, handler) => this.#listeners.remove(name, handler));
    const forPage = {
      on,
      off,
      once: chained((name, handler) => this.#listeners.add(name, handler, true)),
      addEventListener: on,
      removeEventListener: off,
      mount: (target) => this.mount(target),
      unmount: () => this.unmount(),
      update: chained((options) => this.update(options)),
      focus: () => this.focus(),
      blur: () => this.card.blur(),
      clear: () => this.card.clear(),
      destroy: () => {
        this.unmount();
        this.#isDestroyed = true;
        this.group.forget(this);
      },
      [inside]: () => this,
    };
    if (this.type === "payment") forPage.collapse = () => forPage; // it has no collapsed state
    return forPage;
  }
}
