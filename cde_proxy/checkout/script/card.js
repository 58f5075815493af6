// The page's handle on the card frame. Nothing here ever holds what the buyer typed.

const FRAME_URL = new URL("frame/card.html", document.currentScript.src);
const FRAME_START_TIMEOUT_MS = 5_000; // after it has loaded, a working frame answers at once
const TOKENISE_TIMEOUT_MS = 50_000; // outlasts the frame's own three tries
const FIRST_HEIGHT_PX = 209; // that of the default style, so that the page does not jump
const CARD_EVENTS = ["ready", "change", "loaderror"];
const NO_FRAME = {
  type: "api_connection_error",
  code: "card_unavailable",
  message: "The card form is not available, and nothing was charged. Reload the page and try again.",
};

const tokenise = Symbol("tokenise");

class Card {
  #style;
  #events = new EventTarget();
  #frame = null;
  #mounted = null; // aborted on unmount
  #started = null; // resolves to whether the frame answered
  #requests = 0;

  constructor(options = {}) {
    requireKnown("card", options, ["style"]);
    this.#style = { ...options.style };
  }

  mount(target) {
    const element = requireElement("mount", target);
    if (this.#frame) throw new TypeError("Tillgate: this card is already mounted. Call unmount() first.");
    const frame = (this.#frame = document.createElement("iframe"));
    Object.assign(frame, { src: FRAME_URL.href, title: "Secure card details", referrerPolicy: "origin" });
    frame.allow = "payment"; // lets the browser's autofill treat the frame as part of the page's form
    // The margin cancels the frame's padding. With another colour scheme than its content's, a frame turns opaque.
    frame.style.cssText = `display: block; width: calc(100% + 8px); height: ${FIRST_HEIGHT_PX}px; margin: -4px;
      max-width: none; border: 0; color-scheme: light`;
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
        this.#tell({ type: "start", style: this.#style });
      };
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

  clear() {
    this.#tell({ type: "clear" });
  }

  // Gives {paymentMethod} or {error}.
  async [tokenise](key, clientSecret, billingDetails) {
    if (!this.#frame) throw new TypeError("Tillgate: mount the card before confirming with it.");
    const { signal } = this.#mounted;
    if (!(await this.#started) || signal.aborted) return { error: NO_FRAME };
    const id = ++this.#requests;
    return new Promise((resolve) => {
      const giveUp = () => resolve({ error: NO_FRAME });
      setTimeout(giveUp, TOKENISE_TIMEOUT_MS);
      signal.addEventListener("abort", giveUp);
      this.#events.addEventListener(`tokenised ${id}`, ({ detail }) => resolve(detail), { once: true });
      this.#tell({ type: "tokenise", id, key, clientSecret, billingDetails });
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
    if (type === "change") this.#emit("change", values);
    if (type === "tokenised") this.#emit(`tokenised ${values.id}`, values);
    if (type === "submit") this.#frame.closest("form")?.requestSubmit();
    if (type === "ready") {
      for (const name of values.refused) console.error(`Tillgate: style.${name} is unknown or has a refused value.`);
      this.#emit("ready", {});
    }
  }
}
