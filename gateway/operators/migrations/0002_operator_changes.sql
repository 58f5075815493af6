-- What a restore of this store must not undo. Gifts are recorded too, or too few operators might be left to reopen it.
CREATE TRIGGER recorded AFTER INSERT OR UPDATE ON operators FOR EACH ROW
    EXECUTE FUNCTION record_change('operator', 'name', 'roles', 'founder', 'proposal', 'removed', 'signature');
CREATE TRIGGER recorded AFTER INSERT OR UPDATE ON operator_credentials FOR EACH ROW
    EXECUTE FUNCTION record_change('credential', 'digest', 'operator', 'revoked', 'signature');
CREATE TRIGGER recorded AFTER UPDATE OF revoked ON passkeys FOR EACH ROW
    EXECUTE FUNCTION record_change('passkey', 'id');
CREATE TRIGGER recorded AFTER INSERT ON verdicts FOR EACH ROW WHEN (NOT NEW.approved)
    EXECUTE FUNCTION record_change('rejection', 'proposal', 'operator');

-- The losses after which the recorded changes have been applied again. Until then, no operator is authenticated.
CREATE TABLE recovered_losses (
    run uuid PRIMARY KEY REFERENCES lost_runs,
    done text[] NOT NULL DEFAULT '{}'  -- in words, for those who reopen the store
);
GRANT SELECT, INSERT, UPDATE (done) ON recovered_losses TO :runtime;

-- A restore may have lost an operator's proposal too. The signature on their roles then shows that it was approved.
CREATE OR REPLACE FUNCTION check_new_operator() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    content jsonb := approved_content(NEW.proposal, 'operator.add', 'admin');
BEGIN
    IF (content->>'name' IS DISTINCT FROM NEW.name OR content->'roles' IS DISTINCT FROM to_jsonb(NEW.roles))
       AND NOT EXISTS (SELECT FROM changes, lost_runs
                       WHERE store = '' AND subject = NEW.name AND kind = 'operator' AND approval IS NULL) THEN
        RAISE check_violation USING MESSAGE = 'no approved proposal adds this operator';
    END IF;
    RETURN NEW;
END $$;
