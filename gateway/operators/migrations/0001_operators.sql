CREATE FUNCTION business_now_ms() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint + CASE WHEN mode = 'live' THEN 0 ELSE offset_ms END
    FROM business_clock, installation
$$;

-- As a trigger, this stops the tables' owner too, whom a missing grant would not.
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE restrict_violation USING MESSAGE = format('%s is append-only: %s is refused', TG_TABLE_NAME, TG_OP);
END $$;

-- Each `signature` is the approvals key's, over what its row says. A row without a good one leads to no approval.

-- No row is ever deleted. So a name means one person for good, and the two founders' places never come free.
CREATE TABLE operators (
    name text COLLATE "C" PRIMARY KEY,
    roles text[] NOT NULL,
    founder smallint UNIQUE CHECK (founder IN (1, 2)),
    proposal text COLLATE "C" UNIQUE,
    removed boolean NOT NULL DEFAULT false,
    signature text NOT NULL DEFAULT '',
    CONSTRAINT founded_or_proposed CHECK ((founder IS NULL) <> (proposal IS NULL))
);

CREATE TABLE operator_credentials (
    digest text PRIMARY KEY,
    operator text COLLATE "C" NOT NULL REFERENCES operators,
    revoked boolean NOT NULL DEFAULT false,
    signature text NOT NULL DEFAULT ''
);

-- `content` is canonical JSON, kept as text so that its bytes are those that were approved.
CREATE TABLE proposals (
    id text COLLATE "C" PRIMARY KEY,
    kind text NOT NULL,
    role text NOT NULL,
    content text NOT NULL,
    reason text NOT NULL,
    proposer text COLLATE "C" NOT NULL REFERENCES operators,
    expires_ms bigint NOT NULL,
    signature text NOT NULL DEFAULT '',
    UNIQUE (id, proposer)
);
CREATE INDEX proposals_expiry ON proposals (expires_ms);  -- the pending ones are among the few that have not expired

CREATE TABLE verdicts (
    proposal text COLLATE "C" PRIMARY KEY,
    proposer text COLLATE "C" NOT NULL,
    operator text COLLATE "C" NOT NULL REFERENCES operators,
    approved boolean NOT NULL,
    at_ms bigint NOT NULL DEFAULT business_now_ms(),
    signature text NOT NULL DEFAULT '',
    signed_ms bigint NOT NULL DEFAULT 0,
    lapses_ms bigint NOT NULL DEFAULT 0,
    FOREIGN KEY (proposal, proposer) REFERENCES proposals (id, proposer),
    CONSTRAINT no_self_approval CHECK (NOT approved OR operator <> proposer)
);

CREATE FUNCTION check_approval() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    proposed proposals;
BEGIN
    SELECT * INTO proposed FROM proposals WHERE id = NEW.proposal;
    IF business_now_ms() >= proposed.expires_ms THEN
        RAISE check_violation USING MESSAGE = 'the proposal has expired';
    END IF;
    IF EXISTS (SELECT FROM operators
               WHERE name IN (NEW.operator, proposed.proposer) AND (removed OR proposed.role <> ALL (roles))) THEN
        RAISE check_violation USING MESSAGE = format('proposer and approver must both have the %s role', proposed.role);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER approval BEFORE INSERT ON verdicts FOR EACH ROW WHEN (NEW.approved) EXECUTE FUNCTION check_approval();

-- For the triggers of tables whose rows need a proposal. Null unless it is of this kind and role, and approved.
CREATE FUNCTION approved_content(proposal_id text, of_kind text, of_role text) RETURNS jsonb LANGUAGE sql AS $$
    SELECT content::jsonb FROM proposals JOIN verdicts ON proposal = id
    WHERE id = proposal_id AND kind = of_kind AND role = of_role AND approved
$$;

CREATE FUNCTION check_new_operator() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    content jsonb := approved_content(NEW.proposal, 'operator.add', 'admin');
BEGIN
    IF content->>'name' IS DISTINCT FROM NEW.name OR content->'roles' IS DISTINCT FROM to_jsonb(NEW.roles) THEN
        RAISE check_violation USING MESSAGE = 'no approved proposal adds this operator';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER proposed BEFORE INSERT ON operators
    FOR EACH ROW WHEN (NEW.founder IS NULL) EXECUTE FUNCTION check_new_operator();

-- The hashes of two codes, the proposer's and the approver's. Only both together get a credential, once.
CREATE TABLE enrolments (
    operator text COLLATE "C" PRIMARY KEY REFERENCES operators,
    proposer_code text NOT NULL,
    approver_code text NOT NULL,
    expires_ms bigint NOT NULL,
    signature text NOT NULL DEFAULT ''
);

-- Approvals whose effect is in another store, until that store is known to have dealt with them.
CREATE TABLE awaiting_effect (proposal text COLLATE "C" PRIMARY KEY REFERENCES proposals);

CREATE TABLE audit_trail (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at_ms bigint NOT NULL DEFAULT business_now_ms(),
    operator text COLLATE "C" REFERENCES operators,  -- null where a sandbox was used with no credential
    action text NOT NULL,
    subject text COLLATE "C" NOT NULL,
    detail json NOT NULL
);
CREATE INDEX audit_trail_subject ON audit_trail (subject, position);
CREATE INDEX audit_trail_operator ON audit_trail (operator, position);
CREATE INDEX audit_trail_elevations ON audit_trail (at_ms) WHERE action = 'elevation.begin';

CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON operators EXECUTE FUNCTION refuse_change();
CREATE TRIGGER for_good BEFORE UPDATE ON operators FOR EACH ROW WHEN (OLD.removed) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER for_good BEFORE UPDATE ON operator_credentials
    FOR EACH ROW WHEN (OLD.revoked) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER kept BEFORE UPDATE OR DELETE OR TRUNCATE ON proposals EXECUTE FUNCTION refuse_change();
CREATE TRIGGER kept BEFORE UPDATE OR DELETE OR TRUNCATE ON verdicts EXECUTE FUNCTION refuse_change();
CREATE TRIGGER kept BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_trail EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT, UPDATE (roles, removed, signature) ON operators TO :runtime;
GRANT SELECT, INSERT, UPDATE (revoked) ON operator_credentials TO :runtime;
GRANT SELECT, INSERT ON proposals TO :runtime;
GRANT SELECT, INSERT (proposal, proposer, operator, approved, signature, signed_ms, lapses_ms) ON verdicts TO :runtime;
GRANT SELECT, INSERT, DELETE ON enrolments, awaiting_effect TO :runtime;
GRANT SELECT, INSERT (operator, action, subject, detail) ON audit_trail TO :runtime;

-- Signing in to the console, and elevation.
-- Times below are real, not business time. Links, passkeys and sessions are signed, and all three hang from the
-- credential with which their operator asked for the link, so they end when it does.
CREATE TABLE passkey_links (
    credential text PRIMARY KEY REFERENCES operator_credentials,
    digest text NOT NULL UNIQUE,
    expires_ms bigint NOT NULL,
    signature text NOT NULL
);

CREATE TABLE passkeys (
    id text PRIMARY KEY,  -- the authenticator's, in base64url
    credential text NOT NULL REFERENCES operator_credentials,
    public_key bytea NOT NULL,
    link text NOT NULL UNIQUE,  -- so that putting a used link back does not make it work again
    signature text NOT NULL,
    made_ms bigint NOT NULL,
    used_ms bigint NOT NULL DEFAULT 0,
    sign_count bigint NOT NULL DEFAULT 0,
    revoked boolean NOT NULL DEFAULT false
);

CREATE TABLE sessions (
    digest text PRIMARY KEY,
    passkey text NOT NULL REFERENCES passkeys,
    challenge text NOT NULL UNIQUE,  -- an authenticator's answer opens one session
    expires_ms bigint NOT NULL,
    signature text NOT NULL,
    seen_ms bigint NOT NULL,
    ended boolean NOT NULL DEFAULT false
);

CREATE TABLE elevations (
    holder text PRIMARY KEY,  -- the digest of a session, or of a credential for commands
    case_reference text NOT NULL,
    expires_ms bigint NOT NULL
);

CREATE TRIGGER for_good BEFORE UPDATE ON passkeys FOR EACH ROW WHEN (OLD.revoked) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER for_good BEFORE UPDATE ON sessions FOR EACH ROW WHEN (OLD.ended) EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT, UPDATE, DELETE ON passkey_links, elevations TO :runtime;
GRANT SELECT, INSERT, UPDATE (used_ms, sign_count, revoked) ON passkeys TO :runtime;
GRANT SELECT, INSERT, UPDATE (seen_ms, ended) ON sessions TO :runtime;
