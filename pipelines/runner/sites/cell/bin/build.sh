# Brings a cell's build tree up to date, in the mode that reuse/trees.py has chosen:
#   fresh        everything, from the whole snapshot
#   incremental  compile and install, on the tree as configure left it
#   quick        compile and install, on the tree as the last build left it
# The token names the toolkit's record of the tree. It is absent while the tree is being changed.
declare mode token last_token keeps_checkpoint bootstrap configure unrecognised checks_options compile install
declare -a roots options make_options logs
# shellcheck source=common.sh
source "${0%/*}/common.sh"

# Unlike a file's mtime, its ctime cannot be set back.
fingerprints() {
  [[ ! $keeps_checkpoint ]] || in_tree ! -type d -printf '%i:%C@ %P\0' | sort -z
}

changed_files() {
  fingerprints | sort -z -m - "$state/before" | uniq -z -u | cut -z -d ' ' -f 2- | sort -z -u
}

# A phase is a part of the build of which the report tells what it opened, changed and fetched.
start_phase() {
  phase=$1
  mkdir "$out/$phase"
  hand_over .
  fingerprints >"$state/before"
  stamp "$state/$phase"
  grep ^Tcp: /proc/net/snmp >"$out/$phase/connections" || true
  [[ $mode == quick ]] || start_watching
}

# end_phase LIST: adds the files that it changed to a list.
end_phase() {
  if [[ $observer ]]; then part "$phase/opened" stop_watching; else : >"$out/$phase/opened"; fi
  grep ^Tcp: /proc/net/snmp >>"$out/$phase/connections" || true
  changed_files >>"$1" || rm "$1"
  phase=''
}

run() {
  echo "==> $1"
  step "$@"
}

remove_all() {
  in_tree -path './*' -prune -exec rm -rf {} + && rm -rf "${state:?}"/*
}

start_fresh() {
  remove_all 2>/dev/null || { in_tree -type d -exec chmod u+rwx {} \; && remove_all; }
  mkdir build install
  touch "$state"/{received,configured,built,configure.log}
  take_changes src
  if [[ $bootstrap ]]; then
    start_phase bootstrap
    run bootstrap src "$bootstrap"
    end_phase "$state/configured"
    sed -z -i "p; s|^src/|${roots[-1]}/|" "$state/configured"
  fi
  [[ ${roots[-1]} == src ]] || cp -a src/. build
  if [[ $configure ]]; then
    start_phase configure
    : >"$state/configuring"
    run configure build "$configure" "${options[@]}" 2>&1 | tee "$state/configure.log" 7>&-
    rm "$state/configuring"
    end_phase "$state/configured"
  fi
  : >"$out/outside"
  [[ ! $in_image || ! $bootstrap$configure ]] || find / -xdev -name __pycache__ -prune \
    -o ! -type d -cnewer "$state/received" -print0 -quit >"$out/outside" || true
  [[ ! $keeps_checkpoint ]] || all_made | tar -cf "$state/checkpoint" --format=posix --no-recursion --null -T -
}

# among_changed COLUMNS TEST…: compares the files that are there with those that a phase changed.
among_changed() {
  in_tree "${@:2}" -printf '%P\0' | sort -z | comm -z "$1" - <(sort -z -u "$state"/{configured,built})
}

all_made() {
  in_tree -type d -path './*' -printf '%P\0' && among_changed -12 ! -type d
}

# Nothing that the last build made is kept: only the compile cache says what need not be compiled.
restore_checkpoint() {
  xargs -0 -r rm -rf -- <"$state/built"
  : >"$state/built"
  in_tree -type d -print0 | sort -z -r | xargs -0 rmdir 2>/dev/null || true
  mkdir -p "${roots[@]}"
  take_changes "${roots[@]}"
  xargs -0 -r rm -rf -- <"$state/configured"
  tar -xpf "$state/checkpoint"
}

describe_tree() {
  all_made | xargs -0 stat --printf '%f %N\0%n\0' -- >"$out/tree" &&
    among_changed -12 -type f | xargs -0 -r sha256sum -z -- >"$out/hashes" &&
    among_changed -13 ! -type d >"$out/removed" && cp "$state/built" "$out/built"
}

keep_generated_headers() (
  mkdir "$out/generated" && cd build || exit
  find . -type f -regex '.*\.\(h\|hh\|hpp\|inc\)' -print0 | while IFS= read -rd '' header; do
    [[ ${roots[-1]} == build && -e ../src/$header ]] || printf '%s\0' "$header"
  done | xargs -0 -r cp --parents -t "$out/generated" --
)

finish() {
  local status=$? log
  set +e
  [[ ! $phase ]] || end_phase "$state/built"
  [[ ! $keeps_checkpoint || ! -d $out/compile ]] || describe_tree
  part fetches in_tree \( -name '*-urlinfo.txt' -o -name '*-gitclone.cmake' -o -name '*.wrap' \) \
    -type f -exec cat {} \; -printf '\0'
  mkdir "$out/logs"
  for log in "${logs[@]}"; do
    [[ ! -f build/$log ]] || cp "build/$log" "$out/logs"
  done
  keep_generated_headers
  part kilobytes du -sk .
  part free-blocks stat -f -c '%a %S' .
  rm -f "$state/configuring"
  echo "$token" >"$state/token"
  [[ ! -d $out/compile ]] || part binaries describe_binaries "$state/compile"
  ((status)) || send_report 0 build install
  send_report "$status" build
}

[[ $mode == fresh || $(cat "$state/token" 2>&1) == "$last_token" ]] || tree_is_gone
rm -f "$state/token"
begin
phase=''
trap finish EXIT
case $mode in
  fresh) start_fresh ;;
  incremental) restore_checkpoint ;;
  quick) touch "$state/received" && take_changes "${roots[@]}" && rm -rf install && mkdir install ;;
esac
start_phase compile
step configure . "$unrecognised" "${options[@]}" >"$out/unrecognised"
[[ ! -s $out/unrecognised || ! $checks_options ]] || exit 1
run compile build "$compile" "${make_options[@]}"
run install build "$install" "${make_options[@]}"
