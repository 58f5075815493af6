// A merchant's whole integration, on the unmodified Stripe SDK. test_sdk.py supplies ./client.js from the guide.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import Stripe from "stripe";

import { stack, tillgate } from "./client.js";

const ORDER = { amount: 1099, currency: "usd" };
const pay = (payment_method, params, ...options) =>
  tillgate.paymentIntents.create({ ...ORDER, payment_method, confirm: true, ...params }, ...options);

async function authorizations(intent) {
  const { data } = await (await fetch(`${stack.sandbox}/journal?payment_intent=${intent.id}`)).json();
  return data.filter((entry) => entry.operation === "authorize").length;
}

async function enterCard({ client_secret }) {
  const card = { number: "4242424242424242", exp_month: 12, exp_year: 2044, cvc: "737" };
  const response = await fetch(`${stack.cde}/v1/payment_methods`, {
    method: "POST",
    headers: { Authorization: `Bearer ${stack.merchant.publishable_key}`, "Content-Type": "application/json" },
    body: JSON.stringify({ type: "card", client_secret, card }),
  });
  assert.equal(response.status, 200);
  return (await response.json()).id;
}

async function listening(t, handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

test("a customer enters a card, pays, and is charged again while away", async () => {
  const customer = await tillgate.customers.create({ name: "Zoë & Co", metadata: { 7: "a key, not an index" } });
  assert.deepEqual([customer.name, customer.metadata], ["Zoë & Co", { 7: "a key, not an index" }]);
  const intent = await tillgate.paymentIntents.create({
    ...ORDER,
    customer: customer.id,
    setup_future_usage: "off_session",
    automatic_payment_methods: { enabled: true },
    shipping: { name: "Zoë", address: { city: "Pune" } },
  });
  const card = await enterCard(intent);
  const paid = await tillgate.paymentIntents.confirm(intent.id, { payment_method: card, expand: ["latest_charge"] });
  assert.equal(paid.status, "succeeded");
  assert.equal(paid.latest_charge.payment_method_details.card.last4, "4242");

  const saved = await tillgate.customers.listPaymentMethods(customer.id, { type: "card" });
  assert.deepEqual(saved.data.map(({ id }) => id), [card]);
  assert.equal((await pay(card, { customer: customer.id, off_session: true })).status, "succeeded");
  assert.deepEqual((await tillgate.customers.update(customer.id, { metadata: "" })).metadata, {});
  assert.equal((await tillgate.customers.del(customer.id)).deleted, true);
});

test("a decline is a card error, and its intent takes another card", async () => {
  const error = await pay("pm_card_visa_chargeDeclinedInsufficientFunds").catch((thrown) => thrown);
  assert.deepEqual([error.type, error.code, error.decline_code], ["StripeCardError", "card_declined", "insufficient_funds"]);
  assert.equal(error.payment_intent.status, "requires_payment_method");
  const paid = await tillgate.paymentIntents.confirm(error.payment_intent.id, { payment_method: "pm_card_visa" });
  assert.equal(paid.status, "succeeded");
});

test("part of a hold is captured, then refunded in two parts", async () => {
  const held = await pay("pm_card_visa", { capture_method: "manual" });
  assert.deepEqual([held.status, held.amount_capturable], ["requires_capture", 1099]);
  assert.equal((await tillgate.paymentIntents.capture(held.id, { amount_to_capture: 800 })).amount_received, 800);
  assert.equal((await tillgate.refunds.create({ payment_intent: held.id, amount: 300 })).status, "succeeded");
  const rest = await tillgate.refunds.create({ payment_intent: held.id, expand: ["charge"] });
  assert.deepEqual([rest.amount, rest.charge.refunded], [500, true]);
  await assert.rejects(tillgate.refunds.create({ payment_intent: held.id }), { code: "charge_already_refunded" });
});

test("auto-paging visits each object once, in either direction", async () => {
  const email = "paged@example.com";
  const made = [];
  while (made.length < 7) made.push((await tillgate.customers.create({ email })).id);
  const walk = async (params) =>
    (await tillgate.customers.list({ email, limit: 2, ...params }).autoPagingToArray({ limit: 100 })).map(({ id }) => id);
  const newestFirst = await walk({ created: { gte: 1 } });
  assert.deepEqual([...newestFirst].sort(), made.sort());
  const [oldest, ...newer] = newestFirst.reverse();
  assert.deepEqual(await walk({ ending_before: oldest }), newer);
});

test("the SDK's own retry after a lost answer pays once", async (t) => {
  let calls = 0;
  const port = await listening(t, async (request, response) => {
    const headers = Object.fromEntries(
      ["authorization", "content-type", "idempotency-key"].map((name) => [name, request.headers[name]]),
    );
    const answer = await fetch(stack.api + request.url, { method: "POST", headers, body: await buffer(request) });
    const body = await answer.text();
    if (++calls === 1) request.socket.destroy();
    else response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(body);
  });
  const lossy = new Stripe(stack.merchant.secret_key, { host: "127.0.0.1", port, protocol: "http", telemetry: false });
  const paid = await lossy.paymentIntents.create({ ...ORDER, payment_method: "pm_card_visa", confirm: true });
  assert.deepEqual([calls, paid.status, paid.lastResponse.headers["idempotent-replayed"]], [2, "succeeded", "true"]);
  assert.equal(await authorizations(paid), 1);
});

test("each refusal arrives as the SDK's class for it", async () => {
  await pay("pm_card_visa", {}, { idempotencyKey: "order 1" });
  await assert.rejects(pay("pm_card_visa", { amount: 5 }, { idempotencyKey: "order 1" }), { type: "StripeIdempotencyError" });
  await assert.rejects(tillgate.customers.list({}, { apiKey: "sk_test_unknown" }), { type: "StripeAuthenticationError" });
  const invalid = { type: "StripeInvalidRequestError", requestId: /^req_/ };
  await assert.rejects(tillgate.customers.create({ colour: "red" }), { ...invalid, param: "colour" });
  await assert.rejects(tillgate.charges.retrieve("ch_none"), { ...invalid, statusCode: 404, code: "resource_missing" });
  await assert.rejects(tillgate.terminal.readers.list(), { ...invalid, statusCode: 404 });
  await assert.rejects(tillgate.customers.list({}, { stripeAccount: "acct_1" }), { code: "parameter_unsupported" });
});

test("a webhook verifies with constructEvent, and only as it was sent", async (t) => {
  let arrive;
  const arrived = new Promise((resolve) => (arrive = resolve));
  const port = await listening(t, async (request, response) => {
    const body = await buffer(request);
    response.end();
    if (body.includes("hooked")) arrive([body, request.headers["stripe-signature"]]);
  });
  const url = `http://127.0.0.1:${port}/`;
  const { id, secret } = await tillgate.webhookEndpoints.create({ url, enabled_events: ["payment_intent.succeeded"] });
  try {
    const paid = await pay("pm_card_visa", { description: "hooked: Zoë" });
    const [body, signature] = await arrived;
    const event = tillgate.webhooks.constructEvent(body, signature, secret);
    assert.deepEqual([event.type, event.object_id], ["payment_intent.succeeded", paid.id]);
    assert.deepEqual((await tillgate.events.retrieve(event.id)).data, event.data);
    const altered = body.toString().replace("1099", "9901");
    assert.throws(() => tillgate.webhooks.constructEvent(altered, signature, secret), { type: "StripeSignatureVerificationError" });
  } finally {
    await tillgate.webhookEndpoints.del(id);
  }
});
