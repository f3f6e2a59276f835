# Links an empty program with the flags that a pkg-config file gives.
declare -a flags

set -e
cd "$(mktemp -d)"
echo 'int main(void) { return 0; }' >empty.cpp
exec "$CXX" empty.cpp "${flags[@]}"
