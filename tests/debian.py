"""Debian's packages, or their sources, unpacked without installing anything."""

import subprocess

from filelock import FileLock

from tests.support import require_program, unavailable


def _run(*argv, cwd):
    return subprocess.run(argv, cwd=cwd, check=True, capture_output=True, text=True).stdout


class Archive:
    def __init__(self, home, suite):
        self._home, self._suite = home, suite
        (home / "lists/partial").mkdir(parents=True, exist_ok=True)
        (home / "status").touch()
        options = {
            "Dir::Etc::sourcelist": home / "sources.list",
            "Dir::Etc::sourceparts": "/dev/null",
            "Dir::State::lists": home / "lists",
            "Dir::State::status": home / "status",
            "Dir::Cache": home,
            "APT::Sandbox::User": "root",
        }
        self._apt = [require_program("apt-get"), *(f"-o{k}={v}" for k, v in options.items())]

    def unpack(self, name, *, source=False):
        folder = self._home / name
        with FileLock(self._home / "lock"):
            if not (self._home / "ready").exists():
                self._update()
            if not (folder / "root").exists():
                folder.mkdir(exist_ok=True)
                if source:
                    _run(*self._apt, "source", "--download-only", name, cwd=folder)
                    dsc = next(folder.glob("*.dsc"))
                    _run("dpkg-source", "--skip-debianization", "-x", dsc, "root", cwd=folder)
                else:
                    _run(*self._apt, "download", name, cwd=folder)
                    _run("dpkg", "-x", next(folder.glob("*.deb")), "root", cwd=folder)
        return folder / "root"

    def cannot_install(self, packages):
        """Return apt's complaint if it could not install these on an empty system."""
        with FileLock(self._home / "lock"):
            if not (self._home / "ready").exists():
                self._update()
        argv = [*self._apt, "install", "--simulate", "--no-install-recommends", *packages]
        done = subprocess.run(argv, capture_output=True, text=True)
        return done.stderr if done.returncode else ""

    def _update(self):
        query = ("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)")
        mirror = next((u for u in _run(*query, cwd="/").split() if u.endswith("/debian/")), None)
        if mirror is None:
            unavailable("apt has no Debian mirror")
        lines = [f"{kind} {mirror} {self._suite} main\n" for kind in ("deb", "deb-src")]
        if self._suite != "sid":  # which gets its fixes directly
            lines.append(f"deb {mirror.rstrip('/')}-security {self._suite}-security main\n")
        (self._home / "sources.list").write_text("".join(lines))
        _run(*self._apt, "update", cwd=self._home)
        (self._home / "ready").touch()
