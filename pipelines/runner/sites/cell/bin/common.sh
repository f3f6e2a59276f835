# What build.sh and job.sh share, and both source: preparing the cell, running the project's
# commands, and sending back the report. They start in the cell's root folder. Their standard error
# is the log, and their standard output a tar of the report: the files of $out, which protocol.py
# reads.
#
# Among its inputs:
#   cache             the folder that cells share
#   helper_cc         the compiler for observe.c, preprocess.c and slot.c
#   rebuilds_helpers  set if those are to be built even though the cache has them
#   locks             the file of slot.c
#   preparation       bash that readies the wrappers and the instruments
#   environment       for the project's commands, as NAME=value
#   tool_environment  for our own use of the cell's tools
#   artifacts         globs of the files to send back
declare cache helper_cc rebuilds_helpers locks preparation
declare -a environment tool_environment artifacts

set -euo pipefail
exec 3>&1 1>&2 # descriptor 3 is kept for the report, and all other output goes to the log
export LC_ALL=C
root=$PWD
cell=$root/.cell
incoming=$root/${0%/bin/*} # the files that came with this request
state=$cell/state          # what lasts from one request to the next
out=$cell/out
watch_folder=$state
# shellcheck source=watch.sh
source "$incoming/bin/watch.sh"
# shellcheck source=container.sh
source "$incoming/bin/container.sh"

# Clears away what the last request left in .cell, and puts this one's programs in place.
prepare_cell() {
  find "$cell" -mindepth 1 -maxdepth 1 ! -name state ! -path "$incoming" -exec rm -rf {} +
  mv "$incoming/bin" "$cell"
  mkdir -p "$state" "$cache" "$cell/bypassed" "$out"/{calls.d,reports,artifacts}
  (umask 0 && mkdir -p "$cache/ccache" && : >>"$locks") # cells may have different users
  : >"$out/ccache"
  echo >"$out/step"
  if [[ ! -x $helpers/slot || $rebuilds_helpers ]]; then
    if ! build_helpers; then
      echo "# $helper_cc cannot build the toolkit's helpers, so nothing is watched and ccache is off"
    fi
  fi
  if [[ $preparation ]]; then
    env "${tool_environment[@]}" "$BASH" -euo pipefail -c "$preparation"
  fi
}

# Builds our C programs into $helpers. slot comes last, since it stands for all three being there.
build_helpers() {
  local name names=(observe preprocess slot)
  local staged=$helpers/.${incoming##*/}
  mkdir -p "$helpers"
  for name in "${names[@]}"; do
    env "${tool_environment[@]}" \
      "$helper_cc" -std=gnu99 -O1 -w -o "$cell/$name" "$cell/bin/$name.c" || return
  done
  "$cell/slot" true || return # what the compiler makes may not run here
  # Another cell may be running them, so each is replaced by a rename.
  for name in "${names[@]}"; do
    cp "$cell/$name" "$staged" || return
    mv "$staged" "$helpers/$name" || return
  done
}

# run_step NAME FOLDER COMMAND [ARGUMENT…]: runs one of the project's commands as the user, and
# notes its name, so that the report says which step failed.
run_step() (
  echo "$1" >"$out/step"
  cd "$2"
  # The command line is kept in "$@", since restore_environment may overwrite any variable.
  set -- "${as_user[@]}" env "${environment[@]}" "$BASH" -euo pipefail -c "$3" "$1" "${@:4}"
  restore_environment
  exec "$@" 3>&- 7>&- 8<&- </dev/null # without the report's descriptor and the observer's
)

# Exports again what this script was started with. Our variables may have the names of some that
# the image or the machine exports.
restore_environment() {
  unset LC_ALL
  while IFS= read -rd ''; do # $REPLY is NAME=value
    { unset -v "${REPLY%%=*}" && export "${REPLY?}"; } || true
  done <"/proc/$$/environ" 2>/dev/null
}

# report_part NAME COMMAND…: makes what a command prints a part of the report. If the command fails
# the part is left out, which protocol.py takes for an error.
report_part() {
  local name=$1
  shift
  if ! "$@" >"$out/$name"; then
    rm -f "$out/$name"
  fi
}

# stamp FILE: touches a file, and returns once all that is written next will be newer. File times
# come in ticks of some milliseconds.
stamp() {
  touch "$1"
  until : >"$state/tick" && [[ $state/tick -nt $1 ]]; do
    :
  done
}

# update_sources FOLDER…: brings each copy of the sources up to date with the files that were sent.
update_sources() {
  local folder
  # The files all get one time, so make would take an object that came with them for up to date.
  # Those objects are therefore dated 1970.
  find "$incoming/src" -exec touch -h -r "$state/received" {} +
  (cd "$incoming/src" && xargs -0 -r touch -m -d @1 --) <"$incoming/compiled"
  for folder; do
    if [[ ! -e $folder ]] && mv "$incoming/src" "$folder"; then
      continue
    fi
    (cd "$folder" && xargs -0 -r rm -rf --) <"$incoming/removed"
    cp -a --remove-destination "$incoming/src/." "$folder"
  done
}

# collect_artifacts FOLDER: copies the artifacts into the report, and prints the globs that match
# nothing.
collect_artifacts() (
  # Without the folder, look in an empty one, where every glob matches nothing.
  cd "$1" 2>/dev/null || cd "$out/artifacts" || exit
  shopt -s globstar nullglob
  IFS= # a glob may have spaces
  for pattern in "${artifacts[@]}"; do
    found=''
    for path in $pattern; do
      if [[ -e $path ]]; then
        found=1
        cp -RLf --preserve=mode --parents -- "$path" "$out/artifacts" || exit
      fi
    done
    if [[ ! $found ]]; then
      printf '%s\0' "$pattern"
    fi
  done
)

# describe_binaries STAMP: prints what the objects, libraries and programs that are newer than the
# stamp say of themselves, for checks/claims/binaries.py.
describe_binaries() {
  local since=$1 object
  local wanted_lines='^File: |^  Machine: | FILE ' # the path, the architecture and the sources
  wanted_lines+='|__gnu_lto_slim'                  # an object with nothing but code for LTO
  wanted_lines+='|__fatDeviceText|__cuda_fatbin'   # code for a GPU
  wanted_lines+='| __[at]san_init$|\(NEEDED\)'     # a sanitizer, and the libraries that it needs
  wanted_lines+='|^ *\[ *[0-9a-f]+\]  '            # a string of .comment, as in: [  1]  GCC: 14.2.0

  find . -path ./install -prune \
    -o -path './.cell/*' ! -path './.cell/bypassed*' -prune \
    -o -type f -newer "$since" \( -name '*.o' -o -name '*.so' -o -name '*.so.*' -o -perm -u+x \) \
    -print0 >"$state/binaries" || return
  # readelf names its files only when given several, so it gets the stamp too. It fails for the
  # files that are scripts.
  xargs -0 -r readelf -W -h -d -s -p .comment "$since" <"$state/binaries" 2>/dev/null |
    grep -aE "$wanted_lines"
  while IFS= read -rd '' object; do
    if is_bitcode "$object"; then
      printf 'File: %s\nbitcode: %s\n' "$object" \
        "$(grep -aoE -m 1 'clang version [0-9]+\.[0-9]+\.[0-9]' "$object" | head -n 1)"
    fi
  done <"$state/binaries"
}

# is_bitcode FILE: succeeds for an object of clang's LTO, which readelf cannot read.
is_bitcode() {
  local magic
  [[ $1 == *.o ]] && IFS= read -rn 2 magic <"$1" && [[ $magic == BC ]]
}

# send_report STATUS FOLDER [PATH…]: collects the artifacts from the folder, sends the report with
# the paths, and ends the script with that status.
send_report() {
  local status=$1 folder=$2
  shift 2
  # An artifact may be a source. It has a watch of its own, as copying a program does not run it.
  : >"$out/opened-as-artifacts"
  if ((${#artifacts[@]})); then
    start_watching
  fi
  report_part missing-artifacts collect_artifacts "$folder"
  if [[ $observer ]]; then
    report_part opened-as-artifacts stop_watching
  fi
  report_part calls find "$out/calls.d" -type f -exec cat {} +

  if ! tar -c --exclude=.cell/out/calls.d .cell/out "$@" >&3; then
    if ((status == 0)); then
      status=1
    fi
    exit "$status"
  fi
  rm -rf "$incoming" "$cell/bypassed"/*
  exit "$status"
}

# Ends the script with no report, as the tree is not the one that pipelines has a record of.
exit_as_tree_is_gone() {
  printf gone >&3 # TREE_IS_GONE in protocol.py
  exit 1
}
