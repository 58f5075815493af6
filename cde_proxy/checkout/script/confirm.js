// One confirm from end to end: tokenise, send under one idempotency key, then follow the intent to its outcome.
// No wait has a time limit. It ends with the outcome, or when the buyer closes the panel.

const FIRST_POLL_MS = 1_000;
const KEEN_FOR_MS = 120_000; // spans the gateway's first inquiry, at 60 s. An outcome may then take days
const SLOW_POLL_MS = 15_000;
const NOTICE_MS = 6_000; // to read two short sentences

const UPI_ACTION = "upi_handle_redirect_or_display_qr_code";
const REPLACED = "payment_attempt_replaced";

// Intents that this page has sent to be paid and has not seen fail. Of these it must never say "nothing was charged".
const mayBePaid = new Set();
const reportedPaid = new Set();
const confirming = new Map(); // by client secret, so that a double click joins the call that is under way

const methodUsed = Symbol("methodUsed"); // on a result: the id of the card that the call paid with

// Besides `card`, `upi`, `returnUrl` and `container`, the options are:
//   paymentMethod   the id of one that exists
//   methodFields    for the new payment method, such as `billing_details`
//   intentFields    `receipt_email` and `shipping`
//   onlyFollows     it only reads, and so cannot start a payment
//   leavesActions   it ends at `requires_action`, and shows nothing
function confirmIntent(key, secret, options) {
  const previous = confirming.get(secret);
  if (previous && !previous.givesWayTo(options)) return previous.result;
  const latest = new Confirmation(key, secret, options, previous);
  confirming.set(secret, latest);
  return latest.result.finally(() => confirming.get(secret) === latest && confirming.delete(secret));
}

const offersCard = (options) => Boolean(options.card || options.paymentMethod);

class Confirmation {
  #key;
  #secret;
  #api;
  #options;
  #panel;
  #byUpi;
  #cardSent = null;
  #earlier = null; // how an earlier payment was made, if it kept what this call offers from being used
  #waitsForBuyer = false;
  #failedReads = 0; // in a row
  #isOfferOver = false; // the buyer has been told to try again, so what this call offers must never be used
  #successor = null; // a later call that offers another way to pay, and answers for this one
  #wake = () => {};
  #ended;
  result;

  // It starts once `previous`, a call that gives way to it, has ended.
  constructor(key, secret, options, previous) {
    this.#key = key;
    this.#secret = secret;
    this.#api = new IntentApi(key, secret);
    this.#options = options;
    this.#byUpi = Boolean(options.upi);
    this.#panel = new Panel(options.container);
    const run = () => this.#run();
    this.#ended = previous ? previous.#giveWay(this).then(run, run) : run();
    this.result = this.#ended.then((result) => this.#successor?.result ?? result);
  }

  // Whether a call with these options is a change of mind, rather than a second click.
  givesWayTo(options) {
    return options.upi ? !this.#byUpi : offersCard(options) && (this.#waitsForBuyer || !offersCard(this.#options));
  }

  #giveWay(successor) {
    this.#successor = successor;
    this.#wake();
    return this.#ended;
  }

  async #run() {
    try {
      if (this.#options.onlyFollows) return await this.#pay(null);
      const { fields, error } = await this.#choose();
      if (error?.code === `${this.#api.kind}_unexpected_state`) {
        // The intent is past taking a card, so the buyer needs to hear where it stands.
        this.#earlier = error.earlier_payment;
        return await this.#pay(null);
      }
      const neverAsked = ["card_not_sent", "card_unavailable", "rate_limit"].includes(error?.code);
      if (error) return { error: reported(neverAsked && mayBePaid.has(this.#secret) ? UNKNOWN : error) };
      const { returnUrl, intentFields } = this.#options;
      return this.#successor ? {} : await this.#pay({ ...fields, ...intentFields, return_url: returnUrl });
    } finally {
      this.#panel.remove();
    }
  }

  async #choose() {
    const { card, upi, paymentMethod, methodFields } = this.#options;
    if (upi) return { fields: { payment_method_data: { type: "upi", ...methodFields } } };
    if (!card) return { fields: { payment_method: paymentMethod } };
    const entered = await card[tokenise](this.#key, this.#secret, methodFields);
    this.#cardSent = entered.paymentMethod;
    return { fields: { payment_method: entered.paymentMethod }, error: entered.error };
  }

  // With no fields it sends nothing, and reads.
  async #pay(fields) {
    const sent = await this.#send(fields);
    if (sent.error?.earlier_payment) this.#earlier = sent.error.earlier_payment;
    else if (sent.error && !outranksError(sent.intent)) return this.#result(sent.intent, sent.error);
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

  async #send(fields) {
    const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("x");
    const isAboutEarlier = !(fields?.payment_method || fields?.payment_method_data);
    let mayHaveArrived = mayBePaid.has(this.#secret);
    for (let tries = 1, pauseMs = FIRST_RETRY_MS; ; tries++, pauseMs = grown(pauseMs)) {
      const answer = await (fields ? this.#api.confirm(fields, idempotencyKey) : this.#api.read());
      if (answer.intent || (answer.error && !mayHaveArrived)) return answer;
      if (answer.error) {
        // A refusal that came before the intent was read, as of a revoked key, says nothing of an earlier try.
        const { intent } = await this.#api.read();
        if (intent) return { intent, error: answer.error };
      }
      mayHaveArrived ||= Boolean(fields) && !answer.busy;
      if (tries >= QUIET_TRIES) {
        if (!mayHaveArrived && !isAboutEarlier) return { error: BUSY };
        this.#panel.show("processing");
      }
      if (!(await this.#pause(pauseMs))) return { error: UNKNOWN };
    }
  }

  async #follow(intent) {
    // Nobody is taken to the bank of a card that they did not just choose.
    const { returnUrl, leavesActions } = this.#options;
    const mayLeave = returnUrl && !leavesActions && !this.#earlier && !this.#successor;
    const redirect = intent.next_action?.redirect_to_url;
    if (mayLeave && redirect?.return_url) await leaveFor(redirect.url);
    let [status, since, pauseMs] = [null, 0, 0];
    while (isOpen(intent)) {
      if (intent.status !== status) [status, since, pauseMs] = [intent.status, Date.now(), FIRST_POLL_MS];
      this.#waitsForBuyer = status === "requires_action";
      this.#isOfferOver ||= this.#waitsForBuyer;
      if (this.#waitsForBuyer && (this.#successor || leavesActions)) break;
      this.#showWait(intent.next_action);
      const goOn = await this.#pause(pauseMs);
      if (!goOn) this.#panel.remove();
      const read = await this.#api.read(); // even after Close, since the buyer may just have paid
      this.#failedReads = read.intent ? 0 : this.#failedReads + 1;
      intent = read.intent ?? intent;
      if (!goOn) break;
      pauseMs = grown(pauseMs, this.#waitsForBuyer || Date.now() - since < KEEN_FOR_MS ? MAX_PAUSE_MS : SLOW_POLL_MS);
    }
    return intent;
  }

  #showWait(action) {
    if (!action) return this.#panel.show("processing", { note: this.#note("has no outcome yet") });
    this.#byUpi = action.type === UPI_ACTION;
    const state = { note: this.#stillOpen(), isCutOff: this.#failedReads > 0 };
    if (this.#byUpi) this.#panel.show("upi", { ...action[UPI_ACTION], ...state });
    else this.#panel.show("challenge", { url: webUrl(action.redirect_to_url.url), ...state });
  }

  #note(state, advice = "") {
    if (!this.#earlier) return null;
    const noun = this.#api.isSetup ? "card check" : "payment";
    const offered = this.#options.upi ? "UPI" : "the card that you just entered";
    return `Your earlier ${noun} with ${this.#earlier} ${state}, so ${offered} was not used.${advice}`;
  }

  #stillOpen() {
    const how = this.#byUpi ? "in your UPI app, or let it expire," : "on your bank’s page";
    return this.#note("is still open", ` You can finish it. Or decline it ${how} and then try again.`);
  }

  #errorOf(intent) {
    if (isPaid(intent)) return null;
    if (isContradicted(intent) || this.#failedReads > 0) return UNKNOWN; // the buyer may have approved it meanwhile
    const waiting = { ...WAITING, message: this.#stillOpen() ?? WAITING.message };
    const byStatus = { processing: UNKNOWN, requires_action: waiting, canceled: CANCELED };
    return byStatus[intent.status] ?? lastError(intent) ?? UNSTARTED;
  }

  #result(intent, error) {
    if (!error) reportedPaid.add(this.#secret);
    if (!error || error.type === "pending") mayBePaid.add(this.#secret);
    else if (intent) mayBePaid.delete(this.#secret);
    return {
      ...(intent && { [this.#api.resultName]: intent }),
      ...(error && { error: reported(error) }),
      ...(!this.#earlier && { [methodUsed]: this.#cardSent }),
    };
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
      addEventListener("online", end, { signal: over.signal });
      document.addEventListener("visibilitychange", () => document.hidden || end(), { signal: over.signal });
    });
  }
}

// Whether the buyer needs to hear where the intent stands, more than why a request was refused.
function outranksError(intent) {
  return intent && (isPaid(intent) || isContradicted(intent) || ["processing", "canceled"].includes(intent.status));
}

// An address that is not the page's own must not be one that runs in the page.
function webUrl(url) {
  if (!/^https?:\/\//i.test(url)) throw new Error("Tillgate: the bank's address is not a web address.");
  return url;
}

// Resolves only if the buyer presses Back and the browser revives this page.
function leaveFor(url) {
  location.assign(webUrl(url));
  return new Promise((resolve) => addEventListener("pageshow", ({ persisted }) => persisted && resolve()));
}
