"""What restored books have lost that no log can give back: instructions to the bank, approvals and sanctions lists.

Each leaves a *receipt* outside the books (`receipts`), in the control store and in folders (`copies`). Books that lack
what a receipt shows have gone back. `instructions` and `approvals` put it back, and `closing.resumption` reopens them.
The migrations here are the control store's.
"""
