"""The fixtures F1 to F21 and the tie, as a suite for the library or for any implementation of the routes."""
