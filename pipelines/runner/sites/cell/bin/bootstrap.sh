# Runs our own bootstrap, such as autoreconf, in an image that has no compiler yet, and leaves its
# record in the shared folder. building/sharing.py sends it. It makes no report: if it fails, each
# cell runs the bootstrap itself, and the error is in that cell's log.
declare bootstrap bootstrap_key shared mode keeps_checkpoint
# shellcheck source=common.sh
source "${0%/*}/common.sh"
# shellcheck source=phases.sh
source "${0%/*}/phases.sh"

prepare_cell
lay_out_sources
share_phase bootstrap "$bootstrap_key" run_bootstrap
