"""The debug log, which says what a command did and how long each call took."""

import contextlib
import logging
from collections.abc import Iterator

logger = logging.getLogger("pipelines")


@contextlib.contextmanager
def ignoring(*errors: type[BaseException], doing: str) -> Iterator[None]:
    """Swallow these errors, as `contextlib.suppress` does, but leave a line in the debug log."""
    try:
        yield
    except errors as error:
        logger.debug("ignored while %s: %r", doing, error)
