"""Runs a JSON list of commands with the packages of the current folder, and ends each one's output with a NUL."""

import importlib
import json
import os
import sys

if __name__ == "__main__":
    importlib.import_module("gateway.cli.inspection")
    main = importlib.import_module("gateway.cli.main").main
    for words in json.loads(sys.argv[1]):
        if (pid := os.fork()) == 0:
            sys.argv = ["tillgate", *words]
            try:
                main()
            except SystemExit as end:
                sys.stdout.flush()
                os._exit(end.code or 0)  # unloading the libraries would take longer than the command
            sys.exit()
        if os.waitpid(pid, 0)[1]:
            sys.exit(f"{words} failed.")
        os.write(1, b"\0")
