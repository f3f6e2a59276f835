# Builds the dependency whose sources are in src/, and installs it in $install_folder.
# An image's build runs it, for spec/dependencies.py.
#
# Among its inputs:
#   builds_in_copy        set if it builds among its sources, so that build/ is a copy of src/
#   *_command             the steps of its build system; bootstrap_command may be empty
#   unrecognised_command  prints those of the configure options that its build did not know
#   variables             the environment of each step, as NAME=value
declare install_folder builds_in_copy
declare bootstrap_command configure_command unrecognised_command compile_command install_command
declare -a configure_options make_options variables

# step FOLDER COMMAND [ARGUMENT…]: runs a command of the build system in a shell of its own.
step() (
  cd "$1" && env "${variables[@]}" bash -euo pipefail -c "$2" step "${@:3}"
)

# has_installed: succeeds if this script has put any file in the install folder.
has_installed() {
  [[ $(find "$INSTALL_DIR" -cnewer started ! -type d) ]]
}

# find_built EXPRESSION…: runs find on the files that the build has made.
find_built() {
  find build -newer started ! -path '*/CMakeFiles/*' ! -type d "$@"
}

# A build that sees a repository may insist on asking git.
if ! command -v git >/dev/null; then
  rm -rf src/.git
fi
if [[ $builds_in_copy ]]; then
  cp -a src build
else
  mkdir build
fi

PIPELINES_JOBS=$(nproc)
export PIPELINES_JOBS SOURCE_DIR=$PWD/src INSTALL_DIR=$install_folder
export PIPELINES_MAKE_NOTES=$PWD/.cell/state/make-notes
# On Amazon Linux and Rocky, Open MPI's headers are not beside its libraries.
if mpi_libraries=$(mpicc --showme:libdirs 2>/dev/null); then
  mpi_headers=$(mpicc --showme:incdirs)
  MPI_HOME=$(dirname "${mpi_libraries%% *}")
  export MPI_HOME CPATH=${CPATH:+$CPATH:}${mpi_headers// /:}
  export LIBRARY_PATH=${LIBRARY_PATH:+$LIBRARY_PATH:}${mpi_libraries// /:}
fi
mkdir -p "$INSTALL_DIR"/{bin,lib} .cell/state
touch started

if [[ $bootstrap_command ]]; then
  step src "$bootstrap_command"
  # An autogen.sh may have configured in src/, which rules out a build in another folder.
  if [[ -e src/config.status ]]; then
    make -C src distclean
  fi
fi

step build "$configure_command" "${configure_options[@]}" 2>&1 | tee .cell/state/configure.log
step build "$compile_command" "${make_options[@]}"
step build "$install_command" "${make_options[@]}"

ignored_options=$(step . "$unrecognised_command" "${configure_options[@]}")
if [[ $ignored_options ]]; then
  # shellcheck disable=SC2086 # unquoted, so that they stand on one line
  echo "error: its build ignores" $ignored_options
  exit 1
fi

# nccl-tests, for one, has no rule to install. Take its libraries, and then its programs.
if ! has_installed; then
  find_built -regex '.*\.\(a\|so[.0-9]*\)' -exec cp -Pt "$INSTALL_DIR/lib" {} +
  find_built ! -regex '.*\.so[.0-9]*' -perm -u+x -exec cp -t "$INSTALL_DIR/bin" {} +
fi
if ! has_installed; then
  echo 'error: it installs nothing'
  exit 1
fi
