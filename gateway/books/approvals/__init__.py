"""Dual control for changes to the books. A proposal is approved in the control store, and executed here once.

To add a kind, write a `BooksAction` beside the code that it changes, and list it in `gateway.backoffice.books_actions`.
Its command then calls `propose` on the executor that `open_executor(settings)` gives.
"""
