# Brings a cell's build tree up to date. trees.py chooses the mode:
#   fresh        everything, from the whole snapshot
#   recompile    from the build folder as configure left it
#   incremental  the same, with the objects of the last build
#   idle         from the build folder as it is
# state/tree.json says what the tree holds. It is absent while the tree is being changed, so a
# tree whose build was killed is never trusted.

# A file's access time tells whether a step read it. The canary proves that this works here,
# also for cp, which on some file systems clones a file without reading it.
forget_reads() {
  find src state/canary -type f -exec touch -a -d @1 {} +
}

files_read() {
  cp state/canary state/tick
  if [[ $(find state/canary -newerat @2) ]]; then
    # Reading an empty file leaves no trace.
    find src -type f \( -newerat @2 -o -newer "$1" -o -empty \) -printf '%P\0'
  else
    find src -type f -printf '%P\0'
  fi
}

announce() {
  echo "==> $1"
}

# File times come in ticks of some milliseconds; what follows must be newer than the stamp.
stamp() {
  touch "$1"
  until touch state/tick && [[ state/tick -nt $1 ]]; do :; done
}

# relink.sh knows what the image's own libtool does, and nothing of a project's changes to it.
has_stock_libtool() {
  local stock=/usr/share/libtool/build-aux/ltmain.sh changes
  [[ -f build/libtool && -f $stock ]] || return
  changes=$(diff "$stock" build/libtool | grep '^[0-9]') || true
  ! grep -qvE "^(0|$(wc -l <"$stock"))a" <<<"$changes" &&
    ! grep -qE '^(pre|post)link_cmds="[^"]' build/libtool
}

start_fresh() {
  chmod -R u+w src build 2>/dev/null || true
  rm -rf src build configured state
  mkdir build state
  mv "$incoming/src" src
  echo canary >state/canary
  : >state/objects
  stamp state/received
  find src -exec touch -h -r state/received {} +
  # make would take an object that came with the sources for up to date.
  (cd src && xargs -0 -r touch -m -d @1 --) <"$incoming/compiled"
  forget_reads
  if [[ $bootstrap ]]; then
    announce bootstrap
    if [[ $bootstrap_key ]] && command -v flock >/dev/null; then
      shared_bootstrap
    else
      step bootstrap src "$bootstrap"
    fi
  fi
  if [[ $configure ]]; then
    announce configure
    [[ ! $in_copy ]] || cp -a src/. build
    PIPELINES_CONFIGURING=1 step configure build "$configure" "${options[@]}" 2>&1 |
      tee state/configure.log
  fi
  files_read state/received >state/configure-reads
  step configure . "$unrecognised" "${options[@]}" >state/unrecognised
  if [[ $remember_links ]] && has_stock_libtool; then mkdir state/links; fi
  touch build/.configured
  cp -a build configured
  stamp state/configured
  forget_reads
}

take_changes() {
  local name
  while IFS= read -rd '' name; do
    mv -f "$incoming/src/$name" "src/$name"
    # By this clock, not the user's: make must find the file newer than all that was built.
    touch -m "src/$name"
    touch -a -d @1 "src/$name"
  done < <(find "$incoming/src" -type f -printf '%P\0')
  stamp state/received
  [[ $mode != idle ]] || return 0
  chmod -R u+w build
  mv build "$incoming/build"
  cp -a configured build
  if [[ $mode == incremental ]]; then keep_objects "$incoming/build"; else : >state/objects; fi
  rm -rf "$incoming/build"
}

# Only for an object did the compiler itself say what it is made of. Automake and CMake do not even
# relink a program for a library that it names with -l, so all else is made again.
keep_objects() {
  local old=$1 name folder
  sort -zu -o state/objects state/objects
  {
    xargs -0 -r realpath -zms --relative-to="$root/build" -- <state/objects |
      while IFS= read -rd '' name; do
        printf '%s\0' "$name" "$name.d" "${name%.o}".{d,gcno,dwo,su}
        name=${name/.libs\//}
        printf '%s\0' "${name%.o}.lo"
      done
    find "$old" \( -path '*/.deps/*' -o -name .dirstamp -o -name '.ninja_*' \) -printf '%P\0'
  } | sort -zu | while IFS= read -rd '' name; do
    # Not in a folder that the build makes: being there, it might pass for done.
    folder=configured/${name/.libs\//}
    [[ $name == ../* || ! -f $old/$name || ! -d ${folder%/*} ]] || printf '%s\0' "$name"
  done | (cd "$old" && xargs -0 -r cp -al --remove-destination --parents -t "$root/build" --)
}

finish() {
  local status=$? log
  set +e
  cd "$root" || exit 1
  # A tree can be built on again if configure ended well, on a disk with room, and the build left
  # the sources alone.
  (($(stat -f -c '%a * %S' .) > 16 << 20)) || configured=''
  if [[ $configured && ! $(find src -newer state/configured -newer state/received ! -type d \
    ! -path 'src/.git/*' -print -quit) ]]; then
    files_read state/received >state/build-reads
    touch state/reusable
  fi
  [[ $status != 0 ]] || touch state/complete
  [[ ! -d state ]] || mv "$incoming/tree.json" state/tree.json
  for log in "${logs[@]}"; do
    [[ ! -f build/$log ]] || { mkdir -p out/logs && cp "build/$log" out/logs; }
  done
  collect_artifacts build
  rm -rf "$incoming" out/pristine
  du -sk . | cut -f 1 >out/kilobytes
  send_back || [[ $status != 0 ]] || status=1
  exit "$status"
}

configured=''
rm -f state/tree.json state/reusable state/complete
trap finish EXIT
find . -maxdepth 1 -name 'incoming-*' ! -name "$incoming" -exec rm -rf {} +
rm -rf bin install
mv "$incoming/bin" bin
mkdir install
use_compile_cache
if [[ $mode == fresh ]]; then start_fresh; else take_changes; fi
configured=1
cp state/unrecognised out/unrecognised
[[ ! -s state/unrecognised || ! $check_options ]] || exit 1

announce compile
[[ ! $in_copy || $configure ]] || cp -a src/. build
(
  [[ ! -d state/links || ${BASH_ENV:-} ]] || export BASH_ENV=$root/bin/bash-env
  export PIPELINES_OBJECT_LOG=$root/state/objects
  step compile build "$compile" "${make_options[@]}"
)
announce install
step install build "$install" "${make_options[@]}"
step inspect . :
LC_ALL=C describe_binaries
sent_back+=(install)
