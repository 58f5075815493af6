"""A simulated lender host system, for the collections service to talk to."""
