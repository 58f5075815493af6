"""`tillgate demo`."""

from gateway.cli.shell import command, fail, group
from gateway.core.supervisor import Interrupted
from gateway.dev.programs import server_programs

app = group()


@command(app, "demo")
def demo() -> None:
    """Play a week of payments and bookkeeping on a stack of its own, and tell the story. Leaves nothing behind."""
    from gateway.demo.driver import start_demo_stack
    from gateway.demo.output import heading, say
    from gateway.demo.scenario import Week

    heading("A week at Tillgate")
    say(
        "This starts a whole gateway in a temporary folder, with simulated providers and a simulated bank, and moves"
        " its clock through one week. Every figure below is read back from it, and every claim is checked."
    )
    server_programs()  # here, where a first download can be watched
    try:
        with start_demo_stack() as stage:
            Week(stage).play()
    except Interrupted:
        fail("The demo was stopped, and its stack removed.")
    say("The stack has been removed. `tillgate dev` starts one that stays, for you to try.")
