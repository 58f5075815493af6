"""Breaks: amounts that a provider or the bank reports and reconciliation cannot explain, with an owner and an age."""
