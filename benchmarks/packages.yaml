# Debian's source packages for `python -m benchmarks adoption`. adoption.py describes the keys.
check: {tests: 10}
cjson: {tests: 19}
cmark: {tests: 9}
cmocka: {tests: 48}
device-tree-compiler: {tests: 8}
expat: {suite: bookworm, tests: 2}
fribidi: {tests: 3}
graphene: {tests: 21}
http-parser: {}
jansson: {cannot-pass: its check-exports test does not expect the symbol versions that nm prints}
jose: {tests: 25}
json-c: {tests: 25}
libaio: {cannot-pass: its tests mount a loop device}
libb64: {tests: null}
libbpf: {tests: null}
libcbor: {tests: 52}
libconfig: {tests: 9}
libdeflate: {tests: 8}
libdisplay-info: {tests: 46}
libevdev: {tests: 2}
libfastjson: {tests: 17}
libinih: {tests: 16}
libliftoff: {tests: 58}
libmaxminddb: {tests: 21}
libmnl: {tests: null}
libmpdclient: {tests: 2}
libogg: {}
libonig: {tests: 21}
libpsl: {cannot-pass: "the tarball lacks the suffix list, which is a submodule"}
libsodium: {tests: 77}
libssh2: {cannot-pass: its tests need a Docker daemon}
libtasn1-6: {tests: 40}
libtommath: {tests: 1}
libtraceevent: {tests: 1}
libunibreak: {}
libxau: {tests: 1}
libxmlb: {tests: 1}
libyaml: {tests: 2}
lmdb: {}
logiops: {tests: null}
lz4: {suite: bookworm}
numactl: {cannot-pass: its tests need a kernel with NUMA}
popt: {tests: 1}
tinycdb: {}
tinyxml2: {tests: 1}
tllist: {tests: 1}
uriparser: {tests: 1}
utf8proc: {tests: 9}
wayland: {tests: 26}
xxhash: {}
yajl: {}
yaml-cpp: {cannot-pass: the tarball lacks the copy of GoogleTest that its tests are built with}
