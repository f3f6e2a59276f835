"""Autoconf and Automake."""

from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import read_script

AUTOTOOLS = BuildSystem(
    name="autotools",
    markers=("configure.ac", "configure.in"),
    packages=("autotools",),
    programs=("autoreconf", "make"),
    # Also where a configure script is checked in: it may be older than configure.ac.
    bootstrap="autoreconf --force --install",
    bootstrap_inputs=("configure.ac", "configure.in"),
    configure='"$SOURCE_DIR"/configure --prefix="$INSTALL_DIR" --enable-option-checking "$@"',
    compile='make -j"$PIPELINES_JOBS"',
    install="make install",
    test='VERBOSE=1 make -k -j"$PIPELINES_JOBS" check',
    some_tests=read_script(__file__, "autotools-some-tests.sh"),
    unrecognised=read_script(__file__, "autotools-unrecognised.sh"),
    option_records=("config.log",),
    libdir_option="--libdir=${exec_prefix}/",
    dist_inputs=("Makefile.am",),
    dist="rm -f ./*.tar.gz; make dist-gzip; made=(./*.tar.gz)",
    logs=("config.log",),
)
