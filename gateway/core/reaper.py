"""A tiny process that ends a supervisor's children if the supervisor is killed.

It reads `KEY PID SIGNAL` lines, where a pid of 0 withdraws the key. Its input ends when the supervisor does,
however that came about. It is run as a script, so it imports only the standard library.
"""

import os
import signal
import sys
import time

ABORT_TIMEOUT_S = 7  # PostgreSQL gives its backends five seconds to quit, then kills them


def _signal_group(leader: int, number: int) -> bool:
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):  # the id may have passed to another user's process
        return False
    return True


def main() -> None:
    children = {key: (int(pid), int(number)) for key, pid, number in map(str.split, sys.stdin)}
    left = [pid for pid, number in children.values() if pid and _signal_group(pid, number)]
    deadline = time.monotonic() + ABORT_TIMEOUT_S
    # SIGCONT both wakes a stopped child to take its signal, and tells us whether it is still there.
    while (left := [pid for pid in left if _signal_group(pid, signal.SIGCONT)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in left:
        _signal_group(pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
