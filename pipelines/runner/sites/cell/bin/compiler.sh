# What $CC and $CXX are in a cell. The project's build system calls it, through the launchers that
# wrappers.py writes. Build systems differ in which flags they pass on, so this is the one place
# where the cell's flags are sure to reach the compiler. It also compiles C as C++ where the cell
# says so, records each compile, keeps to the budget of cores, and calls ccache.
#
# It runs for every compile and every probe, so a function must not cost a process or a subshell:
# functions leave their results in variables. The steps are at the end of the file.
#
# Among its inputs:
#   cell           the path of the cell's .cell folder
#   role           c as $CC, and c++ as $CXX
#   c_as_cxx       set if C files are to be compiled as C++
#   marks          set if each object is to say in which language it was compiled
#   keeps_symbols  set if nothing may be stripped
#   notes_unused_code  set if coverage is measured, which must count the code that nothing calls
#   has_fixed_address  set if programs must not be loaded at a random address
#   helpers        the folder of slot and preprocess, if they could be built
#   locks, cores   for slot.c
#   ccache         its variables, as NAME=value; with none, it is off
declare cell role cc cxx c_as_cxx marks keeps_symbols notes_unused_code has_fixed_address
declare helpers locks cores
declare -a cflags cxxflags ldflags sanitize ccache

# takes_value FLAG: succeeds if the argument after this flag is its value, as in `-o a.out`.
takes_value() {
  case $1 in
    -o | -x | -I | -L | -D | -U | -l | -u | -z | -T | -M[FTQ] | -include | -imacros | -isystem \
      | -iquote | -idirafter | -isysroot | -target | -X* | --param | -mllvm) return 0 ;;
    *) return 1 ;;
  esac
}

# is_for_c_only FLAG: succeeds if a C++ compiler would refuse the flag, or warn about it.
is_for_c_only() {
  case $1 in
    -std=*++*) return 1 ;;
    -std=* | -fgnu89-inline | -fplan9-extensions) return 0 ;;
    -W*) ;; # depends on the warning's name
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
      | absolute-value | enum-int-mismatch | duplicate-decl-specifier) return 0 ;;
    *) return 1 ;;
  esac
}

# enables_warnings FLAG: succeeds if the flag adds warnings, or makes them fatal.
enables_warnings() {
  case $1 in
    -Wl,--fatal-warnings | -*pedantic*) return 0 ;;
    -Wno-* | -W[alp],*) return 1 ;;
    -W*) return 0 ;;
    *) return 1 ;;
  esac
}

# read_arguments ARGUMENT…: finds out what the call asks for, and sets these variables.
read_arguments() {
  action='link'  # or compile, or other: preprocessing, for example
  has_input=''   # set if it names a source, an object or a library
  source=''      # the last C or C++ file
  mark_header='' # the header that marks an object with the language of its source
  output=a.out
  has_modules='' # set if it may declare or import a C++ module
  mapper=''      # the file of gcc's -fmodule-mapper
  uncacheable='' # set if it reads a file that ccache would miss
  named_files='' # the files that flags name, as in -fplugin=a.so, each after a colon
  prefix_maps='' # flags such as -ffile-prefix-map=old=new, whose values ccache does not hash

  local argument previous='' language=''
  for argument; do
    case $previous:$argument in
      -x:*) language=$argument ;;
      *:-x?*) language=${argument#-x} ;;
    esac
    case $previous:$argument in
      -o:*) output=$argument ;;
      *:-o?*) output=${argument#-o} ;;
      # ccache does not see the library of code for a GPU that these read.
      -x:cuda | *:-xcuda | *:-fopenmp-targets=* | *:--offload-arch=*) uncacheable=1 ;;
      *:-f*-prefix-map=*) prefix_maps+=$argument ;;
      *:-fmodule-mapper=*) mapper=${argument#*=} ;;
      -x:c++-module | *:-fmodule* | *:-fprebuilt-module* | *:*.cppm) has_modules=1 ;;
      *:@*) # a file of more arguments
        if [[ -s ${argument#@} && $(<"${argument#@}") == *-fmodule* ]]; then
          has_modules=1
        fi
        ;;
    esac
    if ! takes_value "$previous"; then
      case $argument in
        -c)
          if [[ $action != other ]]; then
            action=compile
          fi
          ;;
        -E | -S | -M | -MM | -r | -fsyntax-only) action=other ;;
        -[DIM]* | -Wp,*) ;; # these are the preprocessor's, and no value of theirs is a named file
        -*[=,]*)
          if [[ -f ${argument##*[=,]} ]]; then
            named_files+=:${argument##*[=,]}
          fi
          ;;
        -?*) ;;
        *.c) has_input=1 source=$argument mark_header=c-source.h ;;
        *.cc | *.cpp | *.cxx | *.c++ | *.C | *.cppm)
          has_input=1 source=$argument mark_header=${mark_header:-cxx-source.h}
          ;;
        *) # after -x, a file of any name may be a source
          has_input=1
          case $language in
            c) source=$argument mark_header=c-source.h ;;
            c++) source=$argument mark_header=${mark_header:-cxx-source.h} ;;
          esac
          ;;
      esac
    fi
    previous=$argument
  done

  # CMake gives gcc a mapper for every C++20 file. One that lists no module is of an ordinary file.
  if [[ -f $mapper && $(<"$mapper") == "\$root ." ]]; then
    has_modules=''
  fi
}

# Sets $is_probe if the call may be a build system's test of the compiler, which any call during
# configure may be. $is_surely_probe is set if it is in a place that a build system keeps for those.
detect_probe() {
  is_probe='' is_surely_probe=''
  if [[ -e $cell/state/configuring ]]; then
    is_probe=1
  fi
  case $PWD/$source in
    */conftest.c* | */CMakeScratch/* | */CMakeTmp/* | */CompilerId* | */meson-private/*)
      is_probe=1 is_surely_probe=1
      ;;
  esac
}

# Takes bypass.sh off the path on which the compiler finds its assembler and its linker.
leave_out_bypass() {
  COMPILER_PATH=${COMPILER_PATH#"$cell/bin/bypass"}
  COMPILER_PATH=${COMPILER_PATH#:}
  if [[ ! $COMPILER_PATH ]]; then
    unset COMPILER_PATH
  fi
}

# add_flags FLAG…: appends to $arguments those of the cell's flags that suit this call.
add_flags() {
  local flag
  for flag; do
    if [[ $role != c ]] && is_for_c_only "$flag"; then
      continue
    fi
    # A warning that became an error would turn a probe's yes into a no.
    if [[ $is_probe ]] && enables_warnings "$flag"; then
      continue
    fi
    arguments+=("$flag")
  done
}

# treat_c_as_cxx ARGUMENT…: sets $arguments to these, as a C++ compiler needs them for C files.
treat_c_as_cxx() {
  local argument previous='' forces_cxx=''
  arguments=()
  for argument; do
    if ! takes_value "$previous"; then
      case $argument in
        -?*)
          if is_for_c_only "$argument"; then
            continue
          fi
          ;;
        *.c)
          arguments+=(-x c++)
          forces_cxx=1
          ;;
        *) # -x holds for every later file, so it must end before an object
          if [[ $forces_cxx ]]; then
            arguments+=(-x none)
            forces_cxx=''
          fi
          ;;
      esac
    fi
    arguments+=("$argument")
    previous=$argument
  done
}

# Replaces each flag in $arguments that would strip the output.
keep_symbols() {
  local index
  for index in "${!arguments[@]}"; do
    case ${arguments[index]} in
      -s | -Wl,-[sS] | -Wl,--strip-*) arguments[index]=-g2 ;;
    esac
  done
}

# Notes the call for read_calls in protocol.py. Each process has its own file, so none are mixed.
record_call() {
  printf '%s\0' "${#arguments[@]}" "$has_modules" "$PWD" "$compiler" "${arguments[@]}" \
    >>"$cell/out/calls.d/$$"
}

# Succeeds if ccache is on, and would see all that the call reads. It sees no module.
can_use_ccache() {
  [[ $action == compile && ${slot[*]} && ${ccache[*]} ]] &&
    [[ ! $has_modules && ! $uncacheable ]] &&
    command -v ccache >/dev/null
}

# hide_module_flags ARGUMENT…: sets $arguments to these, but for the flags that CMake gives every
# C++20 file, at which ccache would give up. It passes on unread what follows --ccache-skip.
hide_module_flags() {
  local argument
  arguments=()
  for argument; do
    case $argument in
      -fmodule*) arguments+=(--ccache-skip "$argument") ;;
      -fdeps-format=*) ;;
      *) arguments+=("$argument") ;;
    esac
  done
}

# Becomes ccache, with our settings and none of the project's.
exec_ccache() {
  unset "${!CCACHE_@}"
  export "${ccache[@]}"
  export CCACHE_EXTRAFILES=${named_files#:}
  CCACHE_COMPILERCHECK+=$prefix_maps
  # Only the preprocessor and the compiler take a slot, so a direct hit waits for none.
  export CCACHE_PREFIX="${slot[0]} $helpers/side-files" PIPELINES_WRAPPER_PID=$BASHPID
  export CCACHE_PREFIX_CPP="$helpers/preprocess ${slot[0]}"
  if [[ $is_probe ]]; then
    export CCACHE_BASEDIR=$PWD # CMake gives each probe a folder of a new name
  else
    export CCACHE_STATSLOG=$statistics
  fi
  if [[ $mapper ]]; then
    hide_module_flags "${arguments[@]}"
  fi
  # preprocess.c takes a lock on descriptor 99, which lasts until ccache ends.
  exec ccache "$compiler" "${arguments[@]}" 99<>"$locks"
}

# The compiler drops an inline function that nothing calls, and gcov then knows none of its lines.
# So this compiles the file once more with all functions kept, and keeps only gcov's notes on it.
# Those could not be kept in the real object, as they may call what no library of the link defines.
note_unused_code() {
  local argument previous='' object=${output%.*}.unused.o
  if [[ $output == a.out ]]; then
    object=${source##*/}.unused.o
  fi
  set -- "${arguments[@]}"
  local arguments=() action=compile statistics=/dev/null
  for argument; do
    case $previous:$argument in
      -o:* | -M[FTQ]:* | *:-o* | *:-M* | *:-Wp,-M*) ;; # the real compile's outputs
      *) arguments+=("$argument") ;;
    esac
    previous=$argument
  done
  if [[ $compiler == *clang* ]]; then
    arguments+=(-femit-all-decls)
  else
    arguments+=(-fkeep-inline-functions -fkeep-static-functions)
  fi
  arguments+=(-w '-fprofile-exclude-files=^/usr/' -c -o "$object")

  if can_use_ccache; then
    (exec_ccache)
  else
    "${slot[@]}" "$compiler" "${arguments[@]}"
  fi
  rm -f "$object"
} &>/dev/null

# compile_once OBJECT: makes an object of ours from the C file beside it, unless another link has.
compile_once() {
  [[ -e $1 ]] || { "$cc" -w -fPIC -c -o "$1.$$" "${1%.o}.c" && mv "$1.$$" "$1"; } 2>/dev/null
}

# Links a program, with the sanitizers' default options if it can. A failure ends the script.
link_program() {
  local messages defaults=$cell/sanitizer-defaults.o
  if [[ " ${arguments[*]}" == *" -fsanitize="* ]] && compile_once "$defaults" &&
    messages=$("${slot[@]}" "$compiler" "${arguments[@]}" -x none "$defaults" 2>&1); then
    if [[ $messages ]]; then
      echo "$messages" >&2
    fi
  else # there is no sanitizer, or the program may have such defaults of its own
    "${slot[@]}" "$compiler" "${arguments[@]}" || exit
  fi
}

if [[ -e $cell/state/bootstrapping ]]; then # such a bootstrap depends on the cell's flags
  echo "$0" >>"$cell/state/bootstrapping"
fi
read_arguments "$@"
detect_probe
leave_out_bypass

if [[ $role == c ]]; then
  compiler=$cc
else
  compiler=$cxx
fi
# A question such as --version needs no flags, and under nvcc.sh they have been added already.
if [[ ! $has_input || ${PIPELINES_IN_NVCC:-} ]]; then
  exec "$compiler" "$@"
fi
# A build system's probes ask about the C compiler, and must get its answers.
if [[ $role != c || $is_probe ]]; then
  c_as_cxx=''
fi

# Put the compiler's arguments together.
arguments=("$@")
add_flags "${cflags[@]}"
if [[ $role != c || $c_as_cxx ]]; then
  add_flags "${cxxflags[@]}"
fi
if [[ $action == link ]]; then
  add_flags "${ldflags[@]}"
fi
if [[ $c_as_cxx ]]; then
  compiler=$cxx
  set -- "${arguments[@]}"
  treat_c_as_cxx "$@"
fi
if [[ $keeps_symbols ]]; then
  keep_symbols
fi
if [[ ! $is_probe && $source && $action != other ]]; then
  record_call
  # Nothing may stand before a module's declaration.
  if [[ $marks && ! $has_modules ]]; then
    arguments+=(-include "$cell/bin/$mark_header")
  fi
elif [[ $marks && $source && $action == compile && ! $is_surely_probe && ! $has_modules ]]; then
  # configure may be building a bundled library.
  arguments+=(-include "$cell/bin/$mark_header" -include "$cell/bin/by-configure.h")
fi
# A probe must not find the functions that a sanitizer's runtime brings along.
if [[ ! $is_probe ]]; then
  arguments+=("${sanitize[@]}")
fi

# Run the compiler. With a source, it first waits for a free core.
slot=()
if [[ $source && -x $helpers/slot ]]; then
  slot=("$helpers/slot")
fi
export PIPELINES_LOCKS=$locks PIPELINES_CORES=$cores
statistics=$cell/out/ccache

if [[ $notes_unused_code && -f $source && $action != other && ! $is_probe && ! $has_modules ]]; then
  note_unused_code
fi
if can_use_ccache; then
  exec_ccache
elif [[ $action != link || $is_probe ]]; then
  exec "${slot[@]}" "$compiler" "${arguments[@]}"
elif [[ " $* " == *" -shared "* ]]; then
  if [[ ${sanitize[0]:-} ]]; then
    arguments+=('-Wl,-z,undefs') # clang leaves a sanitizer's runtime to the program
  fi
  exec "${slot[@]}" "$compiler" "${arguments[@]}"
else
  if [[ $has_fixed_address && " $* " != *" -static-pie "* && " $* " != *,-pie[\ ,]* ]]; then
    arguments+=(-no-pie -Wno-unused-command-line-argument)
  fi
  link_program
  # job.sh makes this file when it wants to know whether a new test program is ever run.
  if [[ -e $cell/out/linked ]]; then
    exec "$cell/bin/watch-program" "$output"
  fi
fi
