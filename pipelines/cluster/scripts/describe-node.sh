# Prints what a node is, as name=value lines. pipelines takes the last line as proof of success.
# shellcheck disable=SC1091
. /etc/os-release
echo "distro=$ID"
echo "distro_version=${VERSION_ID:-}"
echo "hostname=$(uname -n)"
echo "machine=$(uname -m)"
echo "gpus=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU ')"
echo "libfabric=$(fi_info --version 2>/dev/null | sed -n 's/^libfabric: //p')"
