"""Reading and writing a release's .tar.gz files."""

import gzip
import os
import stat
import tarfile
from pathlib import Path

from pipelines.support.archives import unpack
from pipelines.support.files import remove, replacing, walk


def unpack_gzip(tarball: Path, folder: Path) -> None:
    """Replace a folder with the contents of a .tar.gz."""
    remove(folder)
    with gzip.open(tarball) as stream:
        unpack(stream, folder)  # type: ignore[arg-type]


def write_tarball(target: Path, folder: Path, top_folder: str, mtime: int) -> None:
    """Write a folder as a .tar.gz whose bytes depend on nothing but the files and `mtime`.

    One time for all files also keeps make from regenerating a configure script.
    """
    with (
        replacing(target) as file,
        gzip.GzipFile(filename="", mode="wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for path in walk(folder):
            member = tarfile.TarInfo(str(top_folder / path.relative_to(folder)))
            member.mtime = mtime
            member.mode = 0o755
            if path.is_symlink():
                member.type = tarfile.SYMTYPE
                member.linkname = os.readlink(path)
                tar.addfile(member)
            elif path.is_dir():
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            else:
                status = path.stat()
                member.size = status.st_size
                if not status.st_mode & stat.S_IXUSR:
                    member.mode = 0o644
                with path.open("rb") as content:
                    tar.addfile(member, content)
