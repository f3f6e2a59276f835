# nvcc-passes NVCC ARGUMENT…: prints the preprocessed code of every pass of a compile: the host's,
# and each GPU's. `nvcc -E` would show the code of one GPU alone. ccache calls this as nvcc's
# preprocessor (see nvcc.sh), and so does the check for untested code (checks/untested/lines.py).

# A preprocessor's command in nvcc's dry run. The group leaves out the output file, as in:
#   #$ gcc -D__CUDA_ARCH__=900 -E -x c++ "a.cu" -o "/tmp/a.cpp1.ii"
preprocessor_pass='^#\$ \(.* -E .*\) -o "[^"]*" *$'

compile=()
for argument; do
  case $argument in
    -E | -c | -w | -dD | -dI | -fdirectives-only) ;; # what a caller may have added for the preprocessor
    *) compile+=("$argument") ;;
  esac
done

export PIPELINES_IN_NVCC=1 # if the host's compiler is compiler.sh, that one adds nothing
passes=$("${compile[@]}" --dryrun -c 2>&1 | sed -n "s/$preprocessor_pass/\\1/p")
exec "$BASH" -ec "${passes:-false}" # fails if nvcc listed no pass
