// One confirm from end to end: tokenise, send under one idempotency key, then follow the intent to its outcome.

const REQUEST_TIMEOUT_MS = 30_000; // the api answers within 25 s, even with a failover
const QUIET_TRIES = 3; // after these, the buyer is told what is going on
const FIRST_RETRY_MS = 300;
const FIRST_POLL_MS = 1_000;
const MAX_PAUSE_MS = 4_000; // between tries or polls: the longest that good news waits
const PAUSE_GROWTH = 1.3;
const MAX_UNKNOWN_MS = 120_000; // spans the gateway's first inquiry, at 60 s
const MAX_ACTION_MS = 3_600_000; // the default time that a buyer has for 3-D Secure or UPI

const UPI_ACTION = "upi_handle_redirect_or_display_qr_code";
const failure = (type, code, message) => ({ type, code, message });
const UNKNOWN = failure("pending", "outcome_unknown", "Your payment may have gone through. Do not pay again.");
const WAITING = failure("pending", "action_unfinished", "This payment is still waiting for you to approve it.");
const CANCELED = failure("card_error", "intent_canceled", "This payment was canceled, and nothing was charged.");
const UNSTARTED = failure("invalid_request_error", "not_started", "No payment has been made yet.");
const BUSY = failure("api_error", "rate_limit", "We are busy, and nothing was charged. Try again in a moment.");
const UPI_FAILED = "The UPI payment did not go through, and nothing was charged.";

// Intents that this page has sent to be paid and has not seen fail. Of these it must never say "nothing was charged".
const mayBePaid = new Set();

const grown = (pauseMs) => Math.min(pauseMs * PAUSE_GROWTH, MAX_PAUSE_MS);
const isOpen = (intent) => intent.status === "processing" || intent.status === "requires_action";

class Confirmation {
  #key;
  #secret;
  #options;
  #kind;
  #panel;
  #byUpi;

  constructor(key, secret, options) {
    this.#key = key;
    this.#secret = secret;
    this.#options = options;
    this.#byUpi = Boolean(options.upi);
    this.#kind = secret.startsWith("seti_") ? "setup_intent" : "payment_intent";
    this.#panel = new Panel(options.container);
  }

  async run() {
    try {
      const { fields, error } = await this.#choose();
      const neverAsked = ["card_not_sent", "card_unavailable", "rate_limit"].includes(error?.code);
      if (error) return { error: neverAsked && mayBePaid.has(this.#secret) ? { ...UNKNOWN } : error };
      const sent = await this.#send({ ...fields, return_url: this.#options.returnUrl });
      return sent.error ? this.#result(sent.intent, sent.error) : await this.#follow(sent.intent);
    } finally {
      this.#panel.remove();
    }
  }

  async #choose() {
    const { card, upi, billingDetails } = this.#options;
    if (upi) return { fields: { payment_method_data: { type: "upi", billing_details: billingDetails } } };
    if (!card) return { fields: {} };
    const { paymentMethod, error } = await card[tokenise](this.#key, this.#secret, billingDetails);
    // The intent is past taking a card, so the buyer needs to hear where it stands.
    if (error?.code === `${this.#kind}_unexpected_state`) return { fields: {} };
    return { fields: { payment_method: paymentMethod }, error };
  }

  async #send(fields) {
    const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("x");
    const giveUpAt = Date.now() + MAX_UNKNOWN_MS;
    // A call that offers no way to pay is asking about an earlier one.
    let mayHaveArrived = !(fields.payment_method || fields.payment_method_data) || mayBePaid.has(this.#secret);
    for (let tries = 1, pauseMs = FIRST_RETRY_MS; ; tries++, pauseMs = grown(pauseMs)) {
      const answer = await this.#post(fields, { "Idempotency-Key": idempotencyKey });
      if (answer.intent || answer.error) return answer;
      mayHaveArrived ||= !answer.busy;
      if (tries >= QUIET_TRIES) {
        if (!mayHaveArrived) return { error: BUSY };
        this.#panel.show("processing");
      }
      if (Date.now() > giveUpAt || !(await this.#pause(pauseMs))) return { error: UNKNOWN };
    }
  }

  async #follow(intent) {
    if (this.#options.returnUrl && intent.next_action?.redirect_to_url?.return_url) {
      await leaveFor(intent.next_action.redirect_to_url.url);
    }
    let [status, since, pauseMs] = [null, 0, 0];
    while (isOpen(intent)) {
      if (intent.status !== status) [status, since, pauseMs] = [intent.status, Date.now(), FIRST_POLL_MS];
      this.#showWait(intent.next_action);
      const patient = Date.now() - since < (status === "processing" ? MAX_UNKNOWN_MS : MAX_ACTION_MS);
      const goOn = patient && (await this.#pause(pauseMs));
      if (!goOn) this.#panel.remove();
      intent = (await this.#post({})).intent ?? intent; // even after Close, since the buyer may just have paid
      if (!goOn) break;
      pauseMs = grown(pauseMs);
    }
    return this.#result(intent, this.#errorOf(intent));
  }

  #showWait(action) {
    this.#byUpi ||= action?.type === UPI_ACTION;
    if (action?.[UPI_ACTION]) this.#panel.show("upi", action[UPI_ACTION]);
    else if (action?.redirect_to_url) this.#panel.show("challenge", { url: webUrl(action.redirect_to_url.url) });
    else this.#panel.show("processing");
  }

  #errorOf(intent) {
    if (intent.status === "succeeded" || intent.status === "requires_capture") return null;
    const byStatus = { processing: UNKNOWN, requires_action: WAITING, canceled: CANCELED };
    return byStatus[intent.status] ?? intent.last_payment_error ?? intent.last_setup_error ?? UNSTARTED;
  }

  #result(intent, error) {
    if (error?.code === UNKNOWN.code) error = UNKNOWN;
    if (!error || error.type === "pending") mayBePaid.add(this.#secret);
    else if (intent) mayBePaid.delete(this.#secret);
    if (this.#byUpi && error?.code === "card_declined") error = { ...error, message: UPI_FAILED };
    const name = this.#kind === "setup_intent" ? "setupIntent" : "paymentIntent";
    return { ...(intent && { [name]: intent }), ...(error && { error: { ...error } }) };
  }

  // Gives {intent}, {error} with any intent, {busy} if nothing was done, or {} if nobody knows.
  async #post(fields, headers) {
    let response, body;
    try {
      response = await fetch(`${API}/v1/${this.#kind}s/${this.#secret.split("_secret_")[0]}/confirm`, {
        method: "POST",
        headers: { Authorization: `Bearer ${this.#key}`, "Content-Type": "application/json", ...headers },
        body: JSON.stringify({ client_secret: this.#secret, ...fields }),
        credentials: "omit",
        signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
      });
      body = await response.json();
    } catch {
      return {};
    }
    if (response.ok) return { intent: body };
    if (response.status === 429) return { busy: true };
    if (response.status >= 500 || response.status === 409 || !body.error) return {};
    const { [this.#kind]: intent, ...error } = body.error;
    return { intent, error };
  }

  // Gives false if the buyer has closed the panel. A return from the bank's tab or app cuts it short.
  #pause(ms) {
    const { closed } = this.#panel;
    const over = new AbortController();
    return new Promise((resolve) => {
      const end = () => {
        over.abort();
        resolve(!closed.aborted);
      };
      setTimeout(end, closed.aborted ? 0 : ms);
      closed.addEventListener("abort", end, { signal: over.signal });
      document.addEventListener("visibilitychange", () => document.hidden || end(), { signal: over.signal });
    });
  }
}

// The address is a provider's, and must not be one that runs in the merchant's page.
function webUrl(url) {
  if (!/^https?:\/\//i.test(url)) throw new Error("Tillgate: the bank's address is not a web address.");
  return url;
}

// Resolves only if the buyer presses Back and the browser revives this page.
function leaveFor(url) {
  location.assign(webUrl(url));
  return new Promise((resolve) => addEventListener("pageshow", ({ persisted }) => persisted && resolve()));
}
