"""Each function damages one object as the database's owner, and gives the subject that `audit` should name."""

import requests

from gateway.core.ids import child_id, created_ms, id_at
from gateway.events.compression import pack
from tests.support import checkout, stored
from tests.support.shop import VISA, Shop, refused

PLANTINGS = {}


def plants(rule, saying):
    def register(plant):
        PLANTINGS[plant.__name__] = (plant, rule, saying)
        return plant

    return register


def sql(shop, statement, *arguments, store=0):
    return shop.stack.sql(store, statement, *arguments, owner=True)


def damage(shop, thing, statement):
    sql(shop, statement, thing.id)
    return thing.id


def forge(shop, intent, edit):
    stored.forge(shop.stack, intent.id, edit)
    return intent.id


def part(record, kind):
    return next(each for each in record["operations"] if each["kind"] == kind)


def sibling(some_id):
    return child_id(some_id.partition("_")[0] + "_", some_id, created_ms(some_id) * 1_000)


def refunded(shop):
    intent = shop.pay()
    shop.v1.refunds.create({"payment_intent": intent.id, "amount": 100})
    return intent


def disputed(shop):
    intent = shop.pay()
    shop.control("/disputes", payment_intent=intent.id)
    return intent


def declined_then_paid(shop):
    intent = shop.create()
    refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_chargeDeclined"}, status=402)
    return shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})


def call_provider_directly(shop, intent_id, step, reference, amount=1099, **fields):
    """Calls a simulator directly, as a faulty gateway would have."""
    settings = shop.stack.settings
    provider = next((entry["provider"] for entry in shop.journal(intent_id)), "card_a")
    answer = requests.post(
        f"{settings.providers[provider].base_url}/{step}",
        json={"reference": reference, "payment_intent": intent_id, "amount": amount, "currency": "usd"} | fields,
        headers={"Authorization": f"Bearer {settings.sandbox.secret}"},
        timeout=30,
    )
    assert answer.json()["status"] == "approved", answer.text
    return intent_id


def charge_again(shop, intent_id, reference):
    return call_provider_directly(shop, intent_id, "authorize", reference, card_number=VISA)


@plants("log_gap", "record 2 is missing")
def a_record_from_the_middle(shop):
    return damage(shop, refunded(shop), "DELETE FROM log WHERE object_id = $1 AND seq = 2")


@plants("log_gap", "record 1 is missing")
def a_customers_first_record(shop):
    customer = shop.v1.customers.update(shop.v1.customers.create().id, {"name": "A buyer"})
    return damage(shop, customer, "DELETE FROM log WHERE object_id = $1 AND seq = 1")


@plants("timer", "is sending, and nothing will ask")
def the_last_record(shop):
    intent = shop.pay()
    damage(shop, intent, "DELETE FROM calls_in_flight WHERE $1 = ANY(intents)")
    return damage(shop, intent, "DELETE FROM log WHERE object_id = $1 AND seq = 2")


@plants("log_record", "cannot be read")
def an_unreadable_record(shop):
    return damage(shop, shop.pay(), "UPDATE log SET packed = substr(packed, 1, 99) WHERE object_id = $1 AND seq = 2")


@plants("log_record", "at 7")
def a_record_in_the_wrong_place(shop):
    return forge(shop, shop.pay(), lambda records: records[0]["intent"].update(seq=7))


@plants("log_record", "more than one merchant")
def a_change_of_merchant(shop):
    return forge(shop, shop.pay(), lambda records: records[0]["intent"].update(merchant="acct_other"))


@plants("row_without_records", "intents has a row")
def every_record(shop):
    return damage(shop, shop.create(), "DELETE FROM log WHERE object_id = $1")


@plants("row_without_records", "customers has a row")
def every_record_of_a_customer(shop):
    return damage(shop, shop.v1.customers.create(), "DELETE FROM log WHERE object_id = $1")


@plants("records_without_row", "imported_ids does not hold")
def the_old_id_of_an_imported_customer(shop):
    return forge(shop, shop.v1.customers.create(), lambda records: records[0].update(source="import", evidence="cus_1"))


@plants("row_without_records", "disputes holds du_1")
def a_dispute_from_nowhere(shop):
    return damage(shop, shop.pay(), "INSERT INTO disputes VALUES ('du_1', 'acct_other', $1)")


@plants("row_without_records", "more than one merchant")
def an_intent_copied_to_another_merchant(shop):
    copy = "INSERT INTO intents (merchant, id) VALUES ($2, $1)"
    other = shop.stack.sql("control", "SELECT id FROM merchants WHERE shard = 1")[0][0]
    sql(shop, copy, intent_id := shop.create().id, other)
    return intent_id


@plants("records_without_row", "intents does not hold")
def an_intents_row(shop):
    return damage(shop, shop.pay(), "DELETE FROM intents WHERE id = $1")


@plants("records_without_row", "operations does not hold re_")
def a_refunds_row(shop):
    return damage(shop, refunded(shop), "DELETE FROM operations WHERE intent = $1 AND kind = 'refund'")


@plants("records_without_row", "disputes does not hold")
def a_disputes_row(shop):
    return damage(shop, disputed(shop), "DELETE FROM disputes WHERE intent = $1")


@plants("row_differs", "in status")
def the_status_of_an_intent_with_an_order(shop):
    return damage(shop, shop.pay(order_reference="order 3"), "UPDATE intents SET status = 'canceled' WHERE id = $1")


@plants("row_differs", "in amount")
def an_operations_amount(shop):
    return damage(shop, shop.pay(), "UPDATE operations SET amount = 1 WHERE intent = $1")


@plants("row_differs", "in captured")
def what_an_attempts_refunds_are_checked_against(shop):
    return damage(shop, refunded(shop), "UPDATE operations SET captured = 1000 WHERE intent = $1 AND live_attempt")


@plants("log_record", "does not name record 3")
def a_part_that_the_last_record_leaves_out(shop):
    return damage(shop, refunded(shop), "UPDATE log SET parts_in = NULL WHERE object_id = $1")


@plants("row_differs", "in email_key")
def a_customers_column(shop):
    customer = shop.v1.customers.create({"email": "buyer@example.com"})
    return damage(shop, customer, "UPDATE customers SET email_key = NULL WHERE id = $1")


@plants("row_differs", "in customer")
def a_methods_column(shop):
    sql(shop, "UPDATE payment_methods SET customer = 'cus_1' WHERE id = $1", card := shop.card())
    return card


@plants("lifecycle", "paid from request is not allowed while processing")
def paid_on_the_merchants_word(shop):
    return forge(shop, shop.pay(), lambda records: records[1].update(source="request"))


@plants("lifecycle", "lead to processing, not succeeded")
def a_status_that_no_signal_gives(shop):
    return forge(shop, shop.pay(), lambda records: records[1].update(signals=["agreed"]))


@plants("one_live_attempt", "was live")
def an_attempt_beside_a_live_one(shop):
    return forge(shop, declined_then_paid(shop), lambda records: records[2].update(operations=[]))


@plants("attempt_after_doubt", "had been unknown")
def an_attempt_after_an_unknown_one(shop):
    return forge(shop, declined_then_paid(shop), lambda records: part(records[2], "authorize").update(doubted=True))


@plants("operation_reopened", "from succeeded to waiting")
def a_reopened_attempt(shop):
    return forge(shop, refunded(shop), lambda records: part(records[2], "authorize").update(state="waiting"))


@plants("operation_altered", "changed its amount")
def a_refund_whose_amount_moved(shop):
    return forge(shop, refunded(shop), lambda records: part(records[2], "refund").update(amount=5))


@plants("sums", "its refunds make 100")
def a_refund_left_uncounted(shop):
    return forge(shop, refunded(shop), lambda records: part(records[2], "authorize").update(refunded=0))


@plants("sums", "its operations make 0")
def money_that_no_capture_took(shop):
    held = shop.pay(capture_method="manual")
    return forge(shop, held, lambda records: part(records[1], "authorize").update(captured=5))


@plants("sums", "amount_received is 1")
def a_wrong_amount_received(shop):
    return forge(shop, shop.pay(), lambda records: records[1]["intent"].update(amount_received=1))


@plants("status", "its operations make it processing")
def success_with_an_open_attempt(shop):
    return forge(shop, shop.pay(), lambda records: part(records[1], "authorize").update(state="unknown"))


@plants("timer", "nothing will ask")
def an_unknown_without_a_timer(shop):
    return damage(shop, shop.pay("pm_card_resetApproved"), "UPDATE intents SET inquire_at_ms = NULL WHERE id = $1")


@plants("timer", "nothing will expire")
def a_hold_without_a_timer(shop):
    return damage(shop, shop.pay(capture_method="manual"), "UPDATE intents SET expire_at_ms = NULL WHERE id = $1")


@plants("order_paid_twice", "also paid")
def an_order_paid_twice(shop):
    sql(shop, "DROP INDEX intents_one_per_order")
    first = shop.pay(order_reference="order 1")
    second = shop.pay(order_reference="order 2")
    sql(shop, "UPDATE intents SET order_key = merchant || ' order 1' WHERE id = $1", second.id)
    forge(shop, second, lambda records: [each["intent"].update(order_reference="order 1") for each in records])
    return first.id


@plants("wrong_shard", "belongs on shard")
def a_merchant_moved_without_its_objects(shop):
    other = Shop(shop.stack, fresh=True)
    other.create()
    sql(shop, "UPDATE merchants SET shard = 1 - shard WHERE id = $1", other.merchant["id"], store="control")
    return other.merchant["id"]


@plants("wrong_shard", "is not an id of shard 0")
def an_id_of_another_shard(shop):
    ours, foreign = shop.v1.customers.create().id, id_at("cus_", 1, 1)
    [record] = stored.records(shop.stack, ours)
    record["subject"]["id"] = foreign
    # In one statement, or the dispatcher could read a row that disagrees with its record, and park it.
    sql(shop, "UPDATE log SET object_id = $2, packed = $3 WHERE object_id = $1", ours, foreign, pack(record))
    sql(shop, "UPDATE customers SET id = $2 WHERE id = $1", ours, foreign)
    sql(shop, "UPDATE idempotency_keys SET object_id = $2 WHERE object_id = $1", ours, foreign)
    return foreign


@plants("idempotency_key", "req_other")
def a_key_with_no_answer(shop):
    return damage(shop, shop.pay(), "UPDATE idempotency_keys SET request = 'req_other' WHERE object_id = $1")


@plants("card_not_in_vault", "no card")
def a_card_gone_from_the_vault(shop):
    token = stored.method(shop.stack, card := shop.card())["card"]["token"]
    sql(shop, "DELETE FROM cards WHERE token = $1", token, store="vault")
    return card


def _evidence(shop, intent):
    return stored.records(shop.stack, intent.id)[2]["evidence"]


@plants("callback_altered", "does not have this hash")
def an_edited_callback(shop):
    evidence = _evidence(shop, disputed(shop))
    sql(shop, "UPDATE callbacks SET body = body || ' ' WHERE hash = $1", evidence, store="control")
    return evidence


@plants("evidence_missing", "record 3")
def a_lost_callback(shop):
    sql(shop, "DELETE FROM callbacks WHERE hash = $1", _evidence(shop, intent := disputed(shop)), store="control")
    return intent.id


@plants("card_number", "log.packed")
def a_card_number_behind_an_escape(shop):
    return forge(shop, shop.pay(), lambda records: records[0].update(note=f"card:\n{VISA}"))


@plants("card_number", "log.packed")
def a_reference_that_turns_out_to_be_the_payments_own_card(shop):
    number = "5425233430109903"
    intent = shop.create(metadata={"order_id": number})
    return shop.intents.confirm(intent.id, {"payment_method": shop.card(number)}).id


@plants("card_number", "notes.said")
def a_card_number_in_a_table_that_is_new(shop):
    sql(shop, "CREATE TABLE notes AS SELECT 'note_1' AS id, '4242 4242 4242 4242' AS said", store="control")
    sql(shop, "GRANT SELECT ON notes TO PUBLIC", store="control")
    return "note_1"


@plants("card_number", "callback_events.intent")
def a_card_number_where_an_id_should_be(shop):
    [(place,)] = sql(shop, "INSERT INTO callback_events VALUES ('card_a 1', $1) RETURNING ctid::text", VISA)
    return place


@plants("double_charge", "2 live charges")
def a_second_charge(shop):
    intent = shop.pay()
    return charge_again(shop, intent.id, sibling(intent.latest_charge))


@plants("sent_twice", "2 times")
def an_open_attempt_sent_again(shop):
    intent = shop.pay("pm_card_resetApproved")
    return charge_again(shop, intent.id, intent.latest_charge)


@plants("money_after_the_end", "failed, yet")
def money_on_a_declined_attempt(shop):
    intent = refused(shop.pay, "pm_card_chargeDeclined", status=402).payment_intent
    return charge_again(shop, intent.id, intent.latest_charge)


@plants("unrecorded_operation", "no shard does")
def a_charge_for_no_payment(shop):
    intent = shop.pay()
    return charge_again(shop, sibling(intent.id), sibling(intent.latest_charge))


@plants("over_refunded", "refunded 2000")
def a_refund_beyond_the_capture(shop):
    return call_provider_directly(shop, shop.pay().id, "refund", "re_1", amount=2_000)


@plants("journal_differs", "voided with 0 captured in the journal")
def a_hold_that_the_provider_released(shop):
    return call_provider_directly(shop, shop.pay(capture_method="manual").id, "void", "op_1")


@plants("not_approved", "no approval")
def success_that_the_provider_never_gave(shop):
    intent = shop.scripted(decision="ignore")
    return forge(shop, intent, lambda records: part(records[-1], "authorize").update(state="succeeded"))


def paid_session(shop):
    checkout.pay(shop, session := checkout.new_session(shop))
    return checkout.intent_of(shop, session)


@plants("checkout_session", "is expired while it is succeeded")
def a_paid_session_that_expired(shop):
    return forge(shop, paid_session(shop), lambda records: records[-1]["intent"]["session"].update(stage="expired"))


@plants("checkout_session", "when its session was over")
def an_attempt_after_its_sessions_time(shop):
    return forge(shop, paid_session(shop), lambda records: records[0]["intent"]["session"].update(expires_ms=1))


@plants("checkout_session", "not the total of its line items")
def a_line_item_that_was_not_charged(shop):
    session = checkout.new_session(shop)
    forge(shop, session, lambda records: records[0]["subject"]["items"][0].update(quantity=2))
    return session.payment_intent


@plants("timer", "nothing will expire it")
def a_session_without_its_timer(shop):
    intent = checkout.intent_of(shop, checkout.new_session(shop))
    return damage(shop, intent, "UPDATE intents SET expire_at_ms = NULL WHERE id = $1")


@plants("row_differs", "in status_key")
def a_paid_session_listed_as_open(shop):
    return damage(
        shop, paid_session(shop), "UPDATE checkout_sessions SET status_key = merchant || ' open' WHERE intent = $1"
    )


@plants("row_differs", "in active")
def a_price_missing_from_the_active_ones(shop):
    price = shop.v1.prices.create(checkout.line()["price_data"])
    return damage(shop, price, "UPDATE prices SET active = false WHERE id = $1")
