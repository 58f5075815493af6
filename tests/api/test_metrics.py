"""What an operator sees of the api."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.stack import get, wait_for


def test_every_worker_reports_the_requests_of_all(shop):
    labels = {"method": "GET", "route": "/v1/refunds/{id}", "status": "404"}

    def counted():
        families = text_string_to_metric_families(get(shop.stack.info["ops"]["api"] + "/metrics"))
        samples = [sample for family in families for sample in family.samples if sample.labels == labels]
        return sum(sample.value for sample in samples if sample.name == "tillgate_api_request_seconds_count")

    before = counted()
    for _ in range(30):  # each on a new connection, so both workers get some
        shop.request("GET", "/v1/refunds/re_nothing")
    assert {counted() for _ in range(8)} == {before + 30}


def test_a_log_line_carries_the_id_of_its_request(shop):
    answer = shop.call_back(b"not an event")
    request_id = answer.headers["Request-Id"]
    [line] = wait_for(lambda: [line for line in shop.stack.logs().splitlines() if request_id in line])
    assert json.loads(line).items() >= {"role": "api", "event": "callback unreadable", "level": "error"}.items()
