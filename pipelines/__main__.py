"""The `pipelines` command."""

import gc


def main() -> None:
    """Run the command line, with the garbage collector off during the imports."""
    # Start-up makes no garbage, and is most of a cached run. Each task turns the collector back on.
    gc.disable()
    from pipelines.tasks.program import main as run

    run()


if __name__ == "__main__":
    main()
