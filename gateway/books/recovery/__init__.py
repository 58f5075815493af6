"""Recovers what restored books have lost and no log can replay: instruction files, approvals and sanctions lists.

Each of those leaves a *receipt* (`receipts`), which is stored outside the books (`receipt_store`). Books that lack what
a receipt shows have been restored, and `restore_hold` stops their payouts. `instructions` and `approvals` put the lost
records back, and `reopening` lets two operators resume payouts.

The migration here belongs to the control store.
"""
