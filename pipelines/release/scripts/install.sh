# install.sh FOLDER [LIBDIR]: builds the sources in the current folder as the cell does, for the
# prefix /usr, and installs them under FOLDER. A source package carries this script.
declare bootstrap configure compile install # the command of each step
declare in_copy                             # set if the build folder is a copy of the sources
declare libdir_option                       # configure's option for LIBDIR, without its value
declare -a options                          # the arguments of the configure step
declare -a make_options cflags cxxflags ldflags
declare -a variables # NAME=VALUE, to export

set -euo pipefail
package_root=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

export SOURCE_DIR=$PWD
export BUILD_DIR=$work/build
export INSTALL_DIR=/usr
export CC=${CC:-cc}
export CXX=${CXX:-c++}
export PIPELINES_JOBS=${PIPELINES_JOBS:-$(nproc)}
mkdir "$BUILD_DIR"

for variable in "${variables[@]}"; do
  export "${variable?}"
done

# wrap_compiler COMPILER FLAG…: writes a wrapper that adds the flags after the build's own, and
# ldflags too when it links. Prints the wrapper's path.
wrap_compiler() {
  local compiler=$1
  local flags=("${@:2}")
  local wrapper
  # The wrapper has the compiler's own file name, which follows the last slash or space.
  wrapper=$(mktemp -d -p "$work")/${compiler##*[ /]}
  # @A writes an array as the declaration that sets it.
  cat >"$wrapper" <<EOF
#!/bin/bash
${flags[@]@A}
${ldflags[@]@A}
for argument in "\$@"; do
  if [[ \$argument == -[cESM] || \$argument == -MM ]]; then
    ldflags=()
  fi
done
exec $compiler "\$@" "\${flags[@]}" "\${ldflags[@]}"
EOF
  chmod +x "$wrapper"
  echo "$wrapper"
}

# step FOLDER COMMAND [ARGUMENT…]: runs a step's command in that folder, in a shell of its own.
step() {
  (
    cd "$1"
    bash -euo pipefail -c "$2" step "${@:3}"
  )
}

if [[ ${cflags[*]}${cxxflags[*]}${ldflags[*]} ]]; then
  CC=$(wrap_compiler "$CC" "${cflags[@]}")
  CXX=$(wrap_compiler "$CXX" "${cflags[@]}" "${cxxflags[@]}")
fi

if [[ ${2:-} && $libdir_option ]]; then
  options=("$libdir_option$2" "${options[@]}")
fi

step . "$bootstrap"
if [[ $in_copy ]]; then
  cp -a . "$BUILD_DIR"
fi
step "$BUILD_DIR" "$configure" "${options[@]}"
step "$BUILD_DIR" "$compile" "${make_options[@]}"

# An install may heed its prefix and ignore DESTDIR, and would then write to the real /usr. So the
# first try points both into the package. An install that heeds both doubles the path, and only
# such a one is repeated with the prefix /usr.
DESTDIR=$package_root INSTALL_DIR=$package_root/usr step "$BUILD_DIR" "$install" "${make_options[@]}"
if [[ -d $package_root/$package_root ]]; then
  find "$package_root" -mindepth 1 -delete
  DESTDIR=$package_root step "$BUILD_DIR" "$install" "${make_options[@]}"
fi

if [[ ! $(find "$package_root" -type f) ]]; then
  echo "error: the install has no file to package"
  exit 1
fi
# Distros do not ship libtool's archives.
find "$package_root" -name '*.la' -delete
