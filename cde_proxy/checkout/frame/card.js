// The frame's side of the conversation with the merchant's page. Every message that leaves goes through `tell`,
// and none is built from what was typed: only the brand, emptiness, completeness, errors, focus, a height, and the
// payment method that the CDE has made.

import { brand, fields, showAll, typedCard } from "./fields.js";
import { useRow } from "./row.js";
import { applyTheme } from "./theme.js";

const ENTRY_TIMEOUT_MS = 15_000; // the CDE asks the api twice, for up to 6 s each
const ENTRY_PAUSES_MS = [0, 400, 1_200]; // before each try; a repeat costs only an unused payment method
const UNREACHABLE = {
  type: "api_connection_error",
  code: "card_not_sent",
  message: "We could not send your card details, and nothing was charged. Check your connection and try again.",
};

let pageOrigin = null;
let lastState = "";

function tell(type, values = {}) {
  // A page opened from a file has no origin to name.
  if (pageOrigin) parent.postMessage({ type, ...values }, pageOrigin === "null" ? "*" : pageOrigin);
}

function firstError() {
  const field = fields.find((each) => each.shownProblem);
  if (!field) return null;
  const { code, message } = field.shownProblem;
  return { type: "validation_error", code, message, field: field.name };
}

// Speaks only of a change, so that the page cannot count or time the keys.
function refresh() {
  showAll();
  const [empty, complete] = [fields.every((each) => !each.input.value), fields.every((each) => !each.problem)];
  const state = { brand: brand().id, empty, complete, error: firstError() };
  if (JSON.stringify(state) !== lastState) tell("change", state);
  lastState = JSON.stringify(state);
}

function validate() {
  for (const field of fields) field.judge();
  refresh();
  const error = firstError();
  if (error) document.getElementById(error.field).focus();
  return error;
}

async function tokenise({ key, clientSecret, fields: described, whole }) {
  const error = validate();
  if (error) return { error };
  const body = { ...described, type: "card", client_secret: clientSecret, card: typedCard() };
  for (const pauseMs of ENTRY_PAUSES_MS) {
    await new Promise((resume) => setTimeout(resume, pauseMs));
    const answer = await enter(key, JSON.stringify(body), whole);
    if (answer) return answer;
  }
  return { error: UNREACHABLE };
}

// Gives null where another try may do better.
async function enter(key, body, whole) {
  let response, answer;
  try {
    response = await fetch("../payment_methods", {
      method: "POST",
      headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
      body,
      credentials: "omit",
      signal: AbortSignal.timeout(ENTRY_TIMEOUT_MS),
    });
    answer = await response.json();
  } catch {
    return null;
  }
  if (response.ok) {
    delete answer.card.fingerprint; // with it, a page could test its guesses at the number
    return { paymentMethod: whole ? answer : answer.id };
  }
  if (!answer.error || response.headers.get("Stripe-Should-Retry") === "true") return null;
  const { type, code, message, param, earlier_payment } = answer.error;
  return { error: { type, code, message, param, ...(earlier_payment && { earlier_payment }) } };
}

// Gives the names of the styles that it refused.
function configure({ style, disabled }) {
  for (const field of fields) field.input.disabled = disabled;
  document.documentElement.removeAttribute("style");
  return applyTheme(style);
}

function start(settings) {
  if (settings.layout === "row") useRow();
  const refused = configure(settings);
  const resize = () => tell("resize", { height: Math.ceil(document.body.getBoundingClientRect().height) });
  new ResizeObserver(resize).observe(document.body);
  resize(); // a browser holds an observer's calls back while the frame is out of sight
  tell("ready", { refused });
}

addEventListener("message", async ({ source, origin, data }) => {
  if (source !== parent || parent === window) return;
  if (pageOrigin === null && data?.type === "start") {
    pageOrigin = origin;
    start(data);
  }
  if (origin !== pageOrigin) return;
  if (data?.type === "configure") configure(data);
  if (data?.type === "validate") tell("validated", { id: data.id, error: validate() });
  if (data?.type === "tokenise") tell("tokenised", { id: data.id, ...(await tokenise(data)) });
  if (data?.type === "focus") (fields.find((each) => each.problem) ?? fields[0]).input.focus();
  if (data?.type === "clear") {
    for (const field of fields) field.clear();
    refresh();
  }
});

for (const field of fields) field.listen(refresh);
document.forms[0].addEventListener("submit", (event) => event.preventDefault());
document.forms[0].addEventListener("keydown", ({ key, isComposing, repeat }) => {
  if (key === "Enter" && !isComposing && !repeat) tell("submit");
  if (key === "Escape" && !isComposing && !repeat) tell("escape");
});
// Only on entering and leaving the frame, and not between its fields.
addEventListener("focusin", ({ relatedTarget }) => relatedTarget || tell("focus"));
addEventListener("focusout", ({ relatedTarget }) => relatedTarget || tell("blur"));
