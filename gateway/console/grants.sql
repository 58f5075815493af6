-- All that the console's login may do in the books. It appends what two operators have approved, for the poster to
-- post. It cannot write an entry, and cannot call the functions that keep or replace a projection.
GRANT SELECT ON ALL TABLES IN SCHEMA public TO :console;
GRANT INSERT ON approvals, log, settlement_accounts, payout_releases TO :console;
GRANT INSERT (number, version, proposal) ON rule_activations TO :console;
GRANT UPDATE (owner, resolved_by) ON breaks TO :console;
GRANT UPDATE (owner, outcome, closed_ms) ON payout_holds TO :console;
GRANT UPDATE (arrival_s, debited, credited, status, late_rejection, body) ON payouts TO :console;
GRANT UPDATE (approval) ON lost_runs TO :console;
GRANT UPDATE (retry, dismissed_by) ON parked TO :console;
-- For accepting a settlement line, which withdraws its break, and for canceling a sweep, which opens one.
GRANT UPDATE (state, item, seq, gross, cost) ON settlement_lines TO :console;
GRANT INSERT (id, origin, provider, currency, amount, cause, line, about, opened_ms), UPDATE (withdrawn_ms) ON breaks TO :console;
