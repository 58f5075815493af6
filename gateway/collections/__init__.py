"""Collections: which queue an account in arrears is in, and whether its holder may be chased.

`segmentation` allocates accounts to queues, from the updates of the lender's own system (the *host*). `convergence`
tracks what is known of each payment attempt, and refuses any action on an account that may have been paid.
"""
