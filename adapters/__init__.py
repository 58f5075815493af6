"""One package per provider. An adapter builds requests and reads replies; it sends nothing and keeps nothing."""
