// The two calls that a publishable key can make on an intent, and how to read what they give.

const CONFIRM_TIMEOUT_MS = 30_000; // the api answers within 25 s, even with a failover
const READ_TIMEOUT_MS = 10_000; // the api gives up on a store within 8 s
const QUIET_TRIES = 3; // after these, the buyer is told what is going on
const FIRST_RETRY_MS = 300;
const MAX_PAUSE_MS = 4_000; // between tries or polls: the longest that good news waits
const PAUSE_GROWTH = 1.3;

const grown = (pauseMs, maxMs = MAX_PAUSE_MS) => Math.min(pauseMs * PAUSE_GROWTH, maxMs);
const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

const isOpen = (intent) => intent.status === "processing" || intent.status === "requires_action";
const isPaid = (intent) => intent.status === "succeeded" || intent.status === "requires_capture";
const lastError = (intent) => intent.last_payment_error ?? intent.last_setup_error;
// The provider has approved an attempt after it had failed, so the status cannot be trusted.
const isContradicted = (intent) => !isPaid(intent) && lastError(intent)?.code === UNKNOWN.code;

// Each call gives {intent}, {error} with any intent, {busy} if nothing was done, or {} if nobody knows.
class IntentApi {
  #key;

  constructor(key, secret) {
    this.#key = key;
    this.secret = secret;
    this.id = secret.split("_secret_")[0];
    this.isSetup = secret.startsWith("seti_");
    this.kind = this.isSetup ? "setup_intent" : "payment_intent";
    this.resultName = this.isSetup ? "setupIntent" : "paymentIntent";
  }

  confirm(fields, idempotencyKey) {
    const headers = { "Content-Type": "application/json", "Idempotency-Key": idempotencyKey };
    const body = JSON.stringify({ client_secret: this.secret, ...fields });
    return this.#call("confirm", CONFIRM_TIMEOUT_MS, { method: "POST", headers, body });
  }

  read() {
    return this.#call(`status?client_secret=${this.secret}`, READ_TIMEOUT_MS, { cache: "no-store" });
  }

  // Rides out a blip, and always gives {intent} or {error}.
  async retrieve() {
    for (let tries = 1, pauseMs = FIRST_RETRY_MS; ; tries++, pauseMs = grown(pauseMs)) {
      const answer = await this.read();
      if (answer.intent || answer.error) return answer;
      if (tries === QUIET_TRIES) return { error: UNREAD };
      await sleep(pauseMs);
    }
  }

  async #call(action, timeoutMs, request) {
    let response, body;
    try {
      response = await fetch(`${API}/v1/${this.kind}s/${this.id}/${action}`, {
        ...request,
        headers: { Authorization: `Bearer ${this.#key}`, ...request.headers },
        credentials: "omit",
        signal: AbortSignal.timeout(timeoutMs),
      });
      body = await response.json();
    } catch {
      return {};
    }
    if (response.ok) return body?.id === this.id ? { intent: body } : {};
    if (response.status === 429) return { busy: true };
    if (response.status >= 500 || response.status === 409 || !body?.error?.type) return {};
    const { [this.kind]: intent, ...error } = body.error;
    return { intent, error: forBuyer(error) };
  }
}
