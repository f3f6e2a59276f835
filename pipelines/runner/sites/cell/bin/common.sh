# What build.sh and job.sh share. They start in the cell's root folder. Their standard error is the
# log, and their standard output a tar of the report: the files of $out, which protocol.py reads.
declare cache helper_cc rebuilds_helpers locks preparation
declare -a environment tool_environment artifacts

set -euo pipefail
exec 3>&1 1>&2
export LC_ALL=C
root=$PWD
cell=$root/.cell
incoming=$root/${0%/bin/*}
state=$cell/state
out=$cell/out
watch_folder=$state
# shellcheck source=watch.sh
source "$incoming/bin/watch.sh"
# shellcheck source=container.sh
source "$incoming/bin/container.sh"

begin() {
  find "$cell" -mindepth 1 -maxdepth 1 ! -name state ! -path "$incoming" -exec rm -rf {} +
  mv "$incoming/bin" "$cell"
  mkdir -p "$state" "$cache" "$cell/bypassed" "$out"/{calls.d,reports,artifacts}
  (umask 0 && mkdir -p "$cache/ccache" && : >>"$locks") # cells may have different users
  : >"$out/ccache"
  echo >"$out/step"
  [[ -x $helpers/slot && ! $rebuilds_helpers ]] || build_helpers ||
    echo "# $helper_cc cannot build the toolkit's helpers, so nothing is watched and ccache is off"
  [[ ! $preparation ]] || env "${tool_environment[@]}" "$BASH" -euo pipefail -c "$preparation"
}

build_helpers() {
  local name
  mkdir -p "$helpers"
  for name in observe preprocess slot; do
    env "${tool_environment[@]}" "$helper_cc" -std=gnu99 -O1 -w -o "$cell/$name" "$cell/bin/$name.c" || return
  done
  "$cell/slot" true || return
  for name in observe preprocess slot; do # another cell may be running them
    cp "$cell/$name" "$helpers/.${incoming##*/}" && mv "$helpers/.${incoming##*/}" "$helpers/$name" || return
  done
}

# step NAME FOLDER COMMAND [ARGUMENT…]
step() (
  echo "$1" >"$out/step"
  cd "$2"
  set -- "${as_user[@]}" env "${environment[@]}" "$BASH" -euo pipefail -c "$3" "$1" "${@:4}"
  # Our variables may have the names of some that the image or the machine exports.
  unset LC_ALL
  while IFS= read -rd ''; do
    { unset -v "${REPLY%%=*}" && export "${REPLY?}"; } || true
  done <"/proc/$$/environ" 2>/dev/null
  exec "$@" 3>&- 7>&- 8<&- </dev/null
)

# part NAME COMMAND…: what a command prints is a part of the report, unless the command fails.
part() {
  "${@:2}" >"$out/$1" || rm -f "$out/$1"
}

# File times come in ticks of some milliseconds; what follows must be newer than the stamp.
stamp() {
  touch "$1"
  until : >"$state/tick" && [[ $state/tick -nt $1 ]]; do :; done
}

# Brings each copy of the sources up to date. They all get one time, and make would take an object
# that came with them for up to date.
take_changes() {
  local folder
  find "$incoming/src" -exec touch -h -r "$state/received" {} +
  (cd "$incoming/src" && xargs -0 -r touch -m -d @1 --) <"$incoming/compiled"
  for folder; do
    [[ -e $folder ]] || { mv "$incoming/src" "$folder" && continue; }
    (cd "$folder" && xargs -0 -r rm -rf --) <"$incoming/removed"
    cp -a --remove-destination "$incoming/src/." "$folder"
  done
}

# collect_artifacts FOLDER: prints the patterns that match nothing.
collect_artifacts() (
  cd "$1" 2>/dev/null || cd "$out/artifacts" || exit
  shopt -s globstar nullglob
  IFS=
  for pattern in "${artifacts[@]}"; do
    found=''
    for path in $pattern; do
      [[ -e $path ]] || continue
      found=1
      cp -RLf --preserve=mode --parents -- "$path" "$out/artifacts" || exit
    done
    [[ $found ]] || printf '%s\0' "$pattern"
  done
)

# What the binaries that are newer than a stamp say of themselves, for claims/binaries.py.
describe_binaries() {
  local object magic
  find . -path ./install -prune -o -path './.cell/*' ! -path './.cell/bypassed*' -prune -o -type f \
    -newer "$1" \( -name '*.o' -o -name '*.so' -o -name '*.so.*' -o -perm -u+x \) -print0 >"$state/binaries" || return
  # readelf names its files only when given several, and fails for those that are scripts.
  xargs -0 -r readelf -W -h -d -s -p .comment "$1" <"$state/binaries" 2>/dev/null |
    grep -aE '^File: |^  Machine: | FILE |__gnu_lto_slim|__fatDeviceText|__cuda_fatbin| __[at]san_init$|\(NEEDED\)|^ *\[ *[0-9a-f]+\]  '
  while IFS= read -rd '' object; do
    { [[ $object == *.o ]] && IFS= read -rn 2 magic <"$object" && [[ $magic == BC ]]; } || continue
    printf 'File: %s\nbitcode: %s\n' "$object" \
      "$(grep -aoE -m 1 'clang version [0-9]+\.[0-9]+\.[0-9]' "$object" | head -n 1)"
  done <"$state/binaries"
}

# send_report STATUS FOLDER [PATH…]: ends the script, and sends the paths along.
send_report() {
  # An artifact may be a source. It has a watch of its own, as copying a program does not run it.
  : >"$out/opened-as-artifacts"
  if ((${#artifacts[@]})); then start_watching; fi
  part missing-artifacts collect_artifacts "$2"
  if [[ $observer ]]; then part opened-as-artifacts stop_watching; fi
  part calls find "$out/calls.d" -type f -exec cat {} +
  tar -c --exclude=.cell/out/calls.d .cell/out "${@:3}" >&3 || exit "$(($1 ? $1 : 1))"
  rm -rf "$incoming" "$cell/bypassed"/*
  exit "$1"
}

# The tree is not the one that the toolkit has a record of.
tree_is_gone() {
  printf gone >&3
  exit 1
}
