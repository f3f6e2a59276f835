# Makes a new container fit for tests, as root. After this, `bash /run/pipelines-user COMMAND…`
# runs a command as the user.
declare in_image user capabilities

# shellcheck disable=SC2034,SC2206  # for the scripts that read this one
as_user=(${user:+bash /run/pipelines-user})

# hand_over PATH: gives the user all that is under a path.
hand_over() {
  [[ ! $user ]] || find "$1" ! -uid "${owner%:*}" -exec chown -h "$owner" {} +
}

# A container with no network has no entry for its own name.
[[ ! $in_image ]] || grep -qsw -e "$HOSTNAME" /etc/hosts || echo "127.0.0.1 $HOSTNAME" >>/etc/hosts || true

if [[ $user ]]; then
  if ! getent passwd "$user" >/dev/null; then
    for ((id = 1000; ; id++)); do
      getent passwd "$id" || getent group "$id" || break
    done >/dev/null
    echo "$user:*:$id:$id::/home/$user:/bin/bash" >>/etc/passwd
    echo "$user:*:$id:" >>/etc/group
  fi
  IFS=: read -r _ _ id group _ home _ < <(getent passwd "$user")
  if [[ ! -d $home ]]; then
    home=/home/$user
    install -d -o "$id" -g "$group" "$home"
  fi
  owner=$id:$group
  {
    # Only a pipe's owner can open it again, as /dev/stdout.
    echo "chown $owner /proc/\$\$/fd/[12] 2>/dev/null"
    printf '%q ' exec setpriv --reuid="$id" --regid="$group" --init-groups \
      ${capabilities:+"--inh-caps=$capabilities" "--ambient-caps=$capabilities"} \
      env HOME="$home" USER="$user" LOGNAME="$user"
    echo '"$@"'
  } >/run/pipelines-user
fi
