# Brings a cell's build tree up to date. trees.py chooses the mode:
#   fresh        everything, from the whole snapshot
#   recompile    from the build folder as configure left it
#   incremental  from the build folder as it is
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

hash_inputs() {
  (cd "$1" && xargs -0 -r sha256sum -- <"$2" 2>&1 | sha256sum)
}

autotools_identity() {
  {
    for tool in autoconf autoreconf automake aclocal libtoolize autopoint; do
      cat "$(command -v "$tool")" || true
    done
    cat /usr/share/aclocal/* /usr/local/share/aclocal/* /usr/share/misc/config.* || true
  } 2>/dev/null | sha256sum | cut -c 1-24
}

# One cell bootstraps; the others wait for it, and take its output if the files it read are theirs.
shared_bootstrap() {
  local entry
  entry=$cache/bootstrap/$bootstrap_key-$(autotools_identity)
  mkdir -p "$entry"
  exec 7>>"$entry/lock"
  flock 7
  if [[ -f $entry/sums && $(<"$entry/sums") == "$(bootstrap_sums src "$entry")" ]]; then
    echo "The sources were bootstrapped for another cell with the same autotools."
    tar -C src -xf "$entry/output.tar"
    (cd src && xargs -0 -r touch -h -m -r "$root/state/received" -- <"$entry/outputs")
  else
    rm -f "$entry/sums"
    cp -a src out/pristine
    forget_reads
    step bootstrap src "$bootstrap" 7>&-
    store_bootstrap "$entry"
    rm -rf out/pristine
  fi
  touch "$entry"
  exec 7>&-
}

bootstrap_sums() {
  hash_inputs "$1" "$2/inputs" || true
  cat "$2/inputs" "$2/outputs" "$2/output.tar" | sha256sum
}

store_bootstrap() {
  local entry=$1 name
  files_read state/received | while IFS= read -rd '' name; do
    [[ ! -f out/pristine/$name ]] || printf '%s\0' "$name"
  done >"$entry/inputs"
  (cd src && find . -name autom4te.cache -prune -o -mindepth 1 -newer "$root/state/received" \
    -print0) >"$entry/outputs"
  tar -C src -cf "$entry/output.tar" --no-recursion --null -T "$entry/outputs"
  bootstrap_sums out/pristine "$entry" >"$entry/sums.partial"
  mv "$entry/sums.partial" "$entry/sums"
  find "$cache/bootstrap" -mindepth 1 -maxdepth 1 -printf '%T@ %p\n' | sort -rn |
    tail -n +33 | cut -d ' ' -f 2- | xargs -r -d '\n' rm -rf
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
  ! has_stock_libtool || mkdir state/links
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
  if [[ $mode == recompile ]]; then
    chmod -R u+w build
    rm -rf build
    cp -a configured build
  fi
}

describe_binaries() {
  local object
  find src build -type f -newer state/configured \
    \( -name '*.o' -o -name '*.so' -o -name '*.so.*' -o -perm -u+x \) -print0 >out/binaries
  # readelf names its files only when given several.
  { xargs -0 -r readelf -W -d -s -p .comment state/canary <out/binaries 2>/dev/null || true; } |
    { grep -aE '^File: | FILE |__gnu_lto_slim|\(NEEDED\)|^ *\[ *[0-9a-f]+\]  ' || true; } >out/elf
  while IFS= read -rd '' object; do
    [[ $object == *.o ]] && IFS= read -rn 2 magic <"$object" && [[ $magic == BC ]] || continue
    printf 'File: %s\nbitcode: %s\n' "$object" \
      "$(grep -aoE -m 1 'clang version [0-9]+\.[0-9]+\.[0-9]' "$object" | head -n 1)"
  done <out/binaries >>out/elf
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
  [[ ! -d state/links || ${BASH_ENV:-} ]] || export BASH_ENV=$root/bin/relink.sh
  step compile build "$compile" "${make_options[@]}"
)
announce install
step install build "$install" "${make_options[@]}"
step inspect . :
LC_ALL=C describe_binaries
sent_back+=(install)
