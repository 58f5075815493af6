// Turns a result of tillgate.js into one of Stripe.js, which has an intent or an error and never both.
// A page answers an error by offering Pay again. So an unknown outcome is no error, but an intent that is `processing`.

const ERROR_TYPES = { pending: "card_error" }; // the type whose message pages show
const TYPES_BY_CODE = { rate_limit: "rate_limit_error", card_entry_rate_limit: "rate_limit_error" };
const FIELD_CODES = { incorrect_number: "invalid_number", expired_card: "invalid_expiry_year_past" };

function stripeError({ field, ...error }) {
  const type = TYPES_BY_CODE[error.code] ?? ERROR_TYPES[error.type] ?? error.type;
  const code = (field && FIELD_CODES[error.code]) || error.code;
  return Object.fromEntries(Object.entries({ ...error, type, code }).filter(([, value]) => value != null));
}

function stripeIntent(api, intent, isUnknown = isContradicted(intent)) {
  const lastErrorName = api.isSetup ? "last_setup_error" : "last_payment_error";
  const undecided = isUnknown && { status: "processing", next_action: null, [lastErrorName]: null };
  return { id: api.id, object: api.kind, client_secret: api.secret, ...intent, ...undecided };
}

// `endsAt` is a status that is not paid, and that this call still reports as no error.
async function stripeResult(api, result, endsAt) {
  const { error, [api.resultName]: outcome } = result;
  const isUnknown = error?.code === UNKNOWN.code;
  if (!outcome && !isUnknown) return { error: stripeError(error) };
  // A confirm's answer has only the outcome, so the rest is read. That must not change the outcome.
  const isWhole = !outcome || "created" in outcome;
  const whole = { ...(isWhole ? null : (await api.read()).intent), ...outcome };
  if (whole.status !== "requires_payment_method") whole.payment_method ??= result[methodUsed] ?? null;
  const intent = stripeIntent(api, whole, isUnknown);
  if (!error || isUnknown || intent.status === endsAt) return { [api.resultName]: intent };
  return { error: { ...stripeError(error), [api.kind]: intent } };
}
