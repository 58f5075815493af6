"""Traffic under faults, and then the proof that no money or word was lost.

docs/contributors/faults.md has the method.
"""
