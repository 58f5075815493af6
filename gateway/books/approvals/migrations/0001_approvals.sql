-- What became of each approval. A row commits with its effect, and its key makes that happen once.
CREATE TABLE approvals (
    proposal text COLLATE "C" PRIMARY KEY,
    kind text NOT NULL,
    evidence json NOT NULL,  -- the signed approval
    done boolean NOT NULL,  -- otherwise it is void for good
    why_void text NOT NULL DEFAULT '',
    at_ms bigint NOT NULL
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON approvals EXECUTE FUNCTION refuse_change();

-- Raises unless the approval was carried out.
CREATE FUNCTION carried_out_content(proposal_id text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = public, pg_temp AS $$
DECLARE
    content jsonb := (SELECT evidence->>'content' FROM approvals WHERE proposal = proposal_id AND done);
BEGIN
    IF content IS NULL THEN
        RAISE check_violation USING MESSAGE = format('the approval of %s is void, or was never carried out', proposal_id);
    END IF;
    RETURN content;
END $$;

GRANT SELECT, INSERT ON approvals TO :runtime;
