# Each alert has an entry of the same name in docs/operators/runbook.md. Targets need the labels job="tillgate" and role.
# A counter with labels first appears at 1, which increase() cannot see, so rare events also look for a new series.
groups:
  - name: Processes
    rules:
      - alert: RoleDown
        expr: up{job="tillgate"} == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "A process does not answer"}
      - alert: RoleMissing
        expr: |
          absent(up{job="tillgate", role="api"})
          or absent(up{job="tillgate", role="cde"})
          or absent(up{job="tillgate", role="resolver"})
          or absent(up{job="tillgate", role="scheduler"})
          or absent(up{job="tillgate", role="dispatcher"})
        for: 10m
        labels: {severity: page}
        annotations: {summary: "No process of a role is being watched"}
      - alert: DependencyDown
        expr: min by (role, check) (tillgate_check_passing) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "A role cannot reach a store, its keys or the CDE, or a store's disk is full"}
  - name: The buyer's path
    rules:
      - record: tillgate:attempts:rate5m
        expr: sum by (provider) (rate(tillgate_provider_calls_total{step="authorize"}[5m]))
      - record: tillgate:approved:ratio5m
        expr: |
          (sum by (provider) (rate(tillgate_provider_calls_total{step="authorize", outcome="approved"}[5m]))
            or 0 * tillgate:attempts:rate5m) / tillgate:attempts:rate5m
      - record: tillgate:unknown:ratio5m
        expr: |
          sum by (provider) (rate(tillgate_provider_calls_total{step="authorize", outcome="unknown"}[5m]))
          / tillgate:attempts:rate5m
      - record: tillgate:api_errors:ratio5m
        expr: |
          (sum by (track) (rate(tillgate_api_request_seconds_count{status=~"5.."}[5m]))
            or 0 * sum by (track) (rate(tillgate_api_request_seconds_count[5m])))
          / sum by (track) (rate(tillgate_api_request_seconds_count[5m]))
      - record: tillgate:api_seconds:p99
        expr: histogram_quantile(0.99, sum by (le) (rate(tillgate_api_request_seconds_bucket[5m])))
      - alert: ApiErrors
        expr: tillgate:api_errors:ratio5m > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of requests fail with a 5xx"}
      - alert: ApiSlow
        expr: tillgate:api_seconds:p99 > 3
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The slowest 1% of requests take over 3 s"}
      - alert: CanaryWorse
        expr: |
          tillgate:api_errors:ratio5m{track="canary"}
          > ignoring (track) (2 * tillgate:api_errors:ratio5m{track="stable"} + 0.001)
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The canary fails more requests than the stable version"}
      - alert: UnknownOutcomes
        expr: tillgate:unknown:ratio5m > 0.02
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 2% of a provider's attempts end unknown"}
      - alert: ApprovalsLow
        expr: |
          tillgate:approved:ratio5m < 0.5 * avg_over_time(tillgate:approved:ratio5m[1d])
          and tillgate:attempts:rate5m > 0.1
        for: 10m
        labels: {severity: page}
        annotations: {summary: "A provider approves under half of what it usually does"}
      - alert: ProviderSlow
        expr: max by (provider) (tillgate_provider_latency_seconds) > 4
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A provider takes half of its deadline on average"}
      - alert: BreakerOpen
        expr: max by (provider, method) (tillgate_breakers_open) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A provider's breaker stays open"}
      - alert: NoProvider
        expr: |
          increase(tillgate_routing_unrouted_total[10m]) > 0
          or (tillgate_routing_unrouted_total > 0 unless tillgate_routing_unrouted_total offset 10m)
        labels: {severity: page}
        annotations: {summary: "Attempts are declined because no provider is available"}
      - alert: ProcessingMany
        expr: sum(max by (shard) (tillgate_pending_payments)) > 1000
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Over 1,000 payments are processing"}
      - alert: ProcessingOld
        expr: max(tillgate_oldest_pending_seconds) > 26 * 3600
        labels: {severity: page}
        annotations: {summary: "A payment has been processing for over a day"}
      - alert: CallbacksRefused
        expr: sum by (provider, handling) (increase(tillgate_callbacks_total{handling=~"forged|unreadable"}[15m])) > 10
        labels: {severity: ticket}
        annotations: {summary: "A provider's callbacks are forged or unreadable"}
      - alert: ContradictedPayments
        expr: |
          increase(tillgate_ignored_transitions_total[1h]) > 0
          or (tillgate_ignored_transitions_total > 0 unless tillgate_ignored_transitions_total offset 1h)
        labels: {severity: ticket}
        annotations: {summary: "A provider contradicted a payment's state"}
  - name: The ledger
    rules:
      - record: tillgate:posting_lag_seconds:p99
        expr: histogram_quantile(0.99, sum by (le) (rate(tillgate_posting_lag_seconds_bucket[5m])))
      - alert: PosterMissing
        expr: absent(tillgate_poster_on_duty == 1)
        for: 5m
        labels: {severity: page}
        annotations: {summary: "No poster is on duty"}
      - alert: PostingLag
        expr: tillgate:posting_lag_seconds:p99 > 60
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Posting lag's p99 is over a minute"}
      - alert: UnpostedRecordOld
        expr: max(tillgate_oldest_unposted_age_seconds) > 900
        labels: {severity: page}
        annotations: {summary: "A record has waited 15 minutes to be posted"}
      - alert: RecordsParked
        expr: max(tillgate_parked_records) > 0
        labels: {severity: page}
        annotations: {summary: "Records cannot be posted"}
      - alert: PosterRefusedItself
        expr: |
          increase(tillgate_poster_duty_faults_total[1h]) > 0
          or (tillgate_poster_duty_faults_total > 0 unless tillgate_poster_duty_faults_total offset 1h)
        labels: {severity: page}
        annotations: {summary: "The books refused payouts that the poster made"}
      - alert: RecordUnreadable
        expr: max(tillgate_unreadable_records) > 0 or max(increase(tillgate_webhook_deliveries_held_total[10m])) > 0
        labels: {severity: page}
        annotations: {summary: "A reader cannot decode a log record"}
      - alert: LogWentBack
        expr: max by (log) (tillgate_log_went_back) > 0
        labels: {severity: page}
        annotations: {summary: "A shard lacks records that were read from it"}
      - alert: ProjectionsDiffer
        expr: max(tillgate_projection_differences) > 0
        labels: {severity: page}
        annotations: {summary: "Balances differ from a rebuild"}
      - alert: ProjectionsNotCompared
        expr: max(tillgate_projection_comparison_age_seconds) > 8 * 86400
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "The weekly comparison of balances has not run"}
      - alert: ApprovalsStuck
        expr: max(tillgate_stuck_approvals) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "An approval cannot be verified"}
      - alert: KafkaStalled
        expr: max by (log) (tillgate_kafka_wait_seconds) > 300
        labels: {severity: page}
        annotations: {summary: "Records are not coming through Kafka"}
      - alert: KafkaDroppedRecords
        expr: |
          increase(tillgate_kafka_dropped_pages_total[1h]) > 0
          or (tillgate_kafka_dropped_pages_total > 0 unless tillgate_kafka_dropped_pages_total offset 1h)
        labels: {severity: ticket}
        annotations: {summary: "Kafka dropped records before they were read"}
  - name: Settlement and breaks
    rules:
      - record: tillgate:disagreement:ratio1d
        expr: |
          sum by (provider) (increase(tillgate_reconciliations_total{verdict=~"applied|contradicted"}[1d]))
          / sum by (provider) (increase(tillgate_provider_calls_total{step="authorize"}[1d]))
      - alert: BreaksOverdue
        expr: max(tillgate_overdue_breaks) > 0
        labels: {severity: page}
        annotations: {summary: "A break has been open for too long"}
      - alert: BreakValueHigh
        expr: max by (currency) (tillgate_open_break_value) > 1000000
        for: 15m
        labels: {severity: page}
        annotations: {summary: "Open breaks exceed a million minor units"}
      - alert: ProviderDisagrees
        expr: tillgate:disagreement:ratio1d > 0.01
        labels: {severity: ticket}
        annotations: {summary: "Settlement files decide or contradict over 1% of a provider's payments"}
      - alert: SettlementSourceDown
        expr: max by (provider) (tillgate_settlement_source_down) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "A provider's files cannot be fetched"}
      - alert: SettlementFileRefused
        expr: max by (provider) (tillgate_refused_settlement_files) > 0
        labels: {severity: ticket}
        annotations: {summary: "A settlement file could not be imported"}
      - alert: SettlementFileOverdue
        expr: max by (provider) (tillgate_settlement_file_overdue) > 0
        labels: {severity: ticket}
        annotations: {summary: "A provider's next file is overdue"}
      - alert: SettlementUnfinished
        expr: |
          max by (provider) (tillgate_unfinished_batches) > 0
          or max by (provider) (tillgate_waiting_settlement_lines) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "An import is unfinished"}
      - alert: PaymentsUnsettled
        expr: max by (provider) (tillgate_unsettled_items) > 0
        labels: {severity: ticket}
        annotations: {summary: "Payments are in no settlement file"}
      - alert: DepositOverdue
        expr: max by (provider) (tillgate_overdue_deposits) > 0
        labels: {severity: page}
        annotations: {summary: "A provider's deposit has not reached the bank"}
  - name: The close and payouts
    rules:
      - alert: BooksNotProved
        expr: min(tillgate_books_proved) == 0
        for: 4h
        labels: {severity: page}
        annotations: {summary: "The books are not proved, so nobody is paid"}
      - alert: BooksNotClosed
        expr: time() - (max(tillgate_books_closed_until_seconds) > 0) > 28 * 3600
        labels: {severity: page}
        annotations: {summary: "Yesterday is not closed by 04:00 UTC"}
      - alert: StoreClosed
        expr: max by (store) (tillgate_store_closed) > 0
        labels: {severity: page}
        annotations: {summary: "A store has gone back, and waits for two operators to reopen it"}
      - alert: BooksRestored
        expr: max(tillgate_books_restored) > 0
        labels: {severity: page}
        annotations: {summary: "Payouts wait after a restore or a promotion"}
      - alert: CashDiffers
        expr: |
          max by (currency) (abs(tillgate_cash_difference_minor)) > 0
          and on () min(tillgate_books_proved) == 0
        labels: {severity: page}
        annotations: {summary: "The books' cash differs from the bank's, and they are not proved"}
      - alert: CashShort
        expr: max by (currency) (tillgate_cash_shortfall_minor) > 0
        labels: {severity: page}
        annotations: {summary: "Client cash does not cover merchants' money"}
      - alert: BankFilesStuck
        expr: |
          max(tillgate_bank_statements_waiting) > 0
          or max(tillgate_bank_files_refused) > 0
          or max(tillgate_bank_files_unfetched) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "A bank's file waits, was refused or cannot be fetched"}
      - alert: PayoutReviewOverdue
        expr: max(tillgate_payout_holds_overdue) > 0
        labels: {severity: page}
        annotations: {summary: "A held payout has waited a day"}
      - alert: PayoutsUnsent
        expr: max(tillgate_payouts_unsent) > 0
        labels: {severity: page}
        annotations: {summary: "Payouts have not reached the bank"}
      - alert: PayoutsUnconfirmed
        expr: max(tillgate_payouts_unconfirmed) > 0
        labels: {severity: ticket}
        annotations: {summary: "The bank has said nothing of payouts for five days"}
      - alert: PayoutsRejectedLate
        expr: max(tillgate_payouts_rejected_after_payment) > 0
        labels: {severity: ticket}
        annotations: {summary: "The bank rejected a payout that it had paid"}
      - alert: PayoutsSkipped
        expr: max(tillgate_payouts_skipped) > 0
        labels: {severity: ticket}
        annotations: {summary: "The last run passed over balances"}
      - alert: SanctionsListOld
        expr: max(tillgate_sanctions_list_age_seconds) > 7 * 86400
        labels: {severity: ticket}
        annotations: {summary: "The sanctions list is a week old, or there is none"}
  - name: Webhooks
    rules:
      - alert: EventsLate
        expr: max(tillgate_event_lag_seconds) > 60
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Events are made over a minute late"}
      - alert: WebhooksFailing
        expr: |
          sum(rate(tillgate_webhook_attempts_total{result!="succeeded"}[10m]))
          / sum(rate(tillgate_webhook_attempts_total[10m])) > 0.9
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Nearly all webhook posts fail"}
      - alert: EndpointDisabled
        expr: |
          increase(tillgate_webhook_endpoints_disabled_total[1h]) > 0
          or (tillgate_webhook_endpoints_disabled_total > 0 unless tillgate_webhook_endpoints_disabled_total offset 1h)
        labels: {severity: ticket}
        annotations: {summary: "A merchant's endpoint was disabled"}
  - name: Collections
    rules:
      - record: tillgate:convergence_delay_seconds:p90
        expr: histogram_quantile(0.9, sum by (le) (rate(tillgate_convergence_delay_seconds_bucket[1d])))
      - alert: HostContractBreached
        expr: max(tillgate_host_contract_breaches) > 0
        labels: {severity: page}
        annotations: {summary: "The host has not mended a Held account after K requests"}
      - alert: DeadLetters
        expr: |
          increase(tillgate_account_updates_total{classification="DeadLetter"}[1h]) > 0
          or (tillgate_account_updates_total{classification="DeadLetter"} > 0 unless tillgate_account_updates_total{classification="DeadLetter"} offset 1h)
        labels: {severity: ticket}
        annotations: {summary: "Account updates came with no readable identity"}
      - alert: RuleSweepSlow
        expr: max(tillgate_rule_sweep_running) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "A new rule version has not reached every account"}
      - alert: SearchBehind
        expr: max(tillgate_search_lag_decisions) > 10000
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "OpenSearch is behind"}
      - alert: ConvergenceStalled
        expr: max by (log) (tillgate_convergence_log_stalled) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Collections cannot follow a payment log"}
      - alert: AttemptsFlagged
        expr: |
          increase(tillgate_convergence_flags_total[1h]) > 0
          or (tillgate_convergence_flags_total > 0 unless tillgate_convergence_flags_total offset 1h)
        labels: {severity: ticket}
        annotations: {summary: "A payment's signals were late, missing, out of order or contradictory"}
      - alert: AttemptsIndeterminate
        expr: |
          sum(increase(tillgate_convergence_changes_total{state="Indeterminate"}[1d]))
          / sum(increase(tillgate_convergence_changes_total{state=~"Settled|Failed|Indeterminate"}[1d])) > 0.05
        labels: {severity: ticket}
        annotations: {summary: "Over 5% of attempts pass their deadline unresolved"}
  - name: Operators
    rules:
      - alert: ElevationsMany
        expr: max(tillgate_elevations_last_day) > 100
        labels: {severity: ticket}
        annotations: {summary: "Operators lifted the mask over 100 times in a day"}
