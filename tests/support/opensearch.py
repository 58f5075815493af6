"""A real OpenSearch from conda-forge: one small node on loopback, with only the module that serves HTTP."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

from gateway.core.supervisor import Program, Supervisor
from gateway.dev.ports import HOST, free_block
from gateway.dev.programs import installed
from gateway.dev.servers import not_as_root, stand_in
from loadtests.harness.stack import get

# It lives for seconds, so an optimising compiler, a parallel collector and checking bytecode cost more than they save.
JAVA_OPTIONS = (
    *("-Xms192m", "-Xmx192m", "-Xmn96m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
)
SETTINGS = {
    "network.host": HOST,
    "discovery.type": "single-node",
    "node.processors": 1,
    "cluster.routing.allocation.disk.threshold_enabled": "false",
}
LOGGING = """
appender.console.type = Console
appender.console.name = console
rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
"""


@contextlib.contextmanager
def running_opensearch():
    """Yields its URL. Enter it outside any event loop."""
    prefix = installed("OpenSearch", "opensearch-3", ("opensearch 3.*",))
    whole = prefix / "libexec/opensearch"
    with tempfile.TemporaryDirectory(prefix="tillgate-") as folder, free_block() as port, Supervisor() as supervisor:
        home, url = Path(folder), f"http://{HOST}:{port}"
        for name in ("config", "modules", "plugins", "logs", "data", "bin", "tmp"):
            (home / name).mkdir()
        for name in ("lib", "modules/transport-netty4"):
            (home / name).symlink_to(whole / name)
        settings = SETTINGS | {"http.port": port, "transport.port": port + 1}
        (home / "config/opensearch.yml").write_text("".join(f"{name}: {value}\n" for name, value in settings.items()))
        (home / "config/log4j2.properties").write_text(LOGGING)
        if user := stand_in():  # like PostgreSQL, it refuses to be root
            for path in (home, *home.iterdir()):
                os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
        places = {"opensearch.path.home": home, "opensearch.path.conf": home / "config", "java.io.tmpdir": home / "tmp"}
        argv = not_as_root(
            str(prefix / "lib/jvm/bin/java"),
            *JAVA_OPTIONS,
            f"-javaagent:{whole}/agent/opensearch-agent.jar",
            *(f"-D{name}={path}" for name, path in places.items()),
            "-Dopensearch.distribution.type=tar",
            "-Dlog4j2.disable.jmx=true",
            *("-cp", f"{whole}/lib/*", "org.opensearch.bootstrap.OpenSearch"),
        )
        supervisor.start(Program("opensearch", argv, {}, home / "output.log", home, stop_signal=signal.SIGKILL))

        def well():
            with contextlib.suppress(OSError):
                return "green" in get(f"{url}/_cluster/health")

        supervisor.wait_until(well, "OpenSearch")
        yield url
