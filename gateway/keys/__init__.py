"""Keys that seal (encrypt) and sign, held in an HSM or, in sandbox mode, in a file. Each role has its own."""

from gateway.keys.backend import BrokenSeal, Purpose
from gateway.keys.keyring import Keyring, create_keys, open_keyring

__all__ = ["BrokenSeal", "Keyring", "Purpose", "create_keys", "open_keyring"]
