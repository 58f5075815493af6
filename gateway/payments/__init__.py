"""The authorization plane: intents, their operations, and how every unknown outcome gets closed."""
