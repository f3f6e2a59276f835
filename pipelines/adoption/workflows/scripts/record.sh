#!/bin/bash -p
# Records a call, for playing.py: as `record.sh PROGRAM ARGUMENT…`, or through a link with the
# program's name. Then it succeeds, or runs the program if that is needed to see what comes next.
# -p keeps bash from reading prelude.sh.

if [[ $0 != */record.sh ]]; then
  set -- "${0##*/}" "$@"
fi

mapfile -d '' environment <"/proc/$$/environ"
if [[ ! /dev/stdin -ef /dev/null ]]; then
  environment+=(PIPELINES_HAS_INPUT=1)
fi
printf '%s\0' "$$" "${PIPELINES_CALLER:-}" "$PWD" $# "$@" "${#environment[@]}" "${environment[@]}" \
  >>"$PIPELINES_RECORD"

# run_really PROGRAM ARGUMENT…: becomes the program, which intercept.c then lets through.
run_really() {
  PIPELINES_PASS=$$ exec "$@"
}

case ${1##*/} in
  @*) ;;
  sudo)
    shift
    while [[ $1 == -* ]]; do
      shift
    done
    exec env "$@"
    ;;
  git)
    if [[ ! " $* " =~ \ (clone|fetch|pull|push|submodule|ls-remote|lfs|clang-format[-0-9]*)\  ]]; then
      run_really /usr/bin/git "${@:2}"
    fi
    ;;
  configure) ;;
  *)
    # One of the project's scripts. What it calls is recorded as its own.
    if [[ $1 == */* && -f $1 && ${2##*/} != configure ]]; then
      export PIPELINES_CALLER=${PIPELINES_CALLER:-$$}
      run_really "$@"
    fi
    ;;
esac
