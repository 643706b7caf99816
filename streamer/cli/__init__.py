"""The command line. Results go to stdout and progress to stderr; a user's mistake exits with 2."""

from streamer.cli.interrupts import quiet_interrupts


def main() -> None:
    with quiet_interrupts():
        from streamer.cli.commands import run_command  # late, so that Ctrl-C is quiet during the imports too

        run_command()
