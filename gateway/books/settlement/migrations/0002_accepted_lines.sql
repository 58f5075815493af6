-- Each change of a line's gross, with the approval that it rests on. The poster verifies that one's signature.
CREATE TABLE accepted_lines (
    line text COLLATE "C" NOT NULL,  -- the subject of its records
    gross bigint NOT NULL,
    proposal text COLLATE "C" NOT NULL
);
CREATE INDEX accepted_lines_line ON accepted_lines (line);
GRANT SELECT ON accepted_lines TO :runtime;

CREATE OR REPLACE FUNCTION check_acceptance() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    INSERT INTO accepted_lines
    SELECT 'line_' || lpad(NEW.id::text, 12, '0'), NEW.gross, proposal FROM approvals
    WHERE done AND kind = 'settlement.acceptance'
      AND (evidence->>'content')::jsonb @> jsonb_build_object('accepts', NEW.id, 'gross', NEW.gross)
    ORDER BY at_ms DESC LIMIT 1;
    IF NOT FOUND OR NEW.gross - NEW.cost <> OLD.gross - OLD.cost THEN
        RAISE check_violation USING MESSAGE = 'a line keeps its net, and its gross unless two operators accepted it';
    END IF;
    RETURN NEW;
END $$;

-- Earlier acceptances, since the poster may not have reached their records yet.
INSERT INTO accepted_lines
SELECT 'line_' || lpad(id::text, 12, '0'), gross, proposal FROM approvals, LATERAL (
    SELECT id, gross FROM settlement_lines
    WHERE id = substring(evidence->>'content' FROM '"accepts" *: *([0-9]{1,18})')::bigint OFFSET 0
) AS line
WHERE done AND kind = 'settlement.acceptance';
