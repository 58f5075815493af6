// Pays through tillgate.js, which has the waits of a payment that this tab makes. At all other times it follows the
// session's state, so that a payment made in another tab, or before a reload, reaches its result here too.

const WAITING_POLL_MS = 2_000;
const IDLE_POLL_MS = 5_000; // nothing is under way, as far as this tab knows
const STATE_TIMEOUT_MS = 10_000; // longer than the api waits for its stores
const LOAD_RETRY_MS = 4_000;
const PROGRESS_DELAY_MS = 500;
const ADDRESS_PARTS = ["line1", "line2", "city", "state", "postal_code", "country"];
const CARD_STYLE = {
  color: "#1b2030",
  labelColor: "#414a5e",
  borderColor: "#8a93a6",
  accentColor: "#2149d6",
  errorColor: "#bb2230",
  fontFamily: getComputedStyle(document.body).fontFamily,
};
const MESSAGES = {
  progress: "This can take a few seconds. Do not pay again.",
  email: "Enter an email address like name@example.com.",
  phone: "Enter a phone number, with its area code.",
  unheard: "We could not confirm that attempt. You can try again here, and you will not be charged twice.",
};

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const form = document.querySelector("form");
const submit = form.querySelector("button[type=submit]");
const inputs = [...form.querySelectorAll("[data-missing]")];
const valueOf = (name) => form.elements[name]?.value.trim() || undefined;
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

let state = JSON.parse(main.dataset.state);
let tillgate, card;
let confirms = 0; // how many have begun, so that an answer from before one is not shown after it
let isConfirming = false;
let wake = () => {};

// The session's state

function show(next) {
  const focused = document.activeElement;
  if (next.view !== state.view || next.error !== state.error) {
    const wasLost = state.isGuess && next.view === "open";
    say("error", next.error ?? (wasLost ? MESSAGES.unheard : ""));
  }
  state = next;
  main.dataset.view = state.view;
  form.hidden = !state.takes_attempts;
  byId("resume").textContent = state.by_upi ? "Show the QR code" : "Continue to your bank";
  if (main.contains(focused) && !focused.offsetParent) {
    ({ waiting: byId("waiting"), action: byId("resume"), open: submit })[state.view].focus();
  }
}

function say(id, message) {
  if (byId(id).textContent !== message) byId(id).textContent = message; // each write is read out
}

// Gives null in an outage, and the page then stays as it is.
async function askState(isIdle) {
  try {
    const url = `${location.pathname}/state${isIdle ? "?idle" : ""}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(STATE_TIMEOUT_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function follow() {
  let isWoken = false;
  let resume = () => {};
  wake = () => {
    isWoken = true;
    resume();
  };
  for (;;) {
    const pauseMs = state.view === "open" ? IDLE_POLL_MS : WAITING_POLL_MS;
    if (!isWoken) await Promise.race([new Promise((woken) => (resume = woken)), pause(pauseMs)]);
    const [isIdle, asked] = [state.view === "open" && !isWoken, confirms];
    isWoken = false;
    if (isConfirming || (isIdle && document.hidden)) continue;
    const next = await askState(isIdle);
    if (!next || asked !== confirms) continue;
    if (["open", "action", "waiting"].includes(next.view)) show(next);
    else await leaveFor(next.success_url ?? location.pathname);
  }
}

// An address that opens an app leaves this page on the screen, which then shows the result itself.
async function leaveFor(url) {
  location.replace(url);
  if (!/^(https?:|\/)/i.test(url)) await pause(WAITING_POLL_MS).then(() => location.replace(location.pathname));
  await new Promise((resume) => addEventListener("pageshow", resume, { once: true }));
}

// Paying

async function confirm(options) {
  if (isConfirming) return;
  [isConfirming, confirms] = [true, confirms + 1];
  say("error", "");
  showBusy(true);
  // It is held back, since a mistake in the card's fields ends a confirm at once and should be all that is read out.
  if (options.card) pause(PROGRESS_DELAY_MS).then(() => isConfirming && say("progress", MESSAGES.progress));
  // The api brings a session's buyer back to its page, whatever this says. So the page's address is never stored.
  const returnUrl = new URL(".", location.href).href;
  const { error } = await tillgate.confirm(main.dataset.clientSecret, { ...options, returnUrl }).finally(() => {
    isConfirming = false;
    showBusy(false);
    wake();
  });
  if (!error || error.code === "outcome_unknown") show({ ...state, view: "waiting", takes_attempts: false, isGuess: true });
  else if (error.code === "action_unfinished") show({ ...state, view: "action", by_upi: options.upi ?? state.by_upi });
  else if (error.type !== "validation_error") say("error", error.message);
  if (byId("error").textContent) byId("error").scrollIntoView({ block: "nearest" });
}

function showBusy(isBusy) {
  main.classList.toggle("busy", isBusy);
  submit.setAttribute("aria-disabled", String(isBusy)); // `disabled` would drop the focus
  say("progress", "");
}

// The page's own fields

function addressee(use) {
  if (!byId(use)) return undefined;
  const address = Object.fromEntries(ADDRESS_PARTS.map((part) => [part, valueOf(`${use}-${part}`)]));
  return { name: valueOf(`${use}-name`), address };
}

function offer() {
  const contact = { email: valueOf("email"), name: valueOf("name"), phone: valueOf("phone") };
  return {
    ...(valueOf("method") === "upi" ? { upi: true } : { card }),
    billingDetails: { ...contact, ...addressee(byId("same")?.checked ? "shipping" : "billing") },
    shipping: addressee("shipping"),
  };
}

function problemOf(input) {
  if (input.closest("[hidden]")) return "";
  const value = input.type === "checkbox" ? input.checked : input.value.trim();
  if (!value) return input.required ? input.dataset.missing : "";
  if (input.type === "email" && !/^[^\s@]+@[^\s@.]+(\.[^\s@.]+)+$/.test(value)) return MESSAGES.email;
  if (input.type === "tel" && !/^\+?([\s().-]*\d){6,15}$/.test(value)) return MESSAGES.phone;
  return "";
}

function check(input) {
  const problem = problemOf(input);
  say(`${input.id}-error`, problem);
  input.setAttribute("aria-invalid", String(problem !== ""));
  return problem === "";
}

function adaptFields() {
  for (const method of ["card", "upi"]) byId(`${method}-fields`)?.toggleAttribute("hidden", valueOf("method") !== method);
  if (byId("same")) byId("billing").hidden = byId("same").checked;
  for (const use of ["billing", "shipping"].filter(byId)) {
    const needs = byId(`${use}-country`).selectedOptions[0]?.dataset.needs ?? "";
    for (const part of ["state", "postal_code"]) byId(`${use}-${part}`).required = needs.includes(part);
  }
  for (const input of inputs) if (input.getAttribute("aria-invalid") === "true") check(input);
}

// Starting

async function loadTillgate() {
  for (;;) {
    const script = Object.assign(document.createElement("script"), { src: main.dataset.script });
    await new Promise((settle) => document.head.append(Object.assign(script, { onload: settle, onerror: settle })));
    if (window.Tillgate) return window.Tillgate(main.dataset.key);
    script.remove();
    main.dataset.load = "failed";
    await pause(LOAD_RETRY_MS);
  }
}

function mountCard() {
  card = tillgate.card({ style: CARD_STYLE }).mount("#card");
  card.on("loaderror", async () => {
    await pause(LOAD_RETRY_MS);
    card.unmount();
    mountCard();
  });
}

form.addEventListener("input", adaptFields);
for (const input of inputs.filter(({ type }) => type !== "checkbox")) {
  input.addEventListener("blur", () => input.value && check(input));
}
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const [wrong] = inputs.filter((input) => !check(input));
  if (wrong) wrong.focus();
  else confirm(offer());
});
byId("resume").addEventListener("click", () => confirm({}));
for (const image of document.images) {
  image.addEventListener("error", () => image.remove());
  if (image.complete && !image.naturalWidth) image.remove();
}
addEventListener("pageshow", ({ persisted }) => {
  adaptFields(); // by now the browser has put back what was typed
  if (persisted) wake();
});
addEventListener("online", () => wake());
document.addEventListener("visibilitychange", () => document.hidden || wake());
if (state.error) byId("error").focus(); // an alert that comes with the page is not read out

adaptFields();
follow();
tillgate = await loadTillgate();
main.dataset.load = "done";
if (byId("card")) mountCard();
submit.disabled = byId("resume").disabled = false;
if (state.view === "action" && state.by_upi) confirm({}); // a reload must not lose the QR code
