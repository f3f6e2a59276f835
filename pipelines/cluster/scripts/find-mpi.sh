# Asks the loader which MPI a job would use, and prints its launcher and its protocol as name=value.
# The programs that the command names are asked first, and then all that was installed. If none links
# an MPI, the node's own mpirun will do.
declare command install dependencies

# Prints the files that the command's words name, each ended by a zero byte.
named_files() {
  local word path
  set -f
  for word in ${command//[\"\';|&()]/ }; do
    if [[ -f $word ]]; then
      printf '%s\0' "$word"
    elif path=$(type -P -- "$word"); then
      printf '%s\0' "$path"
    fi
  done
}

installed_files() {
  find . "$dependencies" -type f \( -perm -u+x -o -name '*.so*' \) -print0 2>/dev/null
}

# Reads files' names, and prints ldd's line for the first MPI library that one of them loads.
loaded_mpi() {
  xargs -0 -r ldd -- 2>/dev/null | grep -m 1 -E '^\s*libmpi(ch[a-z]*)?\.so'
}

# first_program NAME…: prints the first of these that can be run, or else the last.
first_program() {
  local name
  for name; do
    if type -P "$name" >/dev/null; then
      break
    fi
  done
  echo "$name"
}

cd "$install" || exit
line=$(named_files | loaded_mpi) || line=$(installed_files | loaded_mpi) || true
read -r soname _ library _ <<<"$line"

if [[ ! $soname ]]; then
  is_mpich=$(mpirun --version 2>/dev/null | grep HYDRA) || true
elif [[ $soname == *.so.12 || $soname == libmpich* ]]; then # 12 is the ABI of MPICH's family
  # One that is built on PMIx, as Ubuntu 24.04's is, finds no other rank under its own launcher.
  is_mpich=$(ldd "$library" 2>/dev/null | grep -q libpmix || echo yes)
else
  is_mpich=''
fi

if [[ $is_mpich ]]; then
  echo "launcher=$(first_program "${library%/*/*}/bin/mpiexec.hydra" mpiexec.hydra mpirun)"
  echo protocol=pmi2
else
  # Debian's mpirun is that of whichever MPI the administrator prefers.
  if mpirun --version 2>/dev/null | grep -q HYDRA; then
    echo "launcher=$(first_program mpirun.openmpi mpirun)"
  else
    echo launcher=mpirun
  fi
  echo protocol=pmix
fi
