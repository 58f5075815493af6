"""Proposals whose effect is in the books: signed in the control store, then carried out here exactly once.

To add a kind, write an `Action` beside the code that it changes and list it in `gateway.backoffice.books_actions`.
Its command calls `desk.propose(operator, action, content, reason)` on a `desk.open_desk(settings)`.
"""
