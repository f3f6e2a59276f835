# Builds the helpers with a cell's compiler, ahead of a bootstrap.sh whose image has none.
# shellcheck source=common.sh
source "${0%/*}/common.sh"

prepare_cell
