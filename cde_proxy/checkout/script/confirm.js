// One confirm from end to end: tokenise, send under one idempotency key, then follow the intent to its outcome.

const REQUEST_TIMEOUT_MS = 30_000; // the api answers within 25 s, even with a failover
const QUIET_TRIES = 3; // after these, the buyer is told what is going on
const FIRST_RETRY_MS = 300;
const FIRST_POLL_MS = 1_000;
const MAX_PAUSE_MS = 4_000; // between tries or polls: the longest that good news waits
const PAUSE_GROWTH = 1.3;
const MAX_UNKNOWN_MS = 120_000; // spans the gateway's first inquiry, at 60 s
const MAX_ACTION_MS = 3_600_000; // the default time that a buyer has for 3-D Secure or UPI
const NOTICE_MS = 6_000; // to read two short sentences

const UPI_ACTION = "upi_handle_redirect_or_display_qr_code";
const REPLACED = "payment_attempt_replaced";
const failure = (type, code, message) => ({ type, code, message });
const UNKNOWN = failure("pending", "outcome_unknown", "Your payment may have gone through. Do not pay again.");
const WAITING = failure("pending", "action_unfinished", "This payment is still waiting for you to approve it.");
const CANCELED = failure("card_error", "intent_canceled", "This payment was canceled, and nothing was charged.");
const UNSTARTED = failure("invalid_request_error", "not_started", "No payment has been made yet.");
const BUSY = failure("api_error", "rate_limit", "We are busy, and nothing was charged. Try again in a moment.");
const UPI_FAILED = "The UPI payment did not go through, and nothing was charged.";

// Intents that this page has sent to be paid and has not seen fail. Of these it must never say "nothing was charged".
const mayBePaid = new Set();
const reportedPaid = new Set();

const grown = (pauseMs) => Math.min(pauseMs * PAUSE_GROWTH, MAX_PAUSE_MS);
const isOpen = (intent) => intent.status === "processing" || intent.status === "requires_action";
const isPaid = (intent) => intent.status === "succeeded" || intent.status === "requires_capture";
const lastError = (intent) => intent.last_payment_error ?? intent.last_setup_error;

class Confirmation {
  #key;
  #secret;
  #options;
  #kind;
  #panel;
  #byUpi;
  #earlier = null; // how an earlier payment was made, if it kept what this call offers from being used
  #waitsForBuyer = false;
  #isOfferOver = false; // the buyer has been told to try again, so what this call offers must never be used
  #successor = null; // a later call that offers another way to pay, and answers for this one
  #wake = () => {};
  #ended;
  result;

  // It starts once `previous`, a call that gives way to it, has ended.
  constructor(key, secret, options, previous) {
    this.#key = key;
    this.#secret = secret;
    this.#options = options;
    this.#byUpi = Boolean(options.upi);
    this.#kind = secret.startsWith("seti_") ? "setup_intent" : "payment_intent";
    this.#panel = new Panel(options.container);
    const run = () => this.#run();
    this.#ended = previous ? previous.#giveWay(this).then(run, run) : run();
    this.result = this.#ended.then((result) => this.#successor?.result ?? result);
  }

  // Whether a call with these options is a change of mind, rather than a second click.
  givesWayTo({ card, upi }) {
    return upi ? !this.#byUpi : Boolean(card) && (this.#waitsForBuyer || !this.#options.card);
  }

  #giveWay(successor) {
    this.#successor = successor;
    this.#wake();
    return this.#ended;
  }

  async #run() {
    try {
      const { fields, error } = await this.#choose();
      const neverAsked = ["card_not_sent", "card_unavailable", "rate_limit"].includes(error?.code);
      if (error) return { error: neverAsked && mayBePaid.has(this.#secret) ? { ...UNKNOWN } : error };
      return this.#successor ? {} : await this.#pay({ ...fields, return_url: this.#options.returnUrl });
    } finally {
      this.#panel.remove();
    }
  }

  async #pay(fields) {
    const sent = await this.#send(fields);
    if (sent.error?.earlier_payment) this.#earlier = sent.error.earlier_payment;
    else if (sent.error) return this.#result(sent.intent, sent.error);
    const intent = await this.#follow(sent.intent);
    // The earlier payment was slow to be called off, and the buyer is still waiting to pay the new way.
    const isFreed = intent.status === "requires_payment_method" && lastError(intent)?.code === REPLACED;
    if (sent.error && isFreed && !this.#isOfferOver && !this.#panel.closed.aborted && !this.#successor) {
      this.#earlier = null;
      this.#panel.show("processing");
      return this.#pay(fields);
    }
    if (this.#earlier && isPaid(intent) && !reportedPaid.has(this.#secret)) {
      this.#panel.show("done", { note: this.#note("has gone through") });
      await this.#pause(NOTICE_MS);
    }
    return this.#result(intent, this.#errorOf(intent));
  }

  async #choose() {
    const { card, upi, billingDetails } = this.#options;
    if (upi) return { fields: { payment_method_data: { type: "upi", billing_details: billingDetails } } };
    if (!card) return { fields: {} };
    const { paymentMethod, error } = await card[tokenise](this.#key, this.#secret, billingDetails);
    // The intent is past taking a card, so the buyer needs to hear where it stands.
    if (error?.code !== `${this.#kind}_unexpected_state`) return { fields: { payment_method: paymentMethod }, error };
    this.#earlier = error.earlier_payment;
    return { fields: {} };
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
    // Nobody is taken to the bank of a card that they did not just choose.
    const mayLeave = this.#options.returnUrl && !this.#earlier && !this.#successor;
    const redirect = intent.next_action?.redirect_to_url;
    if (mayLeave && redirect?.return_url) await leaveFor(redirect.url);
    let [status, since, pauseMs] = [null, 0, 0];
    while (isOpen(intent)) {
      if (intent.status !== status) [status, since, pauseMs] = [intent.status, Date.now(), FIRST_POLL_MS];
      this.#waitsForBuyer = status === "requires_action";
      this.#isOfferOver ||= this.#waitsForBuyer;
      if (this.#waitsForBuyer && this.#successor) break;
      this.#showWait(intent.next_action);
      const patient = Date.now() - since < (status === "processing" ? MAX_UNKNOWN_MS : MAX_ACTION_MS);
      const goOn = patient && (await this.#pause(pauseMs));
      if (!goOn) this.#panel.remove();
      intent = (await this.#post({})).intent ?? intent; // even after Close, since the buyer may just have paid
      if (!goOn) break;
      pauseMs = grown(pauseMs);
    }
    return intent;
  }

  #showWait(action) {
    if (!action) return this.#panel.show("processing", { note: this.#note("has no outcome yet") });
    this.#byUpi = action.type === UPI_ACTION;
    const note = this.#stillOpen();
    if (this.#byUpi) this.#panel.show("upi", { ...action[UPI_ACTION], note });
    else this.#panel.show("challenge", { url: webUrl(action.redirect_to_url.url), note });
  }

  #note(state, advice = "") {
    if (!this.#earlier) return null;
    const noun = this.#kind === "setup_intent" ? "card check" : "payment";
    const offered = this.#options.upi ? "UPI" : "the card that you just entered";
    return `Your earlier ${noun} with ${this.#earlier} ${state}, so ${offered} was not used.${advice}`;
  }

  #stillOpen() {
    const how = this.#byUpi ? "in your UPI app, or let it expire," : "on your bank’s page";
    return this.#note("is still open", ` You can finish it. Or decline it ${how} and then try again.`);
  }

  #errorOf(intent) {
    if (isPaid(intent)) return null;
    const waiting = { ...WAITING, message: this.#stillOpen() ?? WAITING.message };
    const byStatus = { processing: UNKNOWN, requires_action: waiting, canceled: CANCELED };
    return byStatus[intent.status] ?? lastError(intent) ?? UNSTARTED;
  }

  #result(intent, error) {
    if (error?.code === UNKNOWN.code) error = UNKNOWN;
    if (!error) reportedPaid.add(this.#secret);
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
      this.#wake = end;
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
