"""The embedded stack: the servers, settings and processes of `tillgate dev`."""
