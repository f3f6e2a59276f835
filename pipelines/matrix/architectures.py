"""The CPU architectures that a cell may have, by Debian's names."""

from typing import NamedTuple


class Architecture(NamedTuple):
    """What different tools call one architecture."""

    machine: str
    """As `uname -m` prints it."""
    triplet: str
    """The GNU triplet, which is the prefix of the cross compiler."""
    library_folder: str
    """Debian's multiarch folder under /usr/lib."""
    emulator: str
    """The QEMU program that runs its binaries."""
    elf_number: int
    """The `e_machine` field of an ELF header."""
    elf_name: str
    """As `readelf` prints that field."""


ARCHITECTURES = {
    "amd64": Architecture(
        machine="x86_64",
        triplet="x86_64-linux-gnu",
        library_folder="x86_64-linux-gnu",
        emulator="qemu-x86_64",
        elf_number=62,
        elf_name="Advanced Micro Devices X86-64",
    ),
    "arm64": Architecture(
        machine="aarch64",
        triplet="aarch64-linux-gnu",
        library_folder="aarch64-linux-gnu",
        emulator="qemu-aarch64",
        elf_number=183,
        elf_name="AArch64",
    ),
    "i386": Architecture(
        machine="i686",
        triplet="i686-linux-gnu",
        library_folder="i386-linux-gnu",
        emulator="qemu-i386",
        elf_number=3,
        elf_name="Intel 80386",
    ),
}


def architecture_of(name: str) -> str:
    """Return Debian's name for a machine as uname or readelf names it, or `name` if unknown."""
    for debian_name, architecture in ARCHITECTURES.items():
        if name in (architecture.machine, architecture.elf_name):
            return debian_name
    return name
