# Prints what this place really is, as name=value lines, to be held against what the cell claims.
declare cc cxx cuda_home
declare -a tools

# shellcheck disable=SC1091
. /etc/os-release
echo "distro=${ID:-}"
echo "distro_version=${VERSION_ID:-}"
echo "machine=$(uname -m)"

scratch=$(mktemp -d)
signature() {
  echo 'int probe;' >"$scratch/probe.$2"
  "$1" -c "$scratch/probe.$2" -o "$scratch/probe.o" &&
    readelf -p .comment "$scratch/probe.o" | sed -n 's/^ *\[ *[0-9a-f]*\] *//p' | grep -m 1 . &&
    return
  [[ -e $scratch/probe.o ]] && echo unsigned
}
echo "cc=$(signature "$cc" c)"
echo "target=$(LC_ALL=C readelf -h "$scratch/probe.o" 2>/dev/null | sed -n 's/^ *Machine: *//p')"
rm -f "$scratch/probe.o"
echo "cxx=$(signature "$cxx" cpp)"
rm -rf "$scratch"
# clang also lists the CUDA that it finds, which has no bearing on C or C++.
identity=$({
  "$cc" -v 2>&1 | grep -v '^Found .* installation: .*, version'
  as --version
  cat "$(command -v "$cc")" "$(command -v "$cxx")"
} 2>&1 | cksum)
echo "identity=$identity"

if [[ $cuda_home ]]; then
  echo "cuda=$(sed -n 's/^#define CUDA_VERSION  *//p' "$cuda_home/include/cuda.h")"
  echo "nvcc=$("$cuda_home/bin/nvcc" --version 2>/dev/null | grep -F ', release ')"
fi
echo "tools=$(command -v "${tools[@]}" | tr '\n' ' ')"
