"""The `symdyn` command, and python -m symdyn."""

from symdyn.core.interrupts import exit_on_interrupt


def main() -> None:
    exit_on_interrupt()
    from symdyn.cli import app

    app.main()


if __name__ == "__main__":
    main()
