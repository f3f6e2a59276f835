"""An optional part that a build went without, and the reasons that there can be."""

import msgspec

NO_PACKAGE = "the package was not found"
NO_LIBRARY = "the library was not found"
NO_HEADER = "the header was not found"
NO_PROGRAM = "the program was not found"
OPTION_IS_OFF = "the option is off"
CONDITION_IS_FALSE = "configure set the condition to false"


class LeftOff(msgspec.Struct, frozen=True):
    """A dependency that configure did not find, or a part that it did not turn on."""

    name: str
    reason: str
