"""`cards import`: brings a merchant's customers and cards over from Stripe's export. The `cde` role loads none of it.

The file is decrypted twice, through a pipe. OpenPGP's integrity check comes at a file's end, so the first reading
stores nothing. The second goes in batches, each of which takes the steps of a card's entry:

1. The api reserves a new id for each old id that the merchant has never imported.
2. The cards are sealed into the vault, each noted with its payment method's id.
3. The api commits the customers, the methods and their old ids in one statement.
4. The notes are deleted.

Step 3 is the only record of progress, and an old id is kept for ever. So a second run adds only what is missing. If a
run dies between steps 2 and 3, its notes lead `orphan_cards` to erase the cards that no method names.
"""
