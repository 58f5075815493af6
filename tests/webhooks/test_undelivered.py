"""`delivery_success=false`. test_faults.py has the deliveries that are given up, which takes days."""

from loadtests.harness.stack import wait_for
from tests.support.shop import Shop, refused
from tests.webhooks.merchant_view import caught_up, listed
from tests.webhooks.receiver import Receiver


def test_only_the_events_that_an_endpoint_still_waits_for_are_listed_by_type_and_in_pages(stack):
    shop, other = Shop(stack, fresh=True), Shop(stack, fresh=True)
    with Receiver(500) as broken, Receiver(500) as also_broken, Receiver() as healthy:
        waiting = [broken.listen(shop, "customer.updated", "charge.*"), also_broken.listen(shop, "charge.*")]
        sound = healthy.listen(shop)
        shop.pay()
        customer = shop.v1.customers.create()
        for number in range(12):
            shop.v1.customers.update(customer.id, {"name": f"Buyer {number}"})
        shop.pay()
        caught_up(shop)
        owed = listed(shop, **{"types[]": ["customer.updated", "charge.succeeded"]})
        assert len(owed) == 14
        wait_for(lambda: listed(shop, delivery_success="false") == owed)
        assert listed(shop, delivery_success="false", limit=3) == owed
        assert listed(shop, delivery_success="false", limit=1, type="charge.*") == [owed[0], owed[-1]]
        onward = {"delivery_success": False, "limit": 1, "ending_before": owed[0]["id"], "type": "charge.*"}
        assert [each.id for each in shop.v1.events.list(onward).auto_paging_iter()] == [owed[-1]["id"]]
        assert listed(other, delivery_success="false") == []
        assert refused(shop.v1.events.list, {"delivery_success": True}).param == "delivery_success"

        shop.v1.webhook_endpoints.delete(waiting[0].id)
        assert listed(shop, delivery_success="false") == [owed[0], owed[-1]]
        for endpoint in (waiting[1], sound):
            shop.v1.webhook_endpoints.delete(endpoint.id)
