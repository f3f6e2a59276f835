# Read by the build's libtool as it starts, through BASH_ENV.
# libtool spends several times as long on working out how to link a program as the linker spends on
# linking it. While nothing that it looks at has changed, its last answer is carried out again.
# The linker always runs.
# Set above this line: pipelines_root

[[ ! ${PIPELINES_LINK_LOG:-} ]] || return 0

# The program that this call links with one of our compilers, if that is what it does.
find_program() {
  local word linking='' previous=''
  while [[ ${1:-} == --* ]]; do
    [[ $1 != --mode=link ]] || linking=1
    [[ $1 != --silent && $1 != --quiet ]] || say=:
    shift
  done
  [[ $linking && ${1:-} == "$pipelines_root"/bin/* && " $* " != *" -objectlist "* ]] || return
  for word; do
    [[ $previous != -o ]] || program=$word
    previous=$word
  done
  case $program in *.la | *.lo | *.a | *.o) program='' ;; esac
}

# All that libtool decides by, other than the image, which is the same for as long as the tree lasts.
describe_inputs() {
  local words=("$@") seen=' ' next word text more
  unset HOSTNAME MAKEFLAGS MFLAGS PIPELINES_JOBS
  export -p
  IFS=: read -ra more <<<".:${LD_LIBRARY_PATH:-}"
  words+=("${more[@]/#/-L}")
  shopt -s nullglob
  for ((next = 0; next < ${#words[@]}; next++)); do
    word=${words[next]}
    printf '%q\n' "$word"
    [[ $seen != *" $word "* ]] || continue
    case $word in
      -L?*) words+=("${word#-L}"/lib*.{la,so,a}) ;;
      *.la | *.lo)
        text=missing
        [[ ! -f $word ]] || IFS= read -rd '' text <"$word"
        echo "$text"
        [[ $text =~ dependency_libs=\'([^\']*) ]] && read -ra more <<<"${BASH_REMATCH[1]}" &&
          words+=("${more[@]}")
        ;;
      *) continue ;;
    esac
    seen+="$word "
  done
}

# A program that uses a library of the build goes into .libs, with a launcher script in its place.
link_as_before() {
  $say "libtool: link, as before: $command"
  rm -f "$program" "$hidden" "${hidden%/*}/lt-${hidden##*/}"
  [[ -d ${hidden%/*} ]] || mkdir -p "${hidden%/*}"
  (eval "$variables" && eval "exec $command") || return
  [[ ! $launcher ]] || { printf %s "$launcher" >"$program" && chmod +x "$program"; }
}

# With a table of symbols, or any other call of the compiler, libtool has read the objects too.
link_and_remember() {
  local more
  : >"$record"
  PIPELINES_LINK_LOG=$record "$BASH" "$0" "$@" || return
  { read -rd '' variables && read -rd '' command && ! read -rd '' more; } <"$record" || return 0
  launcher=''
  case " $command " in
    *" ${hidden}S.o "*) return 0 ;;
    *" -o $hidden "*) IFS= read -rd '' launcher <"$program" ;;
    *" -o $program "*) ;;
    *) return 0 ;;
  esac
  [[ $inputs != "$(describe_inputs "$@")" ]] || printf '%s\0' "$launcher" "$inputs" >>"$record"
}

remembered() {
  local name
  for name in variables command launcher known_inputs; do
    IFS= read -rd '' "${name?}" || return
  done
  [[ $known_inputs == "$inputs" ]]
}

program='' say=echo known_inputs=''
find_program "$@"
record=$PWD/$program
record=$pipelines_root/state/links/${record//\//%}
if [[ ! $program || ${#record} -gt 250 || $0 -nt $pipelines_root/state/configured ]]; then
  unset -v program say known_inputs record
  return 0
fi
hidden=${program%"${program##*/}"}.libs/${program##*/}
inputs=$(describe_inputs "$@")
# A link fails only on libtool's own word.
{ [[ -f $record ]] && remembered <"$record" && link_as_before; } || link_and_remember "$@"
exit
