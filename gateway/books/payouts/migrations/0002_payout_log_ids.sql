-- The dispatcher must know whose a record is when it cannot decode it.
CREATE OR REPLACE VIEW payout_log AS SELECT position, record, object_id FROM log WHERE starts_with(object_id, 'po_');
