"""Traffic under faults, and then the proof that no money or word was lost. docs/faults.md has the method."""
