"""Sanctions screening: OFAC's files (`ofac`), the comparison of names (`names`), and the stored lists (`lists`)."""
