"""The places where a command runs: a container, or nodes. `site.run(command)` gives an Outcome."""
