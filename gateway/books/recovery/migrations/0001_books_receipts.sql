-- What the books have done, kept here so that restored books can be found to lack it.
CREATE TABLE books_receipts (id text COLLATE "C" PRIMARY KEY, body json NOT NULL);
GRANT SELECT, INSERT ON books_receipts TO :runtime;

-- Earlier approvals, in case the books are next restored from a backup that is older than they are.
INSERT INTO books_receipts
SELECT id, json_build_object('type', 'approval', 'id', id, 'done', true, 'migrated', true,
                             'approval', json_build_object(
    'proposal', id, 'kind', kind, 'content', content, 'reason', reason, 'proposer', p.proposer, 'approver', operator,
    'approved_ms', signed_ms, 'expires_ms', lapses_ms, 'signature', v.signature))
FROM proposals p JOIN verdicts v ON proposal = id
WHERE approved AND role = 'finance' AND kind <> 'store.reopening' AND id NOT IN (TABLE awaiting_effect);
