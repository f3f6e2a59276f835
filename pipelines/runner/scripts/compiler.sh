# What $CC and $CXX are in a cell. It adds the cell's flags whatever the build system, compiles C
# as C++ where the cell says so, keeps to the budget of cores, and calls ccache.
# Set above this line: role cc cxx c_as_cxx marks cflags cxxflags ldflags

takes_value() {
  case $1 in
    -o | -x | -I | -L | -D | -U | -l | -u | -z | -T | -M[FTQ] | -include | -imacros | -isystem \
      | -iquote | -idirafter | -isysroot | -target | -X* | --param | -mllvm) ;;
    *) return 1 ;;
  esac
}

is_for_c_only() {
  case $1 in
    -std=*++*) return 1 ;;
    -std=* | -fgnu89-inline | -fplan9-extensions) return 0 ;;
    -W*) ;;
    *) return 1 ;;
  esac
  local warning=${1#-W}
  warning=${warning#no-}
  case ${warning#error[=-]} in
    strict-prototypes | missing-prototypes | old-style-de* | nested-externs | implicit \
      | implicit-int | implicit-function-declaration | declaration-after-statement | pointer-sign \
      | bad-function-cast | c++-compat | c9?-c*-compat | jump-misses-init | int-conversion \
      | incompatible-pointer-types | discarded-*qualifiers | override-init* | traditional* \
      | missing-parameter-type | pointer-to-int-cast | designated-init | unsuffixed-float* \
      | absolute-value | enum-int-mismatch | duplicate-decl-specifier) ;;
    *) return 1 ;;
  esac
}

action=link has_input='' source='' mark='' previous='' probe=${PIPELINES_CONFIGURING:-}
output='' lists_inputs='' offloads=''
for argument; do
  [[ $previous != -o ]] || output=$argument
  [[ $previous$argument != -xcuda ]] || offloads=1
  takes_value "$previous" || case $argument in
    -c) [[ $action == other ]] || action=compile ;;
    -E | -S | -M | -MM | -r | -fsyntax-only) action=other ;;
    -MD | -MMD | -Wp,-MD,* | -Wp,-MMD,*) lists_inputs=1 ;;
    -fopenmp-targets=* | --offload-arch=*) offloads=1 ;;
    -?*) ;;
    *.c) has_input=1 source=$argument mark=c-source.h ;;
    *.cc | *.cpp | *.cxx | *.c++ | *.C) has_input=1 source=$argument mark=${mark:-cxx-source.h} ;;
    *) has_input=1 ;;
  esac
  previous=$argument
done
# A build system's probes ask about the C compiler, and must get its answers.
case $PWD/$source in
  */conftest.c* | */CMakeScratch/* | */CMakeTmp/* | */CompilerId* | */meson-private/*) probe=1 ;;
esac

compiler=$cc arguments=("$@")
[[ $role == c ]] || compiler=$cxx
[[ $has_input ]] || exec "$compiler" "$@"
if [[ ${PIPELINES_LINK_LOG:-} ]]; then # for relink.sh
  (
    export -n PIPELINES_LINK_LOG MAKEFLAGS MFLAGS SHELLOPTS BASHOPTS
    export -p && printf '\0' && printf '%q ' "$0" "$@" && printf '\0'
  ) >>"$PIPELINES_LINK_LOG"
fi
[[ $role == c && ! $probe ]] || c_as_cxx=''

for flag in "${cflags[@]}"; do
  { [[ $role != c ]] && is_for_c_only "$flag"; } || arguments+=("$flag")
done
[[ $role == c && ! $c_as_cxx ]] || arguments+=("${cxxflags[@]}")
[[ $action != link ]] || arguments+=("${ldflags[@]}")

if [[ $c_as_cxx ]]; then
  compiler=$cxx previous='' forced=''
  set -- "${arguments[@]}"
  arguments=()
  for argument; do
    takes_value "$previous" || case $argument in
      -?*) is_for_c_only "$argument" && continue ;;
      *.c) arguments+=(-x c++) forced=1 ;;
      *) [[ $forced ]] && arguments+=(-x none) forced='' ;;
    esac
    arguments+=("$argument") previous=$argument
  done
fi

[[ ! $probe ]] || exec "$compiler" "${arguments[@]}"
[[ $marks && $mark && $action != other ]] && arguments+=(-include "$marks/$mark")

if [[ $action == compile && $lists_inputs && $output && ${PIPELINES_OBJECT_LOG:-} ]]; then
  [[ $output == /* ]] || output=$PWD/$output
  printf '%s\0' "$output" >>"$PIPELINES_OBJECT_LOG"
fi

# Code for a GPU takes in CUDA's own libraries, which ccache does not see.
cacheable=''
[[ $action == compile && $source && ! $offloads && ${PIPELINES_CCACHE:-} ]] && cacheable=1

# Cells that reach one file at once would all miss the cache, so the others wait for the first.
# They wait only once, as its object may turn out to be of no use to them.
if [[ $cacheable && -d ${PIPELINES_SLOTS:-} ]]; then
  printf -v words %s "$CCACHE_COMPILERCHECK" "$compiler" "$PWD" "${arguments[@]/#-I*/}"
  likeness=$(cksum <<<"$words")
  exec 7>>"$PIPELINES_SLOTS/compile-$((${likeness%% *} % 4096))"
  flock -n 7 || { flock -s -w 600 7; exec 7>&-; }
fi

# A slot is a locked file, so a killed compiler or container frees its own. Only the first in the
# queue looks for a free one.
if [[ $source && -d ${PIPELINES_SLOTS:-} ]]; then
  exec 8>>"$PIPELINES_SLOTS/queue"
  if flock 8; then
    for ((slot = RANDOM, tried = 0; ; slot++, tried++)); do
      exec 9>>"$PIPELINES_SLOTS/$((slot % PIPELINES_JOBS))"
      if ((tried < PIPELINES_JOBS)); then flock -n 9; else flock -w 0.05 9; fi && break
    done
  fi
  exec 8>&-
  unset PIPELINES_SLOTS
fi

if [[ $cacheable ]]; then
  # Warnings can depend on text that the preprocessor takes out.
  CCACHE_EXTRAFILES=$source exec "$PIPELINES_CCACHE" "$compiler" "${arguments[@]}"
fi
exec "$compiler" "${arguments[@]}"
