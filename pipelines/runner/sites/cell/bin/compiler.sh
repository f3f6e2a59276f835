# What $CC and $CXX are in a cell. It adds the cell's flags whatever the build system, compiles C
# as C++ where the cell says so, keeps to the budget of cores, and calls ccache.
declare cell role cc cxx c_as_cxx marks keeps_symbols helpers locks cores
declare -a cflags cxxflags ldflags sanitize ccache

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

# A warning that became an error would turn a probe's yes into a no.
add_flags() {
  for flag; do
    [[ $role == c ]] || ! is_for_c_only "$flag" || continue
    case ${probe:+probe}:$flag in
      probe:-Wl,--fatal-warnings | probe:-*pedantic*) ;;
      probe:-Wno-* | probe:-W[alp],* | :*) arguments+=("$flag") ;;
      probe:-W*) ;;
      *) arguments+=("$flag") ;;
    esac
  done
}

action=link has_input='' source='' mark='' previous='' output=a.out named_files=''
has_modules='' uncached='' mapper='' maps=''
for argument; do
  case $previous:$argument in
    -o:*) output=$argument ;;
    *:-o?*) output=${argument#-o} ;;
    -x:cuda | *:-xcuda | *:-fopenmp-targets=* | *:--offload-arch=*) uncached=1 ;;
    *:-fopt-info*=* | *:-aux-info* | *:-f*optimization-record*) uncached=1 ;;
    *:-f*-prefix-map=*) maps+=$argument ;; # ccache leaves their values out
    *:-fmodule-mapper=*) mapper=${argument#*=} ;;
    -x:c++-module | *:-fmodule* | *:-fprebuilt-module* | *:*.cppm) has_modules=1 ;;
    *:@*) [[ ! -s ${argument#@} || $(<"${argument#@}") != *-fmodule* ]] || has_modules=1 ;;
  esac
  takes_value "$previous" || case $argument in
    -c) [[ $action == other ]] || action=compile ;;
    -E | -S | -M | -MM | -r | -fsyntax-only) action=other ;;
    -[DIM]* | -Wp,*) ;;
    -*[=,]*) [[ ! -f ${argument##*[=,]} ]] || named_files+=:${argument##*[=,]} ;;
    -?*) ;;
    *.c) has_input=1 source=$argument mark=c-source.h ;;
    *.cc | *.cpp | *.cxx | *.c++ | *.C | *.cppm) has_input=1 source=$argument mark=${mark:-cxx-source.h} ;;
    *) has_input=1 ;;
  esac
  previous=$argument
done
# CMake gives gcc a mapper for every C++20 file. One that lists no module is of an ordinary file.
[[ ! -f $mapper || $(<"$mapper") != "\$root ." ]] || has_modules=''

# A build system's probes ask about the C compiler, and must get its answers.
probe=''
[[ ! -e $cell/state/configuring ]] || probe=1
case $PWD/$source in
  */conftest.c* | */CMakeScratch/* | */CMakeTmp/* | */CompilerId* | */meson-private/*) probe=1 ;;
esac

COMPILER_PATH=${COMPILER_PATH#"$cell/bin/bypass"}
COMPILER_PATH=${COMPILER_PATH#:}
[[ $COMPILER_PATH ]] || unset COMPILER_PATH
compiler=$cc arguments=("$@")
[[ $role == c ]] || compiler=$cxx
[[ $has_input && ! ${PIPELINES_IN_NVCC:-} ]] || exec "$compiler" "$@"
[[ $role == c && ! $probe ]] || c_as_cxx=''

add_flags "${cflags[@]}"
[[ $role == c && ! $c_as_cxx ]] || add_flags "${cxxflags[@]}"
[[ $action != link ]] || add_flags "${ldflags[@]}"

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

for index in ${keeps_symbols:+"${!arguments[@]}"}; do
  case ${arguments[index]} in -s | -Wl,-[sS] | -Wl,--strip-*) arguments[index]=-g2 ;; esac
done
if [[ ! $probe && $source && $action != other ]]; then
  printf '%s\0' "${#arguments[@]}" "$has_modules" "$PWD" "$compiler" "${arguments[@]}" >>"$cell/out/calls.d/$$"
  # Nothing may stand before a module's declaration.
  [[ ! $marks || $has_modules ]] || arguments+=(-include "$cell/bin/$mark")
fi
# A probe must not find the functions that a sanitizer's runtime brings along.
[[ $probe ]] || arguments+=("${sanitize[@]}")

slot=()
[[ ! $source || ! -x $helpers/slot ]] || slot=("$helpers/slot")
export PIPELINES_LOCKS=$locks PIPELINES_CORES=$cores

# ccache sees no imported module, no library of code for a GPU, and no report beside the object.
if [[ $action == compile && ${slot[*]} && ${ccache[*]} && ! $has_modules$uncached ]] &&
  command -v ccache >/dev/null; then
  unset "${!CCACHE_@}"
  export "${ccache[@]}" CCACHE_EXTRAFILES=${named_files#:}
  CCACHE_COMPILERCHECK+=$maps
  export CCACHE_PREFIX=${slot[0]} CCACHE_PREFIX_CPP="$helpers/preprocess ${slot[0]}"
  # CMake gives each probe a folder of a new name.
  if [[ $probe ]]; then export CCACHE_BASEDIR=$PWD; else export CCACHE_STATSLOG=$cell/out/ccache; fi
  set --
  for argument in ${mapper:+"${arguments[@]}"}; do # ccache would give up at these flags
    [[ $argument != -fmodule* ]] || set -- "$@" --ccache-skip
    [[ $argument == -fdeps-format=* ]] || set -- "$@" "$argument"
  done
  [[ ! $mapper ]] || arguments=("$@")
  exec ccache "$compiler" "${arguments[@]}" 99<>"$locks"
fi

[[ $action == link && ! $probe ]] || exec "${slot[@]}" "$compiler" "${arguments[@]}"
if [[ " $* " == *" -shared "* ]]; then
  # clang leaves a sanitizer's runtime to the program.
  exec "${slot[@]}" "$compiler" "${arguments[@]}" ${sanitize[0]:+'-Wl,-z,undefs'}
elif [[ ${sanitize[*]} ]] && said=$("$compiler" "${arguments[@]}" -x none "$cell/sanitizer-defaults.o" 2>&1); then
  [[ ! $said ]] || echo "$said" >&2
else # a program may have a sanitizer's defaults of its own
  "${slot[@]}" "$compiler" "${arguments[@]}" || exit
fi
[[ ! -e $cell/out/linked ]] || exec "$cell/bin/watch-program" "$output"
