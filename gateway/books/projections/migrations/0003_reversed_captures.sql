-- No release will come for a capture that is reversed. So the reversal releases the charge's line and its own, which
-- cancel out.

CREATE OR REPLACE FUNCTION project_releases(low bigint, high bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    release record;
BEGIN
    FOR release IN
        SELECT number, at_ms, merchant, currency, CASE kind WHEN 'funds_released' THEN covers ELSE source || ' '
            || left(encode(sha256(convert_to(concat_ws(' ', event_id, merchant, currency, true), 'UTF8')), 'hex'), 24)
        END AS covers, coalesce((
            SELECT mark.number FROM payout_marks AS mark
            WHERE mark.merchant = posted.merchant AND mark.currency = posted.currency AND mark.number < posted.number
            ORDER BY mark.number DESC LIMIT 1), 0) AS cycle
        FROM transactions AS posted WHERE number BETWEEN low AND high AND kind IN ('funds_released', 'capture_reversed')
        ORDER BY number
    LOOP
        -- Only the first condition can use an index.
        UPDATE lines SET cycle = release.cycle, available_ms = release.at_ms
        WHERE id = ANY (ARRAY(SELECT 'txn_' || split_part(string_to_table(release.covers, ' '), '_', -1)))
          AND cycle IS NULL AND number + 0 <= release.number
          AND (merchant, currency) IS NOT DISTINCT FROM (release.merchant, release.currency);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION project(version integer) RETURNS void LANGUAGE plpgsql
SET search_path = public, pg_temp SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    low bigint; high bigint; first_day date; last_day date; pays boolean; releases boolean;
BEGIN
    PERFORM set_config('search_path', format('projections_%s, public, pg_temp', version), true);
    SELECT through + 1 INTO STRICT low FROM progress FOR UPDATE;
    SELECT max(number), min(period), max(period), bool_or(kind = 'payout_instructed'),
           bool_or(kind IN ('funds_released', 'capture_reversed'))
    INTO high, first_day, last_day, pays, releases FROM transactions WHERE number >= low;
    IF high IS NULL THEN
        RETURN;
    END IF;
    IF pays THEN
        INSERT INTO payout_marks SELECT merchant, currency, number, source FROM transactions
        WHERE number BETWEEN low AND high AND kind = 'payout_instructed';
    END IF;
    PERFORM project_entries(low, high, first_day, last_day);
    IF releases THEN
        PERFORM project_releases(low, high);
    END IF;
    UPDATE progress SET through = high;
END $$;
