"""Everything outside the cardholder data environment, and the foundation that the CDE shares."""
