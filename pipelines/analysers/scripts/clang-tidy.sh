# Runs clang-tidy on each file, several at once. Runs in the source folder.
declare COMMANDS # the path of compile_commands.json
declare FILES    # the path of a list of its files, with a NUL after each
declare PIPELINES_JOBS

# config_folder FILE: prints the nearest folder above FILE with a .clang-tidy, or else the last one
# searched. The search ends at the source folder.
config_folder() {
  local folder=${1%/*}
  while [[ ! -f $folder/.clang-tidy && $folder == "$PWD"/* ]]; do
    folder=${folder%/*}
  done
  printf '%s\n' "$folder"
}

# analyse FILE: prints "Checking FILE ..." and clang-tidy's messages, and returns its status.
# It runs in a shell of its own, without `set -e`.
analyse() {
  local file=$1 config settings messages status
  local options=(
    -p "${COMMANDS%/*}"
    --quiet
    '--warnings-as-errors=-*'
    --extra-arg=-Wno-error
    --extra-arg=-Wno-unknown-warning-option
    --extra-arg=-Wno-ignored-optimization-argument
  )
  config=$(config_folder "$file")/.clang-tidy
  if [[ -f $config ]]; then
    # Check the config first, as clang-tidy would carry on with its defaults after a bad one.
    settings=$(clang-tidy --config-file="$config" --dump-config) || return
    # With no filter it would say nothing of any header, not even of the project's own.
    if ! grep -qE "^HeaderFilterRegex: +('[^']|\"[^\"]|[^ '\"])" <<<"$settings"; then
      options+=('--header-filter=.*')
    fi
  else
    # Use the static analyser, less the rules that object to every memcpy and strcpy.
    options+=('--checks=-*,clang-analyzer-*,-clang-analyzer-security.insecureAPI.*')
    options+=('--header-filter=.*')
  fi

  messages=$(clang-tidy "${options[@]}" "$file" 2>&1)
  status=$?
  # Under the lock, each file's messages come out whole.
  flock "$COMMANDS" cat <<<"Checking $file ..."$'\n'"$messages"
  return "$status"
}

export -f config_folder analyse
# shellcheck disable=SC2016 # The inner shell expands $0, which xargs sets to a file.
xargs -0 -n 1 -P "$PIPELINES_JOBS" bash -c 'analyse "$0"' <"$FILES"
