"""The hosted page of a Checkout Session.

The page is an ordinary client of tillgate.js: it confirms the session's intent from the browser, with a key of its own
(`keys.py`). So it is the intent's lifecycle that keeps any number of tabs from paying twice, and the page only reports.
`views.py` decides what a session looks like to its buyer. The server renders that view, and the page's script asks for
it again until it is a final one. The script leaves the page only on an answer, so an outage cannot strand the buyer.
"""
