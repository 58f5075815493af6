"""`serve.py PROJECT` runs one of the Django shops on the listening socket that is its standard input.

Besides its own pages, it answers `POST /call/NAME` by calling that function of PROJECT.staff with the JSON body.
"""

import contextlib
import importlib
import json
import os
import socket
import sys
import threading
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import django
import fence  # noqa: F401
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import include, path

PROJECT = sys.argv[1]


class Server(ThreadingMixIn, WSGIServer):
    """A thread for each connection, since a browser opens some that it does not use."""

    def __init__(self):
        super().__init__(None, Handler, bind_and_activate=False)
        self.socket = socket.socket(fileno=sys.stdin.fileno())
        self.server_name, self.server_port = self.socket.getsockname()
        self.setup_environ()


class Handler(WSGIRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_request(self, *_):
        pass


def call(request, name):
    function = getattr(importlib.import_module(f"{PROJECT}.staff"), name)
    return JsonResponse(function(*json.loads(request.body)), safe=False)


def one_at_a_time(application):
    """SQLite takes one writer."""
    lock = threading.Lock()

    def handle(*request):
        with lock:
            return application(*request)

    return handle


own = importlib.import_module(f"{PROJECT}.settings")
settings.configure(
    **{name: value for name, value in vars(own).items() if name.isupper()},
    SECRET_KEY=os.urandom(16).hex(),
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF="__main__",
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    # Tables straight from the models, which takes a fraction of the time.
    MIGRATION_MODULES={app.rpartition(".")[2]: None for app in own.INSTALLED_APPS},
    LOGGING_CONFIG=None,  # so that every warning and error goes to standard error
)
django.setup()
urlpatterns = [path("call/<name>", call), path("", include(f"{PROJECT}.urls"))]
call_command("migrate", run_syncdb=True, verbosity=0)
server = Server()
server.set_app(one_at_a_time(get_wsgi_application()))
server.serve_forever()
