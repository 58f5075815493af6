"""Breaks: each amount that a provider or the bank reports and the books cannot explain, with an owner and an age."""

from gateway.books.breaks.new_breaks import NewBreak, open_breaks, redescribe_breaks, withdraw_breaks

__all__ = ["NewBreak", "open_breaks", "redescribe_breaks", "withdraw_breaks"]
