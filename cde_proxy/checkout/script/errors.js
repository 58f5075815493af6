// Every error that a call can give. Pages show `message` as it is, so each is written for the buyer.

const failure = (type, code, message) => ({ type, code, message });
const START_AGAIN = "To pay, go back and start the checkout again.";

const UNKNOWN = failure("pending", "outcome_unknown", "Your payment may have gone through. Do not pay again.");
const WAITING = failure(
  "pending",
  "action_unfinished",
  "This payment is still waiting for you to approve it. If you already have, do not pay again.",
);
const CANCELED = failure(
  "card_error",
  "intent_canceled",
  `This payment has expired or was canceled, and nothing was charged. ${START_AGAIN}`,
);
const UNSTARTED = failure("invalid_request_error", "not_started", "No payment has been made yet.");
const BUSY = failure("api_error", "rate_limit", "We are busy, and nothing was charged. Try again in a moment.");
const UNREAD = failure(
  "api_connection_error",
  "status_unavailable",
  "We cannot check this payment just now. If you have already paid, do not pay again.",
);
const NO_FRAME = failure(
  "api_connection_error",
  "card_unavailable",
  "The card form is not available, and nothing was charged. Reload the page and try again.",
);

const NO_MORE_TRIES = {
  type: "card_error",
  message: `There have been too many tries, and nothing was charged. ${START_AGAIN}`,
};
// What replaces parts of a server's error, by its code.
const REWORDED = new Map([
  ["card_decline_rate_limit_exceeded", NO_MORE_TRIES],
  ["card_entry_limit_exceeded", NO_MORE_TRIES],
  ["charge_exceeds_transaction_limit", NO_MORE_TRIES],
  ["card_entry_rate_limit", { type: "api_error", message: "We cannot take a card just now. Try in a few minutes." }],
  [
    "payment_method_unexpected_state",
    { type: "card_error", message: "That way to pay cannot be used here, and nothing was charged. Choose another." },
  ],
  [
    "order_already_has_payment",
    { type: "pending", message: "This order has been paid, or is being paid. Do not pay again." },
  ],
  ["blocked_after_restore", UNKNOWN],
  ["idempotency_answer_lost", UNKNOWN],
  ["checkout_session_not_open", { type: "card_error" }],
  ["permission_denied", {}], // a missing scope. No payment can work until the developer has read this
]);
const BUYERS_PARAM = /^(payment_method_data\[)?(billing_details|shipping|receipt_email)/;
const BAD_DETAILS = "Check your name, email and address. One of them is missing, too long or holds a card number.";
const SHOPS_FAULT = "This page cannot take your payment just now. Reload it, and tell the shop if that does not help.";

// A server writes for developers, and quotes ids. What it said is kept as `detail`.
function forBuyer(error) {
  if (["card_error", "validation_error", "api_connection_error"].includes(error.type)) return error;
  const reworded = REWORDED.get(error.code) ?? { message: BUYERS_PARAM.test(error.param) ? BAD_DETAILS : SHOPS_FAULT };
  return { ...error, ...reworded, detail: error.message };
}

// A copy for the page. Few pages show `detail`, so the developer gets it in the console.
function reported(error) {
  if (error.detail) console.error(`Tillgate: ${error.detail}`);
  return { ...error };
}
