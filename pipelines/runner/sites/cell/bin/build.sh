# Builds and installs the project in a cell, for building/build.py. It reports what each phase read
# and wrote, which decides what a later run can reuse. The folders $cell, $state, $out and $incoming
# are set by common.sh, and what a phase is, and how cells share one, is in phases.sh.
#
# It brings the build tree up to date in the mode that reuse/trees.py has chosen:
#   fresh        everything, from the whole snapshot
#   incremental  compile and install, on the tree as configure left it
#   quick        compile and install, on the tree as the last build left it
#
# It keeps these files in $state for the next build:
#   token       names our record of the tree, and is absent while the tree is being changed
#   configured  the paths that bootstrap and configure changed
#   built       the paths that compile and install changed
#   checkpoint  a tar of what bootstrap and configure made
#
# Among its inputs:
#   token, last_token  the tree's token after this build, and before it
#   configure_key      names all that configure is given, but for the sources and their bootstrap
#   bootstrap_below_compiler  the key of what bootstrap.sh was asked to make, if anything
#   unrecognised       a command that prints the options which configure did not know
#   checks_options     set if such an option fails the build
#   roots              the folders that hold a copy of the sources: src, and perhaps build
#   logs               files of the build folder to send back
#   option_records     more such files, in which the build system records its options
#   build_variables    more variables for the steps, by which it is asked to do so
declare mode token last_token keeps_checkpoint bootstrap configure unrecognised checks_options compile install
declare shared bootstrap_key bootstrap_below_compiler configure_key
declare -a roots options make_options logs option_records build_variables
# shellcheck source=common.sh
source "${0%/*}/common.sh"
# shellcheck source=phases.sh
source "${0%/*}/phases.sh"

# Gives the steps those of $build_variables that neither the image nor the cell sets.
add_build_variables() {
  local variable name
  for variable in "${build_variables[@]}"; do
    name=${variable%%=*}
    if [[ ! ${!name:-} ]]; then
      environment=("$variable" "${environment[@]}")
    fi
  done
}

# Removes the whole tree, and what we have noted about it.
remove_all() {
  in_tree -path './*' -prune -exec rm -rf {} + && rm -rf "${state:?}"/*
}

# Makes the tree anew from the sources that were sent, and takes it to the end of configure.
start_fresh() {
  if ! remove_all 2>/dev/null; then
    # A build may have left folders that cannot be written.
    in_tree -type d -exec chmod u+rwx {} \; && remove_all
  fi
  lay_out_sources
  if [[ $bootstrap ]]; then
    get_bootstrap
  fi
  if [[ ${roots[-1]} != src ]]; then
    cp -a src/. build # the project builds among its sources
  fi
  if [[ $configure ]]; then
    share_phase configure "${configure_key:+$configure_key-$bootstrap_key}" run_configure
  fi
  exec 6<&- # the shared folder may now be removed
  find_written_outside >"$out/outside"
  if [[ $keeps_checkpoint ]]; then
    all_made | tar -cf "$state/checkpoint" --format=posix --no-recursion --null -T -
  fi
}

# Takes the bootstrap that was made below the compiler, or else shares one with like cells.
get_bootstrap() {
  if [[ $bootstrap_below_compiler && -d $shared/$bootstrap_below_compiler ]]; then
    bootstrap_key=$bootstrap_below_compiler
  fi
  share_phase bootstrap "$bootstrap_key" run_bootstrap
  if [[ ! -d $shared/$bootstrap_key ]]; then
    configure_key='' # what it made is this cell's alone
  fi
  # What it made in src is about to be in the other copy of the sources too, so list both.
  sed -z -i "p; s|^src/|${roots[-1]}/|" "$state/configured"
}

run_configure() {
  start_phase configure
  if ((${#build_variables[@]})); then
    # $build_variables tell CMake and configure to read these files, which record the options.
    install -D -m 644 -t hooks "$cell"/bin/hook.*
  fi
  : >"$state/configuring" # while this exists, compiler.sh and nvcc.sh take each call for a probe
  announce_and_log configure build "$configure" "${options[@]}"
  rm "$state/configuring"
  end_phase "$state/configured"
}

# Prints the paths that any phase has changed, in order.
all_changed() {
  sort -z -u "$state"/{configured,built}
}

# changed_and_present TEST…: prints the changed paths that are in the tree, and pass find's test.
changed_and_present() {
  in_tree "$@" -printf '%P\0' | sort -z | comm -z -12 - <(all_changed)
}

# Prints the changed paths at which there is no file any more.
changed_and_gone() {
  in_tree ! -type d -printf '%P\0' | sort -z | comm -z -13 - <(all_changed)
}

# Prints every folder of the tree, and every file that a phase has made or changed.
all_made() {
  in_tree -type d -path './*' -printf '%P\0' && changed_and_present ! -type d
}

# Puts the tree back as configure left it, but with the new sources. Nothing that the last build
# made is kept: only the compile cache says what need not be compiled.
restore_checkpoint() {
  xargs -0 -r rm -rf -- <"$state/built"
  : >"$state/built"
  # Remove the folders that are now empty, the deepest first.
  in_tree -type d -print0 | sort -z -r | xargs -0 rmdir 2>/dev/null || true
  mkdir -p "${roots[@]}"
  update_sources "${roots[@]}"
  xargs -0 -r rm -rf -- <"$state/configured"
  tar -xpf "$state/checkpoint"
}

# Reports how the tree differs from its sources, for TreeChanges in protocol.py. It stops at the
# first failure, so that a part is missing.
describe_tree() {
  all_made | xargs -0 stat --printf '%f %N\0%n\0' -- >"$out/tree" &&
    changed_and_present -type f | xargs -0 -r sha256sum -z -- >"$out/hashes" &&
    changed_and_gone >"$out/removed" &&
    cp "$state/built" "$out/built"
}

# keep_files PART PATH…: copies into a part of the report those files of build/ that exist.
keep_files() {
  local part=$out/$1 path
  shift
  mkdir "$part"
  for path; do
    if [[ -f build/$path ]]; then
      cp "build/$path" "$part"
    fi
  done
}

# Copies the headers that the build generated into the report, where an editor can find them.
keep_generated_headers() (
  mkdir "$out/generated" || exit
  cd build || exit
  find . -type f -regex '.*\.\(h\|hh\|hpp\|inc\)' -print0 |
    while IFS= read -rd '' header; do
      if [[ ${roots[-1]} == build && -e ../src/$header ]]; then
        continue # it is only the copy of a source
      fi
      printf '%s\0' "$header"
    done |
    xargs -0 -r cp --parents -t "$out/generated" --
)

# Sends the report when the script ends, whether the build passed or failed.
finish() {
  local status=$?
  set +e
  if [[ $phase ]]; then
    end_phase "$state/built"
  fi
  if [[ $keeps_checkpoint && -d $out/compile ]]; then
    describe_tree
  fi
  keep_files logs "${logs[@]}"
  keep_files option-records "${option_records[@]}" ../.cell/state/make-notes
  keep_generated_headers
  report_part kilobytes du -sk .
  report_part free-blocks stat -f -c '%a %S' .
  rm -f "$state"/{configuring,bootstrapping}
  echo "$token" >"$state/token"
  if [[ -d $out/compile ]]; then
    report_part binaries describe_binaries -newer "$state/compile"
    reads_archives=1 report_part binaries-of-configure \
      describe_binaries -newer "$state/received" ! -newer "$state/compile"
  fi
  if ((status == 0)); then
    send_report 0 build install
  else
    send_report "$status" build
  fi
}

if [[ $mode != fresh && $(cat "$state/token" 2>&1) != "$last_token" ]]; then
  exit_as_tree_is_gone
fi
rm -f "$state/token"
prepare_cell
rm -f "$state/make-notes"
add_build_variables
trap finish EXIT

case $mode in
  fresh) start_fresh ;;
  incremental) restore_checkpoint ;;
  quick)
    touch "$state/received"
    # Headers with equal text are not dated back, since make must see an edited file as new.
    : >"$incoming/twins"
    update_sources "${roots[@]}"
    rm -rf install
    mkdir install
    ;;
esac

start_phase compile # finish ends it
run_step configure . "$unrecognised" "${options[@]}" >"$out/unrecognised"
if [[ -s $out/unrecognised && $checks_options ]]; then
  exit 1
fi
announce_and_run compile build "$compile" "${make_options[@]}"
touch "$state/installing"
announce_and_run install build "$install" "${make_options[@]}"
find_installed_outside >"$out/installed-outside"
