#!/bin/bash
# The shell of each step of a workflow that is being played: play-step.sh EVENT SCRIPT
# It records the event, and for @step runs the script where programs only record their calls.
event=$1
script=$2

# act gives each combination of a job a temporary folder, under a name of its own.
play=${RUNNER_TEMP%/*}
export PIPELINES_RECORD=/play/records/${play##*/}.calls
export PATH=/play/tools:$PATH:/usr/bin:/bin

if [[ -e $play/is-not-linux ]]; then
  exit
fi
/play/bin/record.sh "$event"

case $event in
  @job)
    if [[ ${PIPELINES_RUNS_ON,,} =~ windows|macos ]]; then
      : >"$play/is-not-linux"
    fi
    ;;
  @action)
    if [[ $PIPELINES_ACTION == actions/checkout@* ]]; then
      folder=$GITHUB_WORKSPACE/${PIPELINES_WITH_PATH:-}
      mkdir -p "$folder"
      if [[ ${PIPELINES_WITH_REPOSITORY:-$GITHUB_REPOSITORY} == "$GITHUB_REPOSITORY" ]]; then
        cp -al /play/src/. "$folder"
      fi
    fi
    ;;
  @step)
    mkdir -p "${PIPELINES_FOLDER:-.}" && cd "${PIPELINES_FOLDER:-.}" || exit
    if [[ ! $PIPELINES_SHELL =~ ^(/[a-z/]*)?(ba)?sh( |$) ]]; then
      exec /play/bin/record.sh "${PIPELINES_SHELL%% *}" "$script"
    fi
    # The recorder is bash too, and an error must not end a script. See prelude.sh.
    BASH_ENV=/play/bin/prelude.sh LD_PRELOAD=/play/bin/intercept.so /bin/bash "$script" </dev/null
    /play/bin/record.sh @ended $? "$(<"$script")"
    ;;
esac
exit 0
