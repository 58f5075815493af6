"""A real SFTP server on loopback, whose root is a folder."""

import contextlib

import asyncssh

from gateway.core.settings import Sftp


def new_key():
    return asyncssh.generate_private_key("ssh-ed25519")


def public(key):
    return key.export_public_key().decode()


@contextlib.asynccontextmanager
async def sftp_server(root, key_file):
    """Gives the settings that reach it, and writes the client's key to `key_file`."""
    host_key, client_key = new_key(), new_key()
    client_key.write_private_key(key_file)
    async with asyncssh.listen(
        "127.0.0.1",
        0,
        server_host_keys=[host_key],
        authorized_client_keys=asyncssh.import_authorized_keys(public(client_key)),
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
        gss_host=None,
        config=None,
    ) as server:
        yield Sftp("127.0.0.1", "tillgate", (public(host_key),), "/", server.get_port(), str(key_file))
