"""Prometheus's own tool runs each alert over series that should fire it, and over some that should not."""

import re
import subprocess
from importlib import import_module

import pytest
import yaml
from prometheus_client import REGISTRY

from gateway.cli.roles import ROLES
from loadtests.harness.servers import system_program
from loadtests.harness.stack import ROOT
from tests.support.deployment import DEPLOY, RULES, read_yaml

ALL_RULES = [rule for group in read_yaml(RULES.read_text())[0]["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in ALL_RULES if "alert" in rule}
MINUTES = 300  # of each series, at one sample a minute
FROM_SCRAPING = {"job", "role", "track", "le"}


def level(series, firing, quiet=0, **others):
    return [{series: f"{value}+0x{MINUTES}"} | others for value in (firing, quiet)]


def share(part, rest, firing, quiet):
    """Two counters that together gain 1,000 a minute."""
    return [{part: f"0+{each}x{MINUTES}", rest: f"0+{1_000 - each}x{MINUTES}"} for each in (firing, quiet)]


def event(series):
    """The first of its kind has just happened, or it happened long ago."""
    return [{series: "_x55 1+0x10"}, {series: f"1+0x{MINUTES}"}]


def slow(name, bound):
    def buckets(over):
        counts = {bound: 1_000 - over, bound * 5: 1_000, "+Inf": 1_000}
        return {f'{name}_bucket{{le="{le}"}}': f"0+{each}x{MINUTES}" for le, each in counts.items()}

    return [buckets(50), buckets(5)]


def calls(outcome):
    return f'provider_calls_total{{provider="p", step="authorize", outcome="{outcome}"}}'


def requests(status, track="stable"):
    return f'api_request_seconds_count{{status="{status}", track="{track}"}}'


def up(*roles):
    return {f'up{{job="tillgate", role="{role}"}}': f"1+0x{MINUTES}" for role in roles}


STEADY = f"0+1000x{MINUTES}"
CASES = {
    "RoleDown": level('up{job="tillgate"}', 0, 1),
    "RoleMissing": [up("api", "cde", "scheduler", "dispatcher"), up(*ROLES)],
    "DependencyDown": level('check_passing{check="books"}', 0, 1),
    "ApiErrors": share(requests(503), requests(402), 20, 5),
    "ApiSlow": slow("api_request_seconds", 3),
    "CanaryWorse": [
        each | {requests(200): STEADY} for each in share(requests(500, "canary"), requests(200, "canary"), 5, 0)
    ],
    "UnknownOutcomes": share(calls("unknown"), calls("approved"), 30, 10),
    "ApprovalsLow": [
        {calls("approved"): "0+900x40 36000+0x30", calls("hard_decline"): "0+100x40 4000+1000x30"},
        {calls("approved"): "0+300x70", calls("hard_decline"): "0+700x70"},
    ],
    "ProviderSlow": level('provider_latency_seconds{provider="p"}', 5, 1),
    "BreakerOpen": level('breakers_open{provider="p", method="card"}', 1),
    "NoProvider": event('routing_unrouted_total{method="card"}'),
    "ProcessingMany": level('pending_payments{shard="0"}', 1_001, 900),
    "ProcessingOld": level('oldest_pending_seconds{shard="0"}', 100_000, 86_400),
    "CallbacksRefused": share('callbacks_total{handling="forged"}', 'callbacks_total{handling="applied"}', 1, 0),
    "ContradictedPayments": event('ignored_transitions_total{source="callback"}'),
    "PosterMissing": level("poster_on_duty", 0, 1),
    "PostingLag": slow("posting_lag_seconds", 60),
    "UnpostedRecordOld": level("oldest_unposted_age_seconds", 901, 60),
    "RecordsParked": level("parked_records", 1),
    "PosterRefusedItself": [{"poster_duty_faults_total": "0+0x55 1+0x10"}, {"poster_duty_faults_total": "0+0x65"}],
    "RecordUnreadable": level('unreadable_records{reader="dispatcher", log="shard 0"}', 1),
    "LogWentBack": level('log_went_back{log="shard 0"}', 1),
    "ProjectionsDiffer": level("projection_differences", 1),
    "ProjectionsNotCompared": level("projection_comparison_age_seconds", 9 * 86_400, 7 * 86_400),
    "ApprovalsStuck": level("stuck_approvals", 1),
    "KafkaStalled": level('kafka_wait_seconds{log="shard 0"}', 301, 30),
    "KafkaDroppedRecords": event('kafka_dropped_pages_total{log="shard 0"}'),
    "BreaksOverdue": level("overdue_breaks", 1),
    "BreakValueHigh": level('open_break_value{currency="usd"}', 1_000_001, 500, open_breaks=f"400+0x{MINUTES}"),
    "ProviderDisagrees": share('reconciliations_total{provider="p", verdict="applied"}', calls("approved"), 20, 3),
    "SettlementSourceDown": level('settlement_source_down{provider="p"}', 1),
    "SettlementFileRefused": level('refused_settlement_files{provider="p"}', 1),
    "SettlementFileOverdue": level('settlement_file_overdue{provider="p"}', 1),
    "SettlementUnfinished": level('waiting_settlement_lines{provider="p"}', 1, unfinished_batches=f"0+0x{MINUTES}"),
    "PaymentsUnsettled": level('unsettled_items{provider="p"}', 1),
    "DepositOverdue": level('overdue_deposits{provider="p"}', 1),
    "BooksNotProved": level("books_proved", 0, 1),
    "BooksNotClosed": level("books_closed_until_seconds", 1, 86_400),
    "StoreClosed": level('store_closed{store="shard 0"}', 1),
    "BooksRestored": level("books_restored", 1),
    "CashDiffers": level("books_proved", 0, 1, cash_difference_minor=f"-5+0x{MINUTES}"),
    "CashShort": level('cash_shortfall_minor{currency="usd"}', 1),
    "BankFilesStuck": level("bank_files_refused", 1, bank_statements_waiting=f"0+0x{MINUTES}"),
    "PayoutReviewOverdue": level("payout_holds_overdue", 1),
    "PayoutsUnsent": level("payouts_unsent", 1),
    "PayoutsUnconfirmed": level("payouts_unconfirmed", 1),
    "PayoutsRejectedLate": level("payouts_rejected_after_payment", 1),
    "PayoutsSkipped": level("payouts_skipped", 1),
    "SanctionsListOld": level("sanctions_list_age_seconds", 8 * 86_400, 86_400),
    "EventsLate": level('event_lag_seconds{shard="0"}', 61, 1),
    "WebhooksFailing": share(
        'webhook_attempts_total{result="timeout"}', 'webhook_attempts_total{result="succeeded"}', 950, 500
    ),
    "EndpointDisabled": event("webhook_endpoints_disabled_total"),
    "HostContractBreached": level("host_contract_breaches", 1),
    "DeadLetters": event('account_updates_total{classification="DeadLetter"}'),
    "RuleSweepSlow": level("rule_sweep_running", 1),
    "SearchBehind": level("search_lag_decisions", 10_001, 50),
    "ConvergenceStalled": level('convergence_log_stalled{log="shard 0"}', 1),
    "AttemptsFlagged": event('convergence_flags_total{flag="LateSignal"}'),
    "AttemptsIndeterminate": share(
        'convergence_changes_total{state="Indeterminate"}', 'convergence_changes_total{state="Settled"}', 60, 10
    ),
    "ElevationsMany": level("elevations_last_day", 101, 20),
}
# When each is looked at, if not after 62 minutes, and the minutes between its samples.
LATER = {"BooksNotProved": (242, 1), "BooksNotClosed": (29 * 60, 6)}


@pytest.fixture(scope="module")
def promtool():
    program = system_program("promtool", "prometheus")

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def named(series):
    return series if series.startswith("up{") else f"tillgate_{series}"


def test_the_rules_and_both_configurations_are_valid(promtool, tmp_path):
    promtool("check", "rules", "--lint-fatal", RULES)
    [in_kubernetes] = read_yaml((DEPLOY / "prometheus/kubernetes.yaml").read_text())
    del in_kubernetes["scrape_configs"][0]["kubernetes_sd_configs"]  # which Debian builds promtool without
    (tmp_path / "kubernetes.yaml").write_text(yaml.dump(in_kubernetes))
    promtool("check", "config", DEPLOY / "prometheus/compose.yaml", tmp_path / "kubernetes.yaml")


def trial(names, fires):
    series = {each: values for name in names for each, values in CASES[name][not fires].items()}
    minute, interval = LATER.get(names[0], (62, 1))
    return {
        "interval": f"{interval}m",
        "input_series": [{"series": named(each), "values": values} for each, values in series.items()],
        "promql_expr_test": [
            {
                "expr": f'count(ALERTS{{alertname="{name}", alertstate="firing"}})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
            }
            for name in names
        ],
    }


def test_each_alert_can_fire_and_can_stay_quiet(promtool, tmp_path):
    assert CASES.keys() == ALERTS.keys()
    # A trial is slow to set up, so the alerts that have their series to themselves share one.
    apart = [name for name, rule in ALERTS.items() if name in LATER or "tillgate:" in rule["expr"]]
    for names in ([name for name in ALERTS if name not in apart], *([name] for name in apart)):
        rules = [rule for rule in ALL_RULES if "record" in rule or rule["alert"] in names]
        (file := tmp_path / f"{names[0]}.rules").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
        trials = [trial(names, fires) for fires in (True, False)]
        file.with_suffix(".test").write_text(yaml.dump({"rule_files": [file.name], "tests": trials}))
    promtool("test", "rules", *tmp_path.glob("*.test"))


def test_the_cases_use_only_labels_that_the_metrics_have():
    imported_on_use = "gateway.events.kafka.log", "gateway.storage.restores.guard"
    for module in (*(entry.module for entry in ROLES.values()), *imported_on_use):
        import_module(module)
    for series in {each for cases in CASES.values() for case in cases for each in case if not each.startswith("up{")}:
        metric = REGISTRY._names_to_collectors[named(series).partition("{")[0]]
        assert set(re.findall(r'(\w+)="', series)) <= {*metric._labelnames, *FROM_SCRAPING}, series


def test_the_runbook_has_an_entry_for_each_alert_and_no_other():
    runbook = (ROOT / "docs/operators/runbook.md").read_text()
    paragraph = r"\n(?:[^#\n].*\n)+"  # an entry has two: what happened, and what to do
    entries = re.findall(rf"^### (\w+)\n{paragraph}{paragraph}", runbook, re.MULTILINE)
    assert entries == list(ALERTS)
