-- Whether the file waited in the outbox or a folder of it, where the bank may have collected it unfinished.
ALTER TABLE instruction_files ADD COLUMN in_outbox boolean;
