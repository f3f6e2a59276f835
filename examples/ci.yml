# The hand-written workflow from which docs/tutorial.md starts.
name: CI
on: [push, pull_request]

jobs:
  build:
    runs-on: ubuntu-24.04
    container: debian:13
    strategy:
      matrix:
        cc: [gcc, clang-18]
        debug: [--disable-debug, --enable-debug]
    env:
      CC: ${{ matrix.cc }}
    steps:
      - uses: actions/checkout@v4
      - run: |
          apt-get update
          apt-get install -y "$CC" autoconf automake libtool make pkgconf
          apt-get install -y libfabric-dev libopenmpi-dev
      - run: autoreconf -fi
      - run: ./configure --enable-werror ${{ matrix.debug }}
      - run: make
      - run: make check
