# Gives a Slurm allocation back if pipelines is killed. It runs where Slurm's commands are.
declare state    # a command that prints the job's state, unless it has ended
declare clean_up # one that waits for the job's `after`, and removes its folder, on all its nodes
declare cancel

wait_until_let_go
exec &>/dev/null # nobody reads any more
case $(eval "$state") in
  *RUNNING*)
    eval "$clean_up"
    eval "$cancel"
    ;;
  *PENDING* | *CONFIGURING*) eval "$cancel" ;;
esac
