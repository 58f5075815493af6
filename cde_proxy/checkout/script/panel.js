// What the buyer sees while a payment waits: a dialog, or the same inside an element of the merchant's.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Gives the host's shadow root. Unlike <style>, a constructed sheet needs nothing of the page's security policy.
function attachStyled(host, css) {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  return Object.assign(host.attachShadow({ mode: "open" }), { adoptedStyleSheets: [sheet] });
}

const heading = (text) => make("h2", { id: "title" }, text);
const cutOff = () => make("strong", {}, "Already approved it? Do not pay again. We are reconnecting to find out.");

const VIEWS = {
  processing: () => [
    make("div", { className: "spinner" }),
    heading("Waiting for your bank"),
    make("strong", {}, "Do not pay again."),
    make("p", {}, "Your payment may already have gone through. We are finding out, and the shop will be told."),
  ],
  done: () => [heading("Already done"), make("p", {}, "There is nothing more to do.")],
  challenge: ({ url, note, isCutOff }) => [
    heading("Your bank needs to check that it’s you"),
    make("p", {}, "It opens in a new tab. Come back here when you have finished."),
    make("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, "Continue to your bank"),
    ...(isCutOff ? [cutOff()] : note ? [] : [make("p", { className: "aside" }, "To pay another way, close this.")]),
  ],
  upi: ({ link, qr_code, isCutOff }) => [
    heading("Scan with any UPI app"),
    // The api draws the code, so it cannot be shown while that is down.
    isCutOff ? cutOff() : make("img", { src: qr_code.image_url_svg, alt: "QR code for this payment" }),
    make("p", {}, "This page moves on once you have paid."),
    make("a", { href: link }, "Open your UPI app"),
  ],
};

class Panel {
  #container;
  #host = null;
  #content = make("div", { id: "content", ariaLive: "polite" });
  #shown = "";
  #closing = new AbortController();
  closed = this.#closing.signal; // aborted when the buyer closes it

  constructor(container) {
    this.#container = container;
  }

  // A note is about an earlier payment, and comes first.
  show(view, values = {}) {
    const wanted = JSON.stringify([view, values]);
    if (wanted === this.#shown) return;
    this.#shown = wanted;
    const note = values.note ? [make("p", { className: "note" }, values.note)] : [];
    this.#content.replaceChildren(...note, ...VIEWS[view](values));
    if (!this.#host) this.#open();
  }

  remove() {
    this.#host?.shadowRoot.firstChild.close(); // gives the focus back
    this.#host?.remove();
  }

  #open() {
    const close = make("button", { type: "button", onclick: () => dialog.close() }, "Close");
    // The dialog takes the focus itself, so that a second Enter or space presses nothing.
    const dialog = make("dialog", { tabIndex: -1, onclose: () => this.#closing.abort() }, this.#content, close);
    dialog.setAttribute("aria-labelledby", "title");
    dialog.setAttribute("aria-describedby", "content");
    dialog.style.setProperty("--font", getComputedStyle(this.#container ?? document.body).fontFamily);
    this.#host = make("tillgate-panel", {});
    attachStyled(this.#host, PANEL_CSS).append(dialog);
    (this.#container ?? document.body).append(this.#host);
    if (this.#container) {
      dialog.className = "inline";
      dialog.show();
    } else {
      dialog.showModal();
    }
    dialog.focus();
  }
}
