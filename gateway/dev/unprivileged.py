"""Runs `UID GID PROGRAM ARGUMENTS...` as that user, for PostgreSQL, which refuses to be root.

Root's cache, and often the stack's folder, lie below folders that only root may enter. The program
therefore keeps one capability, which lets it through them, and nobody's permissions have to be changed.
This is run as a script, so it imports only the standard library.
"""

import ctypes
import os
import sys

_CAP_DAC_OVERRIDE = 1
_CAP_DAC_READ_SEARCH = 2
_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_PDEATHSIG = 1
_PR_GET_PDEATHSIG = 2
_PR_CAPBSET_READ = 23
_PR_SET_SECUREBITS = 28
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_SECBIT_NO_SETUID_FIXUP = 4

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _prctl(option: int, first: int, second: int = 0) -> int:
    return _checked(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _drop_privileges(uid: int, gid: int) -> None:
    # A container's root usually lacks the capability that only reads, and has the one that writes as well.
    capability = _CAP_DAC_READ_SEARCH if _prctl(_PR_CAPBSET_READ, _CAP_DAC_READ_SEARCH) else _CAP_DAC_OVERRIDE
    death_signal = ctypes.c_int()
    _prctl(_PR_GET_PDEATHSIG, ctypes.addressof(death_signal))
    # This keeps capabilities across setuid(), and makes access(), which PostgreSQL uses, honour them.
    _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    only = 1 << capability
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)(only, only, only)))
    _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_PDEATHSIG, death_signal.value)  # the change of user cleared it


def main() -> None:
    uid, gid, *argv = sys.argv[1:]
    try:
        _drop_privileges(int(uid), int(gid))
        os.execv(argv[0], argv)
    except OSError as error:
        sys.exit(f"Cannot run {argv[0]} as user {uid}: {error.strerror}. Run this as an ordinary user, not as root.")


if __name__ == "__main__":
    main()
