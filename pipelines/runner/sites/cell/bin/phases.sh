# The phases of a build: bootstrap, configure and compile. The report tells what each opened, changed
# and sent over the network. build.sh and bootstrap.sh source this after common.sh.
#
# Cells of one command whose bootstrap or configure is given the same things do it once. The first
# leaves a record in the shared folder, under a key that building/sharing.py has made of those things.
# The others wait for it, and take its files, its log and what it read as their own.
#
# Among its inputs:
#   keeps_checkpoint  set if a later build may be incremental, for which changes must be listed
#   shared            the folder for the records of this command and these sources, or empty
declare keeps_checkpoint shared mode bootstrap
# These are set by the scripts that come before.
declare cell cache state out observer in_image

phase='' # the one that has started and not ended

# Prints each file's inode, ctime and path. Unlike a file's mtime, its ctime cannot be set back.
fingerprints() {
  if [[ $keeps_checkpoint ]]; then
    in_tree ! -type d -printf '%i:%C@ %P\0' | sort -z
  fi
}

# Prints the paths that were made, changed or removed since the phase started. Those are the ones
# with a fingerprint that is in only one of the two lists.
changed_files() {
  fingerprints | sort -z -m - "$state/before" | uniq -z -u | cut -z -d ' ' -f 2- | sort -z -u
}

# start_phase NAME: starts a part of the build of which the report tells what it opened, changed and
# sent over the network.
start_phase() {
  phase=$1
  mkdir "$out/$phase"
  give_to_user .
  fingerprints >"$state/before"
  stamp "$state/$phase"
  if [[ $mode != quick ]]; then
    start_watching
  fi
}

# end_phase LIST: ends the phase, and adds the files that it changed to a list.
end_phase() {
  local list=$1
  if [[ $observer ]]; then
    report_part "$phase/opened" stop_watching
  else
    : >"$out/$phase/opened"
  fi
  report_part "$phase/traffic" print_traffic
  if ! changed_files | tee "$state/changed" >>"$list"; then
    rm "$list" # half a list must not pass for a whole one
  fi
  phase=''
}

# announce_and_run NAME FOLDER COMMAND [ARGUMENT…]: runs a step under a heading in the log.
announce_and_run() {
  echo "==> $1"
  run_step "$@"
}

# announce_and_log NAME FOLDER COMMAND [ARGUMENT…]: does the same, and keeps a copy of the output.
announce_and_log() {
  announce_and_run "$@" 2>&1 | tee "$state/$1.log" 7>&- # the observer ends once nothing holds 7
}

# Starts an empty tree with the sources that were sent.
lay_out_sources() {
  mkdir build install
  touch "$state"/{began,received,configured,built,configure.log}
  if [[ $shared ]]; then
    join_shared_folder
  fi
  update_sources src
}

run_bootstrap() {
  start_phase bootstrap
  : >"$state/bootstrapping" # compiler.sh and nvcc.sh write to it when they are called
  announce_and_log bootstrap src "$bootstrap"
  mv "$state"/{bootstrapping,bootstrap-calls}
  end_phase "$state/configured"
}

# Prints one file that bootstrap or configure wrote elsewhere in the container, if there is any.
# The container of a later build, or of another cell, would lack it.
find_written_outside() {
  if [[ $in_image && (-d $out/bootstrap || -d $out/configure) ]]; then
    find_outside_tree -name __pycache__ -prune -o \
      ! -type d -cnewer "$state/began" -print0 -quit || true
  fi
}

# Prints the files that the install step put elsewhere in the container, but for tools' caches.
find_installed_outside() {
  if [[ $in_image ]]; then
    find_outside_tree \( -path "$cache" -o -name '.*' -o -name __pycache__ -o \
      -regex '/\(tmp\|run\|var/\(tmp\|cache\)\|etc/ld\.so\.cache\)' \) -prune -o \
      ! -type d -cnewer "$state/installing" -print0 2>/dev/null || true
  fi
}

# Holds the shared folder on descriptor 6, and removes those that earlier commands have done with.
join_shared_folder() {
  mkdir -p "$shared"
  touch "$shared"
  exec 6<"$shared"
  flock -s 6
  find "${shared%/*}" -mindepth 1 -maxdepth 1 -mmin +10 -exec flock -n {} rm -rf {} \; || true
  # Each cell's sources get one time, so make finds them older than what any cell made of them.
  (set -o noclobber && : >"$shared/received") 2>/dev/null || true
  touch -r "$shared/received" "$state/received"
}

# share_phase NAME KEY FUNCTION: calls the function, unless another cell's call can stand for it.
share_phase() {
  local name=$1 record=$shared/$2 run=$3
  if [[ ! $shared || ! $2 ]]; then
    "$run"
    return
  fi
  exec 9>>"$record.lock"
  flock 9
  if [[ -d $record ]]; then
    flock -u 9
    replay_phase "$name" "$record"
  elif [[ -s $record.lock ]]; then # the first has failed, or could not be shared
    flock -u 9
    "$run"
  else
    echo tried >&9
    "$run"
    if has_only_changed_tree; then
      record_phase "$name" "$record" 2>/dev/null || rm -rf "$record.partial" # the disk may be full
    fi
    flock -u 9
  fi
}

# Succeeds if all that the phases have done is in the tree, and the cell's flags had no part in a
# bootstrap.
has_only_changed_tree() {
  [[ -e $state/configured && ! -s $state/bootstrap-calls && ! -s $state/make-notes ]] &&
    [[ ! $(find "$cell/bypassed" "$out/reports" -type f -print -quit) ]] &&
    [[ ! $(find_written_outside | tr -d '\0') ]]
}

list_folders() {
  in_tree -type d -path './*' -printf '%P\0' | sort -z
}

# record_phase NAME RECORD: saves what the phase that has just ended did.
record_phase() {
  local name=$1 new=$2.partial
  mkdir "$new" &&
    cp "$out/$name"/{opened,traffic} "$state/changed" "$state/$name.log" "$new" &&
    list_folders >"$new/folders" &&
    in_tree ! -type d -printf '%P\0' | sort -z | comm -z -12 - "$state/changed" |
    cat "$new/folders" - | tar -cf "$new/files" --format=posix --no-recursion --null -T - &&
    mv "$new" "$2"
}

# replay_phase NAME RECORD: leaves the tree and the report as the recorded phase left its own.
replay_phase() {
  local name=$1 record=$2
  echo "$name" >"$out/step"
  tee "$state/$name.log" <"$record/$name.log"
  echo "# that $name ran once, for all cells that give it the same things"
  list_folders | comm -z -23 - "$record/folders" | cat - "$record/changed" | xargs -0 -r rm -rf --
  tar -xpf "$record/files"
  cat "$record/changed" >>"$state/configured"
  mkdir "$out/$name"
  cp "$record"/{opened,traffic} "$out/$name"
}
