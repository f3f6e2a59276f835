"""The places where commands run: a container, or nodes. base.py has the protocol of both."""
