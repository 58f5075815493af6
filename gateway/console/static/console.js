// Passkeys, and the little that a page cannot do by itself. Every page but sign-in and enrolment works without this.
"use strict";

const bytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const text = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function send(path, message) {
  const response = await fetch(path, { method: "POST", body: JSON.stringify(message) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.message ?? body.error.message);
  return body;
}

async function usePasskey(link) {
  const { challenge, options } = await send("/passkey/offer", { link });
  const publicKey = { ...options, challenge: bytes(options.challenge) };
  if (link) publicKey.user = { ...options.user, id: bytes(options.user.id) };
  const made = await navigator.credentials[link ? "create" : "get"]({ publicKey });
  const parts = link ? ["clientDataJSON", "attestationObject"] : ["clientDataJSON", "authenticatorData", "signature"];
  const response = Object.fromEntries(parts.map((name) => [name, text(made.response[name])]));
  await send("/passkey/finish", { link, challenge, answer: { id: made.id, rawId: made.id, type: made.type, response } });
}

const passkeyButton = document.querySelector("[data-passkey]");
passkeyButton?.addEventListener("click", async () => {
  const problem = document.querySelector("#problem");
  const enrolling = passkeyButton.dataset.passkey === "enrol";
  passkeyButton.disabled = problem.hidden = true;
  try {
    if (!window.PublicKeyCredential) throw new Error("This browser offers no passkeys at this address.");
    if (enrolling && !location.hash.slice(1)) throw new Error("This link is cut short. Copy all of it, past the #.");
    await usePasskey(enrolling ? location.hash.slice(1) : "");
    if (enrolling || location.pathname === "/sign-in") location.replace("/");
    else location.reload();
  } catch (error) {
    problem.textContent = error.name === "NotAllowedError" ? "No passkey was used. Try again." : error.message;
    passkeyButton.disabled = problem.hidden = false;
  }
});

// The server stops showing data when an elevation ends. This takes it off a screen that has been left open.
const left = document.querySelector("[data-ends-in-ms]");
if (left) {
  const ends = Date.now() + Number(left.dataset.endsInMs);
  const timer = setInterval(() => {
    left.textContent = `${Math.max(0, Math.ceil((ends - Date.now()) / 60000))} min`;
    if (Date.now() < ends) return;
    clearInterval(timer);
    location.replace(left.dataset.page);
  }, 1000);
}

// A double click must not make two proposals.
document.addEventListener("submit", (event) => {
  if (event.target.dataset.sent) event.preventDefault();
  event.target.dataset.sent = "true";
});
addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => delete form.dataset.sent));
