# Makes a new container fit for tests: its own name resolves, and the job's user exists. It runs as
# root. common.sh sources it, and cluster/containers.py puts it before its scripts for a node.
# Our scripts stay root, and after this `bash /run/pipelines-user COMMAND…` runs one command as the
# user. It sets $as_user to those words, and, if there is a user, $owner to that one's UID:GID.
#
# Among its inputs:
#   in_image      empty on the host, where nothing may be changed
#   user          empty if commands run as root
#   capabilities  those that the user keeps, as in +ipc_lock,+sys_ptrace
declare in_image user capabilities

# give_to_user PATH: gives the user all that is under a path.
give_to_user() {
  if [[ $user ]]; then
    find "$1" ! -uid "${owner%:*}" -exec chown -h "$owner" {} +
  fi
}

# Adds the user and a group of the same name, under the first id from 1000 that is free for both.
add_user() {
  local id=1000
  while getent passwd "$id" >/dev/null || getent group "$id" >/dev/null; do
    id=$((id + 1))
  done
  echo "$user:*:$id:$id::/home/$user:/bin/bash" >>/etc/passwd
  echo "$user:*:$id:" >>/etc/group
}

# print_user_script UID GID HOME: prints the script that runs its arguments as the user.
print_user_script() {
  local uid=$1 gid=$2 home=$3
  # Only a pipe's owner can open it again, as /dev/stdout.
  echo "chown $uid:$gid /proc/\$\$/fd/[12] 2>/dev/null"
  printf '%q ' exec setpriv --reuid="$uid" --regid="$gid" --init-groups
  if [[ $capabilities ]]; then
    printf '%q ' "--inh-caps=$capabilities" "--ambient-caps=$capabilities"
  fi
  printf '%q ' env HOME="$home" USER="$user" LOGNAME="$user"
  echo '"$@"'
}

# Makes sure that the user exists and has a home, sets $owner, and writes /run/pipelines-user.
prepare_user() {
  local uid gid home
  if ! getent passwd "$user" >/dev/null; then
    add_user
  fi
  IFS=: read -r _ _ uid gid _ home _ < <(getent passwd "$user")
  if [[ ! -d $home ]]; then
    home=/home/$user
    install -d -o "$uid" -g "$gid" "$home"
  fi
  owner=$uid:$gid
  print_user_script "$uid" "$gid" "$home" >/run/pipelines-user
}

# A container with no network has no entry for its own name.
if [[ $in_image ]] && ! grep -qsw -e "$HOSTNAME" /etc/hosts; then
  echo "127.0.0.1 $HOSTNAME" >>/etc/hosts || true
fi

as_user=()
if [[ $user ]]; then
  prepare_user
  # shellcheck disable=SC2034  # for the scripts that read this one
  as_user=(bash /run/pipelines-user)
fi
