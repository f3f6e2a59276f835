# Installs the packages in .packages/ into a clean base image, and fails unless each of their
# programs and libraries can be loaded there.
declare family # apt or dnf
declare has_cuda
declare target emulator # the architecture of a cross build and its QEMU, or empty

# Installs the .deb files in the current folder, and lists their paths in ./files.
install_with_apt() {
  local package
  local to_install=(./*.deb)
  if [[ $target ]]; then
    dpkg --add-architecture "$target"
    to_install+=(qemu-user "libc6:$target")
  fi
  apt-get update -qq --error-on=any
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 \
    "${to_install[@]}"
  for package in ./*.deb; do
    dpkg -L "$(dpkg-deb -f "$package" Package)"
  done >files
}

# Installs the .rpm files in the current folder, and lists their paths in ./files.
install_with_dnf() {
  dnf install -y --setopt=install_weak_deps=False ./*.rpm
  rpm --query --list --package ./*.rpm >files
  export LD_LIBRARY_PATH=/usr/lib64/openmpi/lib:/usr/lib64/mpich/lib # as `module load mpi` does
}

# is_loadable FILE: succeeds for an ELF file that is neither a link nor detached debug information.
is_loadable() {
  local file=$1
  if [[ ! -f $file || -L $file || $file == /usr/lib/debug/* ]]; then
    return 1
  fi
  [[ $(head -c 4 "$file" | tr -d '\0') == ?ELF ]]
}

# trace_loading FILE: prints the libraries that a file loads, and the symbols that stay undefined.
trace_loading() {
  local file=$1
  if [[ $target ]]; then
    # ldd cannot load a foreign file, so ask the target's own loader, as ldd would.
    "$emulator" -E LD_TRACE_LOADED_OBJECTS=1,LD_WARN=1,LD_BIND_NOW=1 \
      "$(dpkg -L "libc6:$target" | grep -m 1 '/ld-linux')" "$file"
  else
    ldd -r "$file"
  fi
}

# print_load_errors FILE: prints a line for each reason why a file does not load.
print_load_errors() {
  local file=$1
  local trace
  if ! trace=$(trace_loading "$file" 2>&1); then
    if [[ $trace != *'not a dynamic'* ]]; then
      echo "error: $file: $trace"
    fi
  fi

  # NVIDIA's libraries are not required, and any undefined symbol may be one of theirs.
  if [[ $has_cuda ]] && grep -qE '^\s*lib(cu|nv|nccl).* not found' <<<"$trace"; then
    trace=$(grep -vE '^\s*lib(cu|nv|nccl)|undefined symbol' <<<"$trace" || true)
  fi

  # A plugin in a folder of its own may take symbols from the program that loads it. A file right
  # in /usr/bin, /usr/lib64, /usr/lib/x86_64-linux-gnu or the like may not.
  local in_standard_folder='^/usr/(s?bin|lib64|lib(/[^/]*-linux-[^/]*)?)/[^/]*$'
  local faults='not found'
  if [[ $file =~ $in_standard_folder ]]; then
    faults+='|undefined symbol'
  fi
  { grep -E "$faults" <<<"$trace" || true; } | sed "s|^\s*|error: $file does not load: |"
}

# Prints each line of its input that is not empty, and fails if there is one.
fail_on_any_line() {
  if grep .; then
    return 1
  fi
}

set -euo pipefail
cd .packages
"install_with_$family"
while IFS= read -r path; do
  if is_loadable "$path"; then
    print_load_errors "$path"
  fi
done <files | fail_on_any_line
