-- Times here are real, not business time. Links, passkeys and sessions are signed, and all three hang from the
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

CREATE INDEX audit_trail_subject ON audit_trail (subject, position);
CREATE INDEX audit_trail_operator ON audit_trail (operator, position);

GRANT SELECT, INSERT, UPDATE, DELETE ON passkey_links, elevations TO :runtime;
GRANT SELECT, INSERT, UPDATE (used_ms, sign_count, revoked) ON passkeys TO :runtime;
GRANT SELECT, INSERT, UPDATE (seen_ms, ended) ON sessions TO :runtime;
