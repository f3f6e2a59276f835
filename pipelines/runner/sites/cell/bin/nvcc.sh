# What nvcc is in a cell. It gives the host's code to the cell's compiler with the instruments'
# flags, compiles for the cell's GPUs, keeps to the budget of cores, and calls ccache.
declare cell nvcc cxx helpers locks cores
declare -a flags gpus ccache

# ccache would miss a file that these read or write. Those below choose their own GPU.
unknown_to_ccache='^-(.*(coverage|keep|save-temps|split-dwarf)|o=|odir|optf=|-options-file=|-output-|-.*dependenc)'
[[ ! " $* " =~ \ --?(cubin|ptx|dlto)\ |=lto_ ]] || gpus=()
probe=''
[[ ! -e $cell/state/configuring ]] || probe=1 flags=() ccache=() # it is linked with none of them
arguments=() action=link source='' output=a.out previous='' uncached='' host=(-ccbin "$cxx")
for argument in "$@" "${flags[@]}"; do
  case $previous:$argument in
    *:-ccbin* | *:--compiler-bindir*) host=() ;;
    -o:* | --output-file:*) output=$argument ;;
    *:-c | *:--compile | *:-d[cw] | *:--device-[cw]) action=compile ;;
    *:-[EM] | *:-MM | *:--version | *:-V | *:--dryrun | *:--list-*) action=other ;;
    *:*.cu | *:*.c | *:*.cc | *:*.cpp | *:*.cxx) source=$argument ;;
  esac
  [[ ! $argument =~ $unknown_to_ccache ]] || uncached=1
  case ${gpus[0]:+own}:$previous:$argument in # the cell's GPUs replace the project's
    own:-gencode:* | own:--generate-code:* | own:-arch:* | own:-code:* | own:--gpu-architecture:* | own:--gpu-code:*) ;;
    own:*:-gencode* | own:*:--generate-code* | own:*:-arch* | own:*:-code* | own:*:--gpu-[ac]*) ;;
    *) arguments+=("$argument") ;;
  esac
  previous=$argument
done
[[ $action != other || $source ]] || exec "$nvcc" "$@"
arguments+=("${host[@]}" "${gpus[@]}")
[[ $probe || ! $source || $action == other ]] ||
  printf '%s\0' "${#arguments[@]}" 1 "$PWD" nvcc "${arguments[@]}" >>"$cell/out/calls.d/$$"

COMPILER_PATH=${COMPILER_PATH#"$cell/bin/bypass"}
[[ ${COMPILER_PATH#:} ]] || unset COMPILER_PATH
export PIPELINES_IN_NVCC=1 PIPELINES_LOCKS=$locks PIPELINES_CORES=$cores
[[ -x $helpers/slot ]] || exec "$nvcc" "${arguments[@]}"
if [[ $action == compile && ${ccache[*]} && ! $uncached ]] && command -v ccache >/dev/null; then
  unset "${!CCACHE_@}"
  export "${ccache[@]}" CCACHE_COMPILERTYPE=nvcc CCACHE_PREFIX=$helpers/slot CCACHE_STATSLOG=$cell/out/ccache
  export CCACHE_PREFIX_CPP="$helpers/preprocess $helpers/slot $cell/bin/nvcc-passes"
  CCACHE_COMPILERCHECK+=${NVCC_PREPEND_FLAGS:-}/${NVCC_APPEND_FLAGS:-}
  exec ccache "$nvcc" "${arguments[@]}" 99<>"$locks"
fi
"$helpers/slot" "$nvcc" "${arguments[@]}" || exit
[[ $action != link || ! -e $cell/out/linked ]] || exec "$cell/bin/watch-program" "$output"
