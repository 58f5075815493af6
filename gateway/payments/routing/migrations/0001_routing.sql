-- `body` is canonical JSON, and the id is its hash.
CREATE TABLE routing_policies (
    id text COLLATE "C" PRIMARY KEY,
    body text NOT NULL,
    stored_ms bigint NOT NULL DEFAULT business_now_ms(),
    CONSTRAINT content_addressed CHECK (id = 'pol_' || left(encode(sha256(convert_to(body, 'UTF8')), 'hex'), 24))
);

-- The last row names the active policy. With none, the built-in one is.
CREATE TABLE routing_activations (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    policy text COLLATE "C" NOT NULL REFERENCES routing_policies,
    proposal text COLLATE "C" NOT NULL UNIQUE REFERENCES verdicts,
    at_ms bigint NOT NULL DEFAULT business_now_ms()
);

CREATE FUNCTION check_activation() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF approved_content(NEW.proposal, 'routing.activate', 'routing')->>'policy' IS DISTINCT FROM NEW.policy THEN
        RAISE check_violation USING MESSAGE = 'no approved proposal activates this policy';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER approved BEFORE INSERT ON routing_activations FOR EACH ROW EXECUTE FUNCTION check_activation();

CREATE TABLE routing_drains (provider text COLLATE "C" PRIMARY KEY);

CREATE TRIGGER kept BEFORE UPDATE OR DELETE OR TRUNCATE ON routing_policies EXECUTE FUNCTION refuse_change();
CREATE TRIGGER kept BEFORE UPDATE OR DELETE OR TRUNCATE ON routing_activations EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT (id, body) ON routing_policies TO :runtime;
GRANT SELECT, INSERT (policy, proposal) ON routing_activations TO :runtime;
GRANT SELECT, INSERT, DELETE ON routing_drains TO :runtime;
