# The assembler and the linker of a compiler that a project calls by its own name, and not as $CC.
# That compiler finds this as `as` and `ld`, since wrappers.py puts their folder on COMPILER_PATH.
# A file that it compiles straight into a program leaves no object, so this runs the real tool and
# then keeps a copy of each object, from which the claim checks tell which compiler was used.
#
# $cell is the path of the cell's .cell folder.
declare cell

called_as=${0##*/}
cell_root=${cell%/*}

# run_real_tool ARGUMENT…: runs the assembler or the linker that this stands in for.
run_real_tool() {
  local tool=$called_as own_folder=${0%/*}
  COMPILER_PATH=${COMPILER_PATH//"$own_folder"/}
  # Look where the compiler would have found it: gcc may have one of its own.
  if [[ ${COLLECT_GCC:-} ]]; then
    tool=$("$COLLECT_GCC" -print-prog-name="$tool")
  fi
  "$tool" "$@"
}

# is_for_cell ARGUMENT…: succeeds if the call is made in the cell's tree, or names a path in it.
is_for_cell() {
  [[ $PWD/ == "$cell_root"/* || " $* " == *" $cell_root/"* ]]
}

# read_arguments ARGUMENT…: sets $objects to those that are worth keeping, and $output.
read_arguments() {
  local argument previous=''
  objects=()
  output=a.out
  for argument; do
    case $called_as:$argument in
      as:*.o) objects+=("$argument") ;;
      ld*:"${TMPDIR:-/tmp}"/*.o) objects+=("$argument") ;; # the compiler is about to remove it
    esac
    if [[ $previous == -o ]]; then
      output=$argument
    fi
    previous=$argument
  done
}

run_real_tool "$@" || exit
if ! is_for_cell "$@"; then
  exit 0
fi

read_arguments "$@"
if ((${#objects[@]})) && copies=$(mktemp -d "$cell/bypassed/XXXXXX" 2>/dev/null); then
  cp -- "${objects[@]}" "$copies"
fi
# job.sh makes out/linked when it wants to know whether a new test program is ever run.
if [[ $called_as != as && -e $cell/out/linked && " $* " != *" -shared "* ]]; then
  exec "$cell/bin/watch-program" "$output"
fi
