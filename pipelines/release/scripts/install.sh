# install.sh FOLDER: builds the sources in this folder as the cell does, for the prefix /usr, and
# installs them under FOLDER. A source package carries this script.
declare bootstrap configure compile install in_copy
declare -a options make_options cflags cxxflags ldflags variables

set -euo pipefail
files=$1
export SOURCE_DIR=$PWD INSTALL_DIR=/usr BUILD_DIR
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
BUILD_DIR=$work/build
mkdir "$BUILD_DIR"
export CC=${CC:-cc} CXX=${CXX:-c++} PIPELINES_JOBS=${PIPELINES_JOBS:-$(nproc)}

for variable in "${variables[@]}"; do export "${variable?}"; done

# with_flags COMPILER FLAG…: prints the path of a compiler that adds these after the build's own.
with_flags() {
  local file flags=("${@:2}")
  file=$(mktemp -d -p "$work")/${1##*[ /]}
  cat >"$file" <<EOF
#!/bin/bash
${flags[@]@A}
${ldflags[@]@A}
for word; do [[ \$word != -[cESM] && \$word != -MM ]] || ldflags=(); done
exec $1 "\$@" "\${flags[@]}" "\${ldflags[@]}"
EOF
  chmod +x "$file"
  echo "$file"
}

if [[ ${cflags[*]}${cxxflags[*]}${ldflags[*]} ]]; then
  CC=$(with_flags "$CC" "${cflags[@]}")
  CXX=$(with_flags "$CXX" "${cflags[@]}" "${cxxflags[@]}")
fi

# step FOLDER COMMAND [ARGUMENT…]
step() {
  (cd "$1" && bash -euo pipefail -c "$2" step "${@:3}")
}

step . "$bootstrap"
[[ ! $in_copy ]] || cp -a . "$BUILD_DIR"
step "$BUILD_DIR" "$configure" "${options[@]}"
step "$BUILD_DIR" "$compile" "${make_options[@]}"
# An install may heed its prefix and not DESTDIR, so it gets /usr only once it is seen to heed both.
DESTDIR=$files INSTALL_DIR=$files/usr step "$BUILD_DIR" "$install" "${make_options[@]}"
if [[ -d $files/$files ]]; then
  find "$files" -mindepth 1 -delete
  DESTDIR=$files step "$BUILD_DIR" "$install" "${make_options[@]}"
fi
[[ $(find "$files" -type f) ]] || { echo "error: the install has no file to package" && exit 1; }
find "$files" -name '*.la' -delete
