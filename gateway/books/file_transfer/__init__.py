"""Exchanges files with providers and banks, in a local folder or over SFTP."""
