"""Operators and their credentials, proposals under dual control, and the audit trail."""
