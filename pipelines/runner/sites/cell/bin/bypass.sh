# The assembler and the linker of a compiler that was called without $CC. A file that it compiles
# straight into a program leaves no object, so this keeps one for the claim checks.
declare cell

tool=${0##*/} objects=() previous='' output=a.out
COMPILER_PATH=${COMPILER_PATH//"${0%/*}"/}
# Where the compiler would have found it: gcc may have one of its own.
[[ ! ${COLLECT_GCC:-} ]] || tool=$("$COLLECT_GCC" -print-prog-name="$tool")
"$tool" "$@" || exit
[[ $PWD/ == "${cell%/*}"/* || " $* " == *" ${cell%/*}/"* ]] || exit 0
for argument; do
  case ${0##*/}:$argument in as:*.o | ld*:"${TMPDIR:-/tmp}"/*.o) objects+=("$argument") ;; esac
  [[ $previous != -o ]] || output=$argument
  previous=$argument
done
if ((${#objects[@]})) && copies=$(mktemp -d "$cell/bypassed/XXXXXX" 2>/dev/null); then
  cp -- "${objects[@]}" "$copies"
fi
[[ ${0##*/} == as || ! -e $cell/out/linked || " $* " == *" -shared "* ]] ||
  exec "$cell/bin/watch-program" "$output"
