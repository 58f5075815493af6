"""How settlement files arrive by themselves: from a watched folder or SFTP server, or from a provider's API."""
