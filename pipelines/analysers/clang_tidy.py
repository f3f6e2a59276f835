"""clang-tidy, which finds the project's .clang-tidy by itself."""

from pipelines.analysers import Analyser

# Without a config file: the static analyser, less the rules that object to every memcpy and strcpy.
_COMMAND = r"""
analyse() {
  local options=(-p "${COMMANDS%/*}" --quiet '--warnings-as-errors=-*') folder=${1%/*} said
  options+=(--extra-arg=-Wno-{error,unknown-warning-option,ignored-optimization-argument})
  until [[ -f $folder/.clang-tidy || $folder != "$PWD"/* ]]; do folder=${folder%/*}; done
  if [[ -f $folder/.clang-tidy ]]; then # it would carry on with its defaults after a bad one
    clang-tidy --config-file="$folder/.clang-tidy" --dump-config >/dev/null || return
  else
    options+=('--checks=-*,clang-analyzer-*,-clang-analyzer-security.insecureAPI.*')
    options+=('--header-filter=.*')
  fi
  said=$(clang-tidy "${options[@]}" "$1" 2>&1)
  local status=$?
  flock "$COMMANDS" cat <<<"Checking $1 ..."$'\n'"$said" # each file's messages come out whole
  return "$status"
}
export -f analyse
xargs -0 -n 1 -P "$PIPELINES_JOBS" bash -c 'analyse "$0"' <"$FILES"
"""

CLANG_TIDY = Analyser(
    packages={"apt": ("clang-tidy",), "dnf": ("clang-tools-extra",)},
    command=_COMMAND,
    gave_up=frozenset(["clang-diagnostic-error"]),
    refuses_flag=r"error: unknown argument:? '([^']+)'",
)
