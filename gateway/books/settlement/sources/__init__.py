"""Stage 1: collects settlement files from a watched folder, an SFTP server or a provider's API."""
