// The page's handle on the card frame. Nothing here ever holds what the buyer typed.

const FRAME_URL = new URL("frame/card.html", document.currentScript.src);
const FRAME_LOAD_TIMEOUT_MS = 60_000; // ample for its 20 kB on the slowest of connections
const FRAME_START_TIMEOUT_MS = 5_000; // after it has loaded, a working frame answers at once
const ANSWER_TIMEOUT_MS = 50_000; // outlasts the frame's own three tries
const FIRST_HEIGHTS_PX = { labelled: 209, row: 28 }; // with the default style, so that the page does not jump
const CARD_EVENTS = ["ready", "change", "loaderror", "focus", "blur", "escape"];

// Methods for the rest of this script, and not for pages.
const configure = Symbol("configure");
const validate = Symbol("validate");
const tokenise = Symbol("tokenise");

class Card {
  #layout;
  #settings;
  #events = new EventTarget();
  #frame = null;
  #mounted = null; // aborted on unmount
  #started = null; // resolves to whether the frame answered
  #requests = 0;

  constructor({ style, layout = "labelled" }) {
    this.#layout = layout;
    this.#settings = { style: { ...style }, disabled: false };
  }

  mount(target) {
    const element = requireElement("mount", target);
    if (this.#frame) throw new TypeError("Tillgate: this card is already mounted. Call unmount() first.");
    const frame = (this.#frame = document.createElement("iframe"));
    Object.assign(frame, { src: FRAME_URL.href, title: "Secure card details", referrerPolicy: "origin" });
    frame.allow = "payment"; // lets the browser's autofill treat the frame as part of the page's form
    // The margin cancels the frame's padding. With another colour scheme than its content's, a frame turns opaque.
    // It is unseen until it answers, since what has loaded may be a server's error.
    frame.style.cssText = `display: block; width: calc(100% + 8px); height: ${FIRST_HEIGHTS_PX[this.#layout]}px;
      margin: -4px; max-width: none; border: 0; color-scheme: light; opacity: 0`;
    this.#mounted = new AbortController();
    const { signal } = this.#mounted;
    addEventListener("message", (event) => this.#hear(event), { signal });
    this.#started = new Promise((resolve) => {
      let timer;
      const settle = (started) => {
        clearTimeout(timer);
        resolve(started);
      };
      const giveUp = () => {
        settle(false);
        frame.replaceWith(NO_FRAME.message);
        this.#emit("loaderror", { error: NO_FRAME });
      };
      const start = () => {
        clearTimeout(timer);
        timer = setTimeout(giveUp, FRAME_START_TIMEOUT_MS);
        this.#tell({ type: "start", layout: this.#layout, ...this.#settings });
      };
      if (element.isConnected) timer = setTimeout(giveUp, FRAME_LOAD_TIMEOUT_MS);
      frame.addEventListener("load", start, { signal });
      this.#events.addEventListener("ready", () => settle(true), { signal });
      signal.addEventListener("abort", () => settle(false));
    });
    element.replaceChildren(frame);
    return this;
  }

  unmount() {
    this.#mounted?.abort();
    this.#frame?.remove();
    this.#frame = null;
  }

  on(name, listener) {
    if (!CARD_EVENTS.includes(name)) throw new TypeError(`Tillgate: a card's events are ${CARD_EVENTS.join(", ")}.`);
    this.#events.addEventListener(name, ({ detail }) => listener(detail));
    return this;
  }

  focus() {
    this.#frame?.focus();
    this.#started?.then(() => this.#tell({ type: "focus" }));
  }

  blur() {
    this.#frame?.blur();
  }

  clear() {
    this.#tell({ type: "clear" });
  }

  [configure](settings) {
    if (JSON.stringify(settings) === JSON.stringify(this.#settings)) return;
    this.#settings = settings;
    this.#started?.then(() => this.#tell({ type: "configure", ...settings }));
  }

  // Gives {} or {error}.
  [validate]() {
    return this.#ask({ type: "validate" });
  }

  // Gives {paymentMethod} or {error}. That is only an id, unless `whole`.
  async [tokenise](key, clientSecret, methodFields, whole = false) {
    const fields = JSON.parse(JSON.stringify(methodFields ?? {})); // a framework's proxy cannot be posted
    const { paymentMethod, error } = await this.#ask({ type: "tokenise", key, clientSecret, fields, whole });
    return error ? { error: forBuyer(error) } : { paymentMethod };
  }

  async #ask(question) {
    if (!this.#frame) throw new TypeError("Tillgate: mount the card before confirming with it.");
    const { signal } = this.#mounted;
    if (!(await this.#started) || signal.aborted) return { error: NO_FRAME };
    const id = ++this.#requests;
    return new Promise((resolve) => {
      const giveUp = () => resolve({ error: NO_FRAME });
      setTimeout(giveUp, ANSWER_TIMEOUT_MS);
      signal.addEventListener("abort", giveUp);
      this.#events.addEventListener(`answer ${id}`, ({ detail }) => resolve(detail), { once: true });
      this.#tell({ ...question, id });
    });
  }

  #tell(message) {
    this.#frame?.contentWindow?.postMessage(message, FRAME_URL.origin);
  }

  #emit(name, detail) {
    this.#events.dispatchEvent(new CustomEvent(name, { detail }));
  }

  #hear({ source, origin, data }) {
    if (source !== this.#frame.contentWindow || origin !== FRAME_URL.origin) return;
    const { type, ...values } = data;
    if (type === "resize" && values.height) this.#frame.style.height = `${values.height}px`;
    if (["change", "focus", "blur", "escape"].includes(type)) this.#emit(type, values);
    if (type === "tokenised" || type === "validated") this.#emit(`answer ${values.id}`, values);
    if (type === "submit") this.#frame.closest("form")?.requestSubmit();
    if (type === "ready") {
      for (const name of values.refused) console.error(`Tillgate: style.${name} is unknown or has a refused value.`);
      this.#frame.style.opacity = "";
      this.#emit("ready", {});
    }
  }
}
