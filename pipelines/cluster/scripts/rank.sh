# Runs once for each rank, under any launcher, and tells pipelines how the rank ended.
# Its argument is "slurm" if srun itself started it.
declare inherited   # what `export -p` printed, before these variables could replace the user's
declare environment # an array of NAME=VALUE, for the command
declare marker      # starts each line that is meant for pipelines
declare folder      # holds install/
declare command
declare devices # the number of GPUs on the node, or 0

# Prints how many processes the kernel has killed in our cgroup for lack of memory.
oom_kills() {
  local v1 v2
  v1=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
  v2=$(sed -n 's/^0:://p' /proc/self/cgroup)
  local files=(
    "/sys/fs/cgroup/$v2/memory.events"
    "/sys/fs/cgroup/memory/$v1/memory.oom_control"
    /sys/fs/cgroup/memory/memory.oom_control
  )
  cat "${files[@]}" 2>/dev/null | sed -n 's/^oom_kill //p'
}

# end_tree PID: ends a process and all its descendants.
# srun signals only this script, and would then wait half a minute for the rest.
# shellcheck disable=SC2317 # the trap calls it
end_tree() {
  local children child
  children=$(cat /proc/"$1"/task/*/children 2>/dev/null)
  kill -TERM "$1" 2>/dev/null
  for child in $children; do
    end_tree "$child"
  done
}

# Launchers nest, as mpirun does in a Slurm allocation, and the inner one is ours. So Slurm's
# variables come last, unless srun itself started this script.
if [[ ${1:-} != slurm && ${OMPI_COMM_WORLD_RANK:-} ]]; then
  RANK=$OMPI_COMM_WORLD_RANK
  WORLD_SIZE=$OMPI_COMM_WORLD_SIZE
  LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK
elif [[ ${1:-} != slurm && ${PMI_RANK:-} && ${MPI_LOCALRANKID:-} ]]; then
  RANK=$PMI_RANK
  WORLD_SIZE=$PMI_SIZE
  LOCAL_RANK=$MPI_LOCALRANKID
else
  RANK=$SLURM_PROCID
  WORLD_SIZE=$SLURM_NTASKS
  LOCAL_RANK=$SLURM_LOCALID
fi
if ((devices)); then
  PIPELINES_DEVICE=$((LOCAL_RANK % devices))
else
  PIPELINES_DEVICE=$((LOCAL_RANK))
fi
HOSTNAME=$(uname -n) # MPICH's launcher gives every rank the first node's variables
environment+=(
  "HOSTNAME=$HOSTNAME"
  "RANK=$RANK"
  "WORLD_SIZE=$WORLD_SIZE"
  "LOCAL_RANK=$LOCAL_RANK"
  "PIPELINES_DEVICE=$PIPELINES_DEVICE"
)

# An MPI that does not find its own kind of launcher starts each rank alone, in a world of one, where
# most tests pass. So each protocol that this launcher does not speak is made to fail in MPI_Init.
if [[ ! ${PMI_FD:-}${PMI_PORT:-} ]]; then
  environment=("PMI_PORT=launcher-of-another-mpi:1" "${environment[@]}")
fi
if [[ ! ${PMIX_RANK:-} ]]; then
  environment=("PMIX_MCA_gds=launcher-of-another-mpi" "OMPI_MCA_ess=^singleton" "${environment[@]}")
fi

ended_by_launcher=''
trap 'ended_by_launcher=1; end_tree $!' TERM INT HUP
kills_before=$(oom_kills)
# On both streams, since a launcher keeps the order only within each.
echo "$marker start $RANK $HOSTNAME"
echo "$marker start $RANK $HOSTNAME" >&2

# In the background, so that the trap can run meanwhile. <&0 keeps its standard input.
(
  cd "$folder/install" || exit
  # The command is put aside first, as the inherited variables may have the names of ours.
  set -- env "${environment[@]}" "$BASH" -euo pipefail -c "$command" job
  eval "$inherited" 2>/dev/null
  exec "$@"
) <&0 &
wait $!
status=$?

if [[ $ended_by_launcher ]]; then
  how="stopped"
elif ((status > 128)) && [[ $(oom_kills) != "$kills_before" ]]; then
  how="oom"
else
  how="exit"
fi
echo "$marker end $RANK $how $status" >&2
exit "$status"
