# nvcc-passes NVCC ARGUMENT…: prints what each pass of a compile's preprocessor gives, for ccache
# and for `untested`. `nvcc -E` would show the code of one GPU alone.

arguments=()
for argument; do
  [[ $argument == @(-[Ecw]|-d[DI]|-fdirectives-only) ]] || arguments+=("$argument")
done
export PIPELINES_IN_NVCC=1
passes=$("${arguments[@]}" --dryrun -c 2>&1 | sed -n 's/^#\$ \(.* -E .*\) -o "[^"]*" *$/\1/p')
exec "$BASH" -ec "${passes:-false}"
