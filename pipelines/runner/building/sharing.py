"""Lets the cells of one command share a bootstrap or a configure that is given the same things.

A phase's key is a hash of all that it is given. phases.sh does the sharing, by those keys.
"""

from msgspec.structs import replace

from pipelines.errors import ImageFailure, MachineError
from pipelines.runner.context import RunContext
from pipelines.runner.sites.cell.delivery import new_delivery
from pipelines.runner.sites.cell.protocol import BootstrapRequest, BuildRequest, PrepareRequest
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.runner.sites.session import Session
from pipelines.runner.spec.model import CellSpec
from pipelines.support.caching import to_json
from pipelines.support.debug import ignoring, logger
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_KEY_LENGTH = 32
_FOLDER_VARIABLES = ("SOURCE_DIR", "BUILD_DIR", "INSTALL_DIR")


def with_shared_phases(
    context: RunContext, session: Session, wrappers: Wrappers, request: BuildRequest, stop: Stop
) -> BuildRequest:
    """Add the keys under which a fresh build finds, or leaves, its bootstrap and configure."""
    has_phases = request.bootstrap or request.configure
    if not (has_phases and request.mode == "fresh" and request.keeps_checkpoint):
        return request
    inputs = context.inputs
    folder = _key(inputs.once.name, inputs.keys.sources.digest)
    request = replace(request, shared=f"{context.cell.folders.cache}/phases/{folder}")

    given = request.session
    bootstrap_key = _key(
        inputs.image,
        _surroundings(session, request),
        given.environment,
        given.preparation,
        request.build_variables,
    )
    configure = request.configure, request.options, request.roots
    request = replace(
        request,
        bootstrap_key=bootstrap_key,
        configure_key=_key(bootstrap_key, configure, wrappers.seen_by_probes()),
    )
    if request.bootstrap and _needs_no_compiler(context.cell):
        with ignoring(MachineError, ImageFailure, doing="bootstrapping below the compiler"):
            key = _bootstrap_below_compiler(context, session, request, stop)
            return replace(request, bootstrap_below_compiler=key)
    return request


def _needs_no_compiler(cell: CellSpec) -> bool:
    """Say whether the bootstrap is our own, and nothing above the compiler can bring it macros."""
    settings = cell.settings
    adds_to_image = settings.setup or settings.setup_files or settings.dependencies
    return settings.steps.bootstrap is None and not adds_to_image


def _bootstrap_below_compiler(
    context: RunContext, session: Session, request: BuildRequest, stop: Stop
) -> str:
    """See that the bootstrap has been tried in the image below the compiler, and return its key."""
    inputs = context.inputs
    image = inputs.image_below_compiler()
    settings = context.cell.settings
    folders = {name: context.spec.environment.values[name] for name in _FOLDER_VARIABLES}
    paths = {name: list(entries) for name, entries in settings.env_prepend.items()}
    environment = Variables(folders | settings.env, paths)
    key = _key(image, _surroundings(session, request), environment)
    bootstrap = BootstrapRequest(
        session=replace(
            request.session,
            environment=environment,
            tool_environment=environment,
            preparation="",
            rebuilds_helpers=False,
        ),
        bootstrap=request.bootstrap,
        shared=request.shared,
        bootstrap_key=key,
    )

    def run() -> None:
        context.log.activity.step = "bootstrap"
        said = bytearray()
        with new_delivery() as delivery:
            prepare = PrepareRequest(session=request.session)
            delivery.run(session.workspace, prepare, said.extend, said.extend, stop)
        wanted = replace(session.wanted, owns_tree=False, image=image)
        with context.engine.workspace(wanted, stop) as workspace, new_delivery() as delivery:
            delivery.add_sources(inputs.snapshot)
            if delivery.run(workspace, bootstrap, said.extend, said.extend, stop):
                logger.debug("each cell must bootstrap: %s", said.decode(errors="replace"))

    inputs.once.do(f"{request.shared}/{key}", run, stop)
    return key


def _surroundings(session: Session, request: BuildRequest) -> object:
    """Gather what any phase finds beside its image and its variables."""
    wanted = session.wanted
    return wanted.network, wanted.resources, request.session.container, request.bootstrap


def _key(*given: object) -> str:
    return digest(to_json(given).decode())[:_KEY_LENGTH]
