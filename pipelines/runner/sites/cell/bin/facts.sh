# Prints what the distro and the toolchain really are, as name=value lines. checks/claims/facts.py
# runs it before a build or a job, and compares them with what the cell claims: a cell that is
# named for gcc 14 must not pass with another compiler.
#
# Among its inputs:
#   cuda_home  empty in a cell without CUDA
#   tools      the programs that the cell needs
declare cc cxx cuda_home
declare -a tools

# signature COMPILER EXTENSION: compiles $scratch/probe.o, and prints the name and the version that
# the compiler wrote into it. Prints "unsigned" if there is none, and nothing if the compile fails.
signature() {
  local compiler=$1 source=$scratch/probe.$2 object=$scratch/probe.o
  echo 'int probe;' >"$source"
  if "$compiler" -c "$source" -o "$object" && first_comment "$object"; then
    return 0
  fi
  if [[ -e $object ]]; then
    echo unsigned
  fi
}

# first_comment OBJECT: prints the first string of the .comment section, or fails if it has none.
first_comment() {
  # readelf prints each after its offset, as in: [     1]  GCC: (Debian 14.2.0-19) 14.2.0
  readelf -p .comment "$1" | sed -n 's/^ *\[ *[0-9a-f]*\] *//p' | grep -m 1 .
}

# machine_of OBJECT: prints the architecture that an object is for.
machine_of() {
  LC_ALL=C readelf -h "$1" 2>/dev/null | sed -n 's/^ *Machine: *//p'
}

# Prints all that tells this toolchain from another. Only cells with the same share objects.
describe_toolchain() {
  # clang also lists the CUDA that it finds, which has no bearing on C or C++.
  "$cc" -v 2>&1 | grep -v '^Found .* installation: .*, version'
  as --version
  cat "$(command -v "$cc")" "$(command -v "$cxx")"
}

# shellcheck disable=SC1091
. /etc/os-release
echo "distro=${ID:-}"
echo "distro_version=${VERSION_ID:-}"
echo "machine=$(uname -m)"
echo "libc=$(getconf GNU_LIBC_VERSION 2>/dev/null)"

scratch=$(mktemp -d)
echo "cc=$(signature "$cc" c)"
echo "target=$(machine_of "$scratch/probe.o")"
rm -f "$scratch/probe.o"
echo "cxx=$(signature "$cxx" cpp)"
rm -rf "$scratch"
echo "identity=$(describe_toolchain 2>&1 | cksum)"

if [[ $cuda_home ]]; then
  echo "cuda=$(sed -n 's/^#define CUDA_VERSION  *//p' "$cuda_home/include/cuda.h")"
  echo "nvcc=$("$cuda_home/bin/nvcc" --version 2>/dev/null | grep -F ', release ')"
fi
# This line comes last, as facts.py takes it for the proof that the script ran to its end.
echo "tools=$(command -v "${tools[@]}" | tr '\n' ' ')"
