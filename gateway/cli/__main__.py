"""`python -m gateway.cli`, which is how a supervisor starts its workers."""

from gateway.cli.main import main

main()
