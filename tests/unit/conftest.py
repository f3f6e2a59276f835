import subprocess
from functools import partialmethod
from pathlib import Path
from unittest import mock

import jinja2
import pytest

from pipelines.runner.sites.cell import delivery
from tests.support import InProcessCheckout, require_program

BIN = Path(delivery.__file__).with_name("bin")


@pytest.fixture(scope="session")
def helpers(tmp_path_factory):
    """The C programs of a cell, built with every warning as an error."""
    folder = tmp_path_factory.mktemp("helpers")
    strict = folder / "strict-gcc"
    strict.write_text(f'#!/bin/bash\nexec {require_program("gcc")} -Wall -Wextra -Werror -Wno-parentheses "${{@/#-w/-g}}"\n')  # fmt: skip
    strict.chmod(0o755)
    subprocess.run(["bash", BIN / "build-helpers.sh", strict, folder], check=True)
    return folder


@pytest.fixture(scope="session", autouse=True)
def compiled_templates(tmp_path_factory):
    """Compile each template once, rather than in each command. Jinja checks it by its text."""
    cache = jinja2.FileSystemBytecodeCache(str(tmp_path_factory.mktemp("templates")))
    start = partialmethod(jinja2.Environment.__init__, bytecode_cache=cache)
    with mock.patch.object(jinja2.Environment, "__init__", start):
        yield


@pytest.fixture
def checkout(checkout, cache):
    return InProcessCheckout(checkout.path, cache)
