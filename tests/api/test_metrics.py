"""What an operator sees of the api."""

import asyncio
import json
import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.api import metrics
from gateway.api.metrics import RequestTimes
from loadtests.harness.stack import get, wait_for


def test_every_worker_reports_the_requests_of_all(shop):
    labels = {"method": "GET", "route": "/v1/refunds/{id}", "status": "404"}

    def counted():
        families = text_string_to_metric_families(get(shop.stack.info["ops"]["api"] + "/metrics"))
        samples = [sample for family in families for sample in family.samples if sample.labels == labels]
        return sum(sample.value for sample in samples if sample.name == "tillgate_api_request_seconds_count")

    before = counted()
    for _ in range(30):  # each on a new connection, so both workers get some
        shop.request("GET", "/v1/refunds/re_nothing")
    wait_for(lambda: counted() >= before + 30)
    assert {counted() for _ in range(8)} == {before + 30}


async def test_times_that_are_published_in_bulk_count_as_they_would_one_by_one():
    times, draw = RequestTimes(), random.Random(1)
    for seconds in (0, 0.005, 0.25, 20, 21, *(draw.randrange(4096) / 1024 for _ in range(200))):
        times.observe("GET", "in bulk", 200, seconds)
        metrics._REQUESTS.labels("GET", "one by one", 200).observe(seconds)
    await asyncio.sleep(2 * metrics.PUBLISH_AFTER_S)
    [family] = metrics._REQUESTS.collect()
    in_bulk, one_by_one = (
        [each.value for each in family.samples if each.labels["route"] == route and "_created" not in each.name]
        for route in ("in bulk", "one by one")
    )
    assert (in_bulk, in_bulk[-2]) == (pytest.approx(one_by_one), 205)


def test_a_log_line_carries_the_id_of_its_request(shop):
    answer = shop.call_back(b"not an event")
    request_id = answer.headers["Request-Id"]
    [line] = wait_for(lambda: [line for line in shop.stack.logs().splitlines() if request_id in line])
    assert json.loads(line).items() >= {"role": "api", "event": "callback unreadable", "level": "error"}.items()
