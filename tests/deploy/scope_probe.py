"""Runs `tillgate serve cde` itself and, once it is ready, prints what it has loaded and what it answers."""

import ast
import os
import signal
import sys
import typing
from importlib import import_module
from pathlib import Path

from gateway.core import link_server, logs, routes

OURS = ("adapters", "cde_proxy", "gateway", "hotpath")
scope = set()
make_routes, make_link = routes.RouteTable.__init__, link_server._Server.__init__


def note_routes(self, table):
    table = list(table)
    scope.update(f"route {method} {path}" for method, path, _ in table)
    make_routes(self, table)


def note_questions(self, secret, question_type, handler):
    scope.update(f"question {each.__name__}" for each in typing.get_args(question_type))
    make_link(self, secret, question_type, handler)


def imported_by(name):
    """With the imports inside its functions, which a running process may not have come to yet."""
    file = Path(sys.modules[name].__file__)
    for node in ast.walk(ast.parse(file.read_text() if file.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def note_modules(event, **_):
    if event != "ready":
        return
    for name in [each for each in sys.modules if each.partition(".")[0] in OURS]:
        scope.add(f"module {name}")
        for other in imported_by(name):
            if (top := other.partition(".")[0]) not in (*OURS, *sys.stdlib_module_names):
                scope.add(f"library {top}")
            elif top in OURS and not name.startswith("gateway.cli"):  # whose late imports serve other commands
                scope.add(f"module {other}")
    print("\n".join(sorted(scope)))
    os.kill(os.getpid(), signal.SIGTERM)


routes.RouteTable.__init__, link_server._Server.__init__, logs.log.info = note_routes, note_questions, note_modules
sys.argv[1:1] = ["serve", "cde"]
import_module("gateway.cli.main").main()
