# Starts the sshd of a node that is a container, and sets its ssh up to reach the other nodes.
# One key serves the user and every host, so host keys are checked without an exchange.
declare ssh_folder                         # for the key, the settings and the log
declare container_root                     # where a session starts
declare user owner as_user                 # from the script that readies the container
declare pipelines_key pipelines_public_key # in the environment, which ps does not show

# Writes the key files into the current folder, and drops the key from the environment.
write_keys() {
  printf %s "$pipelines_key" >key
  printf %s "$pipelines_public_key" >authorized_keys
  printf '* %s' "$pipelines_public_key" >known_hosts
  unset pipelines_key pipelines_public_key
}

# Writes ./enter, which runs the command of each session as the user. A session starts bare, so
# this gives it the environment of the image and of the cell.
write_session_script() {
  export -p | grep -vE '^declare -x (HOSTNAME|PWD|OLDPWD|SHLVL)\b' >enter
  # shellcheck disable=SC2016 # expanded in the session
  echo "cd $container_root && exec ${as_user[*]}" 'bash -c "$SSH_ORIGINAL_COMMAND"' >>enter
}

# Writes ./sshd_config for the server, and ./config for the client.
write_settings() {
  printf '%s\n' \
    "HostKey $ssh_folder/key" \
    "AuthorizedKeysFile $ssh_folder/authorized_keys" \
    'UsePAM no' \
    'PermitRootLogin prohibit-password' \
    'PasswordAuthentication no' \
    'StrictModes no' \
    "ForceCommand bash $ssh_folder/enter" \
    'MaxStartups 1000' >sshd_config
  printf '%s\n' \
    "IdentityFile $ssh_folder/key" \
    "UserKnownHostsFile $ssh_folder/known_hosts" \
    'BatchMode yes' \
    'StrictHostKeyChecking yes' \
    'CheckHostIP no' \
    'KexAlgorithms curve25519-sha256' \
    'ConnectTimeout 5' \
    'User root' >config
}

# Waits up to three seconds for eth0. libfabric passes over an interface that the kernel has not
# yet reported as running.
wait_for_network() {
  local state
  for _ in {1..150}; do
    state=$(cat /sys/class/net/eth0/operstate 2>/dev/null || echo up)
    if [[ $state == up ]]; then
      break
    fi
    sleep 0.02
  done
}

set -e
umask 077
mkdir -p "$ssh_folder" /run/sshd
cd "$ssh_folder"
write_keys
write_session_script
write_settings
if [[ $user ]]; then
  chown -R "$owner" .
fi
sed -i 's/^root:![^:]*/root:*/' /etc/shadow # sshd refuses a locked account, even with a key
umask 022
/usr/sbin/sshd -D -e -f sshd_config </dev/null >sshd.log 2>&1 &
wait_for_network
