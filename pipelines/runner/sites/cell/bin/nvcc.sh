# What nvcc is in a cell. The project's build system calls it, through a launcher that wrappers.py
# writes. A call of nvcc does not go through $CC, so this does for CUDA what compiler.sh does for C:
# it gives the host's code to the cell's compiler with the instruments' flags, compiles for the
# cell's GPUs, records each compile, keeps to the budget of cores, and calls ccache.
#
# Among its inputs:
#   cell          the path of the cell's .cell folder
#   nvcc          the path of the real nvcc
#   helpers       the folder of slot and preprocess, if they could be built
#   locks, cores  for slot.c
#   flags         the instruments' flags
#   gpus          the flags that choose the cell's GPUs; with none, the project's own hold
#   ccache        its variables, as NAME=value; with none, it is off
declare cell nvcc cxx helpers locks cores
declare -a flags gpus ccache

# Flags that read or write a file which ccache would miss, such as --keep or -odir.
uncacheable_flag='^-(.*(coverage|keep|save-temps|split-dwarf)|o=|odir|optf=|-options-file=|-output-|-.*dependenc)'
# A call that must choose its own GPU, such as one with -cubin or with code=lto_90.
needs_own_gpu=' --?(cubin|ptx|dlto) |=lto_'

# chooses_gpu PREVIOUS ARGUMENT: succeeds if the argument is a flag that chooses a GPU, or its value.
chooses_gpu() {
  case $1:$2 in
    -gencode:* | --generate-code:* | -arch:* | -code:* | --gpu-architecture:* | --gpu-code:*) return 0 ;;
    *:-gencode* | *:--generate-code* | *:-arch* | *:-code* | *:--gpu-[ac]*) return 0 ;;
    *) return 1 ;;
  esac
}

# read_arguments ARGUMENT…: finds out what the call asks for, and sets these variables.
read_arguments() {
  arguments=()  # those that are passed on
  action='link' # or compile, or other: preprocessing, for example
  source=''     # the last source file
  output=a.out
  uncacheable=''
  host_compiler=(-ccbin "$cxx") # empty if the call names one

  local argument previous=''
  for argument; do
    case $previous:$argument in
      *:-ccbin* | *:--compiler-bindir*) host_compiler=() ;;
      -o:* | --output-file:*) output=$argument ;;
      *:-c | *:--compile | *:-d[cw] | *:--device-[cw]) action=compile ;;
      *:-[EM] | *:-MM | *:--version | *:-V | *:--dryrun | *:--list-*) action=other ;;
      *:*.cu | *:*.c | *:*.cc | *:*.cpp | *:*.cxx) source=$argument ;;
    esac
    if [[ $argument =~ $uncacheable_flag ]]; then
      uncacheable=1
    fi
    # The cell's GPUs replace the project's.
    if [[ ! ${gpus[0]:-} ]] || ! chooses_gpu "$previous" "$argument"; then
      arguments+=("$argument")
    fi
    previous=$argument
  done
}

# Notes the call for read_calls in protocol.py. The 1 says that the object has no mark of ours.
record_call() {
  printf '%s\0' "${#arguments[@]}" 1 "$PWD" nvcc "${arguments[@]}" >>"$cell/out/calls.d/$$"
}

# Takes bypass.sh off the path on which the host's compiler finds its assembler and its linker.
leave_out_bypass() {
  COMPILER_PATH=${COMPILER_PATH#"$cell/bin/bypass"}
  COMPILER_PATH=${COMPILER_PATH#:}
  if [[ ! $COMPILER_PATH ]]; then
    unset COMPILER_PATH
  fi
}

# Becomes ccache, with our settings and none of the project's.
exec_ccache() {
  unset "${!CCACHE_@}"
  export "${ccache[@]}"
  export CCACHE_COMPILERTYPE=nvcc
  export CCACHE_STATSLOG=$cell/out/ccache
  export CCACHE_PREFIX="$helpers/slot $helpers/side-files" PIPELINES_WRAPPER_PID=$BASHPID
  export CCACHE_PREFIX_CPP="$helpers/preprocess $helpers/slot $cell/bin/nvcc-passes"
  # nvcc takes more flags from these variables.
  CCACHE_COMPILERCHECK+=${NVCC_PREPEND_FLAGS:-}/${NVCC_APPEND_FLAGS:-}
  # preprocess.c takes a lock on descriptor 99, which lasts until ccache ends.
  exec ccache "$nvcc" "${arguments[@]}" 99<>"$locks"
}

if [[ " $* " =~ $needs_own_gpu ]]; then
  gpus=()
fi
# A probe is a build system's test of the compiler. It is linked with none of the instruments.
is_probe=''
if [[ -e $cell/state/configuring ]]; then
  is_probe=1
  flags=()
  ccache=()
fi

if [[ -e $cell/state/bootstrapping ]]; then # such a bootstrap depends on the cell's flags
  echo "$0" >>"$cell/state/bootstrapping"
fi
read_arguments "$@" "${flags[@]}"
if [[ $action == other && ! $source ]]; then
  exec "$nvcc" "$@" # a question such as --version
fi
arguments+=("${host_compiler[@]}" "${gpus[@]}")
if [[ ! $is_probe && $source && $action != other ]]; then
  record_call
fi

leave_out_bypass
export PIPELINES_IN_NVCC=1 # if the host's compiler is compiler.sh, that one adds nothing
export PIPELINES_LOCKS=$locks PIPELINES_CORES=$cores
if [[ ! -x $helpers/slot ]]; then
  exec "$nvcc" "${arguments[@]}"
fi
if [[ $action == compile && ${ccache[*]} && ! $uncacheable ]] && command -v ccache >/dev/null; then
  exec_ccache
fi
"$helpers/slot" "$nvcc" "${arguments[@]}" || exit
# job.sh makes this file when it wants to know whether a new test program is ever run.
if [[ $action == link && -e $cell/out/linked ]]; then
  exec "$cell/bin/watch-program" "$output"
fi
