-- Entries are appended in the order of their numbers, so a BRIN index finds them. Unlike a B-tree it is not written
-- for each row, which was a third of an entry's write-ahead log. Building one reads every row, so a ledger that has
-- entries already keeps its B-tree. The same statements read both.
--
-- After a vacuum, a new row may fill a gap in an old page. A summary of several intervals keeps that row apart, where
-- one of a single interval would make every later search read the page.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM all_entries) THEN
        DROP INDEX entries_number_idx, archive.entries_number_idx;
        CREATE INDEX entries_number_idx ON entries
            USING brin (number int8_minmax_multi_ops (values_per_range = 8)) WITH (pages_per_range = 16);
        CREATE INDEX entries_number_idx ON archive.entries
            USING brin (number int8_minmax_multi_ops (values_per_range = 8)) WITH (pages_per_range = 16);
    END IF;
END $$;

-- Every search reads the ranges of pages that have no summary, and every insert into a range that has one rewrites it.
-- So each full range is given one, and the last is left without. This passes over a table that is being vacuumed,
-- since a vacuum ends by doing the same.
CREATE FUNCTION summarize_entries(day date) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    range_pages CONSTANT integer := 16;
    spare_pages CONSTANT integer := 64;  -- COPY adds up to this many ahead of need
    part regclass;
    its_index regclass;
    page bigint;
    last_row tid;
BEGIN
    FOR part, its_index IN
        SELECT indrelid, indexrelid
        FROM pg_inherits JOIN pg_index ON indrelid = inhrelid JOIN pg_class ON pg_class.oid = indexrelid
        WHERE inhparent = to_regclass('partitions.entries_' || to_char(day, 'YYYYMMDD'))
          AND relam = (SELECT oid FROM pg_am WHERE amname = 'brin')
    LOOP
        BEGIN
            EXECUTE format('LOCK %s IN SHARE UPDATE EXCLUSIVE MODE NOWAIT', part);
        EXCEPTION WHEN lock_not_available THEN
            CONTINUE;
        END;
        page := greatest(pg_relation_size(part) / current_setting('block_size')::integer - 1 - spare_pages, 0);
        EXECUTE format('SELECT max(ctid) FROM %s WHERE ctid >= $1', part) INTO last_row USING format('(%s,0)', page)::tid;
        page := coalesce((last_row::text::point)[0]::bigint, page) - range_pages;
        IF page < 0 THEN
            PERFORM brin_desummarize_range(its_index, 0);  -- a new index has a summary of its first range
        END IF;
        WHILE page >= 0 AND brin_summarize_range(its_index, page) > 0 LOOP
            page := page - range_pages;
        END LOOP;
    END LOOP;
END $$;

-- Until a day's tables have been analysed, the planner would rather read them whole than use a BRIN index, and
-- would start parallel workers, which takes several times as long as the search.
CREATE FUNCTION entries_between(days date[], low bigint, high bigint) RETURNS SETOF all_entries LANGUAGE plpgsql STABLE
SET search_path = public, pg_temp SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off
SET work_mem = '32MB' SET max_parallel_workers_per_gather = 0 AS $$
BEGIN
    RETURN QUERY SELECT * FROM all_entries WHERE period = ANY (days) AND number BETWEEN low AND high;
END $$;

REVOKE ALL ON FUNCTION summarize_entries FROM PUBLIC;
GRANT EXECUTE ON FUNCTION summarize_entries TO :runtime;
