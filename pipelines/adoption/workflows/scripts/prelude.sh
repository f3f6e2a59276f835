# What bash reads first, in a workflow's step and in each script that the step runs.

# Nothing is really built or fetched, so many commands fail. The script must go on to its end.
set -o functrace
trap 'set +e' DEBUG
# bash tells which failures would have ended the step. Such a command checks what was built.
set -o errtrace
trap '/play/bin/record.sh @failed "$BASH_COMMAND"' ERR

command_not_found_handle() {
  /play/bin/record.sh "$@"
}

# A folder that a build or a download would have made is made now.
cd() {
  builtin cd "$@" 2>/dev/null || { mkdir -p "${@: -1}" && builtin cd "$@" || return; }
}

pushd() {
  builtin pushd "$@" 2>/dev/null || { mkdir -p "${@: -1}" && builtin pushd "$@" || return; }
}

# A file that is not here, such as a vendor's setvars.sh, may have changed the compiler.
source() {
  if [[ -e $1 ]]; then
    builtin source "$@"
  else
    /play/bin/record.sh @sourced "$1"
  fi
}

.() {
  # shellcheck disable=SC1090
  source "$@"
}
