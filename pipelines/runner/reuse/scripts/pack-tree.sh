# Prints a kept build tree as a .tar.gz. Fails if the tree is no longer the one that $token names.
declare tree_folder token

set -eo pipefail
cd "$tree_folder"

# The posix format keeps the files' exact times, which make needs.
tar -c --format=posix --exclude=./.cell/{bin,out,state/checkpoint} . | gzip -1

# A token that is still there afterwards shows that no build came between.
[[ $(<.cell/state/token) == "$token" ]]
