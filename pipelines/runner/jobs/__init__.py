"""The kinds of run: a build, a command, a job with nodes, a nox session, and a shell."""
