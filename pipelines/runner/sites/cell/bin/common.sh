# What build.sh and job.sh share, and both source: preparing the cell, running the project's
# commands, and sending back the report. They start in the cell's root folder. Their standard error
# is the log, and their standard output a tar of the report: the files of $out, which protocol.py
# reads.
#
# Among its inputs:
#   cache             the folder that cells share
#   helper_cc         the compiler for our own C programs
#   rebuilds_helpers  set if those are to be built even though the cache has them
#   locks             the file of slot.c
#   preparation       bash that readies the wrappers and the instruments
#   environment       for the project's commands, as NAME=value
#   tool_environment  for our own use of the cell's tools
#   artifacts         globs of the files to send back
#   lingers           set if a later run may get this container, provided that it is like new
declare cache helper_cc rebuilds_helpers locks preparation lingers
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
  if [[ $user ]]; then # a ccache that ran without our settings leaves folders that are root's alone
    find "$cache/ccache" -maxdepth 2 -type d ! -perm -777 -exec chmod a+rwx {} + 2>/dev/null || true
  fi
  : >"$out/ccache"
  echo >"$out/step"
  if [[ ! -x $helpers/slot || $rebuilds_helpers ]]; then
    if ! env "${tool_environment[@]}" "$BASH" "$cell/bin/build-helpers.sh" \
      "$helper_cc" "$helpers" "$rebuilds_helpers"; then
      echo "# $helper_cc cannot build the helpers of pipelines, so nothing is watched and ccache is off"
    fi
  fi
  if [[ $preparation ]]; then
    env "${tool_environment[@]}" "$BASH" -euo pipefail -c "$preparation"
  fi
  if [[ $lingers ]]; then
    stamp "$state/prepared"
  fi
}

# run_step NAME FOLDER COMMAND [ARGUMENT…]: runs one of the project's commands as the user, and
# notes its name, so that the report says which step failed.
# This shell's own messages are dropped: it would report a crash with a line of this file.
run_step() { (
  exec 2>&4 4>&-
  echo "$1" >"$out/step"
  cd "$2"
  # The command line is kept in "$@", since restore_environment may overwrite any variable.
  set -- "${as_user[@]}" env "${environment[@]}" "$BASH" -euo pipefail -c "$3" "$1" "${@:4}"
  restore_environment
  exec "$@" 3>&- 6<&- 7>&- 8<&- 9>&- </dev/null # without the report, the observer and our locks
); } 4>&2 2>/dev/null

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

# Prints the counters of the container's network, for traffic.py. Without IPv6 the last is absent.
print_traffic() {
  cat /proc/net/dev /proc/net/snmp /proc/net/snmp6 2>/dev/null || true
}

# stamp FILE: touches a file, and returns once all that is written next will be newer. File times
# come in ticks of some milliseconds.
stamp() {
  touch "$1"
  until : >"$state/tick" && [[ $state/tick -nt $1 ]]; do
    :
  done
}

# gcc takes two `#pragma once` headers with one text and one time for one file, and skips the second.
# So each such twin is made older by its own number of seconds.
set_twins_apart() {
  local name seconds
  while IFS= read -rd '' name && IFS= read -rd '' seconds; do
    touch -r "$state/received" -d "-$seconds seconds" -- "$incoming/src/$name"
  done <"$incoming/twins"
}

# update_sources FOLDER…: brings each copy of the sources up to date with the files that were sent.
update_sources() {
  local folder
  # The files all get one time, so make would take an object that came with them for up to date.
  # Those objects are therefore dated 1970.
  find "$incoming/src" -exec touch -h -r "$state/received" {} +
  (cd "$incoming/src" && xargs -0 -r touch -m -d @1 --) <"$incoming/compiled"
  set_twins_apart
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

# describe_binaries TEST…: prints what the binaries that pass find's test say of themselves, for
# checks/claims/binaries.py. A file's first bytes tell whether it is one. With $reads_archives set,
# the members of archives are described too.
describe_binaries() {
  local path magic
  local wanted_lines='^File: |^  Type: |^  Machine: ' # the path, and what kind of file it is
  wanted_lines+='| FILE '                             # the sources
  wanted_lines+='|__gnu_lto_slim'                     # an object with nothing but code for LTO
  wanted_lines+='|__fatDeviceText|__cuda_fatbin'      # code for a GPU
  wanted_lines+='| __[at]san_init$|\(NEEDED\)'        # a sanitizer, and the libraries that it needs
  wanted_lines+='|^ *\[ *[0-9a-f]+\]  '               # a string of .comment, as in: [  1]  GCC: 14.2.0

  find . -path ./install -prune \
    -o -path './.cell/*' ! -path './.cell/bypassed*' -prune \
    -o -type f "$@" -print0 >"$state/new-files" || return 1
  while IFS= read -rd '' path; do
    IFS= read -rn 4 -d '' magic <"$path"
    case $magic:${reads_archives:-} in
      $'\x7fELF':* | '!<ar':1) printf '%s\0' "$path" >&4 ;;
      $'BC\xc0\xde':*) describe_bitcode "$path" ;;
      $'P\xedU\xba':*) printf 'File: %s\nfatbin\n' "$path" ;;
    esac
  done <"$state/new-files" 4>"$state/binaries"
  # readelf names its files only when given several, so it gets an empty one too, and fails for that.
  xargs -0 -r readelf -W -h -d -s -p .comment /dev/null <"$state/binaries" 2>/dev/null |
    grep -aE "$wanted_lines"
  return 0
}

# describe_bitcode FILE: describes an object of clang's LTO, which readelf cannot read.
describe_bitcode() {
  printf 'File: %s\nbitcode: %s\n' "$1" \
    "$(grep -aoE -m 1 'clang version [0-9]+\.[0-9]+\.[0-9]' "$1" | head -n 1)"
}

# find_outside_tree EXPRESSION…: runs find's expression on the files of the container that may have
# been written since it was made. An overlay copies each folder above a file that is written, which
# gives that folder a new ctime, so the older folders need not be read.
find_outside_tree() {
  local made_at=0
  if [[ -e /.dockerenv && $(stat -f -c %T /) == overlayfs ]]; then
    made_at=$(($(stat -c %Z /.dockerenv) - 1))
  fi
  find / -xdev \( -path "$root" -o -type d ! -newerct "@$made_at" \) -prune -o "$@"
}

# Prints what the project's commands have left in a container that lingers, outside the tree.
find_left_behind() {
  if [[ ! $lingers ]]; then
    return 0
  fi
  # An orphan is a child of the first process that is not of its session, and not yet dead.
  grep -shE '\) [^Z] 1 [0-9]+ ([02-9]|1[0-9])' /proc/[0-9]*/stat
  tail -qn +2 /proc/sysvipc/* 2>/dev/null
  # The first few change whenever a temporary file comes and goes.
  find_outside_tree -regex '/\(tmp\|var\|var/tmp\)?' -o \
    \( -path "$cache" -o -path /proc -o -path /sys \) -prune -o \
    -cnewer "$state/prepared" -print -quit
  find /dev/shm -mindepth 1 -cnewer "$state/prepared" -print -quit
  return 0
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
  report_part traffic print_traffic
  report_part left-behind find_left_behind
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
