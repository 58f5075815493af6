// All that a checkout page needs to do. `moveOn` and `waitToMoveOn` are in watch.js.

const MAY_BE_PAID = ["outcome_unknown", "order_already_has_payment"];
const TOO_MANY_TRIES = ["card_decline_rate_limit_exceeded", "card_entry_limit_exceeded", "charge_exceeds_transaction_limit"];

const form = document.querySelector("form");
const button = form.querySelector("button");
const message = document.querySelector("#error");

let card, tillgate;

const byUpi = () => form.elements.method?.value === "upi";

// With no options, it only follows a payment that has begun.
async function confirmOrder(options) {
  button.disabled = true;
  message.textContent = "";
  const container = byUpi() ? "#upi" : undefined;
  const call = options ? "confirm" : "resume";
  const { paymentIntent, error } = await tillgate[call](form.dataset.secret, { ...options, container });
  if (MAY_BE_PAID.includes(error?.code)) {
    closeForm(error.message);
    // A bank can approve what it had declined. The order then still looks unpaid, and only this message is right.
    if (paymentIntent?.status === "requires_payment_method") return waitToMoveOn("checkout", "unavailable");
    return waitToMoveOn();
  }
  // The server asks Tillgate, and shows the order as it stands.
  if (!error || paymentIntent?.status === "canceled") return waitToMoveOn();
  if (TOO_MANY_TRIES.includes(error.code)) {
    closeForm(error.message);
    document.querySelector("#restart").hidden = false;
    return document.querySelector("#restart").focus();
  }
  if (error.type !== "validation_error") message.textContent = error.message; // the fields show their own
  button.disabled = false;
}

function closeForm(reason) {
  form.classList.add("closed");
  message.textContent = reason;
}

function start() {
  tillgate = Tillgate(form.dataset.key);
  document.querySelector("#unloaded").remove();
  form.hidden = false;
  card = tillgate.card({
    style: { accentColor: "#1f5c45", color: "#1c2622", fontFamily: getComputedStyle(form).fontFamily },
  });
  card.mount("#card").on("change", () => button.disabled || (message.textContent = ""));

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!button.disabled) confirmOrder(byUpi() ? { upi: true } : { card, returnUrl: location.pathname });
  });

  // The order may have been paid in another tab, or before Back brought this page out of the browser's cache.
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden && !button.disabled) moveOn("checkout", "unavailable");
  });

  // After a reload or Back, pick up a payment that is waiting for the buyer.
  if (form.dataset.status === "requires_action") confirmOrder();
}

if (window.Tillgate) start(); // otherwise the page goes on saying that the form has not loaded
