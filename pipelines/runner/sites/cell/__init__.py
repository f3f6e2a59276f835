"""The only code that knows what goes on inside a container. The programs there are in bin/."""
