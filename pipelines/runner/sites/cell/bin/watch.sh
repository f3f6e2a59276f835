# Finds out which files of the tree are opened between start_watching and stop_watching, by running
# observe.c. A result stays valid when only files that nobody opened have changed.
# common.sh and batch.sh source it. They run in the cell's root, and have set $watch_folder to a
# place for working files.
#
# $helpers is the folder of the observe program.
declare helpers

observer='' # its process id, while it runs
: "${watch_folder:?}"

# in_tree EXPRESSION…: runs find's expression on all that is the project's, and not ours.
in_tree() {
  find . -path ./.cell -prune -o "$@"
}

# Starts the observer on every file of the tree, and returns once it has set its watches. It takes
# more paths on descriptor 7, and answers each on descriptor 8. It ends when 7 is closed, so a
# command that may leave a process behind must not inherit that descriptor.
start_watching() {
  in_tree -type f -printf '%P\0' >"$watch_folder/watched"
  rm -f "$watch_folder"/{ask,ready}
  mkfifo -m 666 "$watch_folder"/{ask,ready}
  "$helpers/observe" "$watch_folder/watched" \
    <"$watch_folder/ask" 3>"$watch_folder/ready" >"$watch_folder/opened" 2>/dev/null &
  observer=$!
  exec 7>"$watch_folder/ask" 8<"$watch_folder/ready"
  if ! read -r <&8; then # stop_watching deals with an observer that has failed
    rm "$watch_folder"/{ask,ready} # or watch-program.sh would wait for its answer
  fi
}

# Ends the observer, and prints its list. If it has failed, every file is listed as not watched.
stop_watching() {
  exec 7>&- 8<&-
  if wait "$observer"; then
    cat "$watch_folder/opened"
  else
    sed -z 's/^/?/' "$watch_folder/watched"
  fi
  observer=''
}
