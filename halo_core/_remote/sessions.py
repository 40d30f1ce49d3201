"""Opening a session whose jobs run where the options say: here, on a host, or on a cluster."""

from collections.abc import Mapping, Sequence

from msgspec import structs

from halo_core._plan.overlap import Outputs
from halo_core._run.session import Remote, Session
from halo_core._system.progress import Observer
from halo_core._values.cases import Case
from halo_core._values.errors import UsageError
from halo_core._values.options import Options
from halo_core._values.simulations import SIMULATOR
from halo_core._values.toolchain import Toolchain


def open_session(
    options: Options, observer: Observer, cases: Sequence[Case] = (), outputs: Outputs | None = None
) -> Session:
    def connect(session: Session, used: Mapping[Toolchain, str | None]) -> Remote:
        from halo_core._cluster import require

        require()
        from halo_core._cluster import client

        cluster = client.connect(options, session.cache, session.registry, used, session.warn)
        return session.enter_context(cluster)

    if options.on is not None and options.cluster is not None:
        raise UsageError("give --on or --cluster, but not both.")
    if is_simulated := (options.on or "").strip() == SIMULATOR:
        options = structs.replace(options, devices=options.devices or ("hip",))
    remote = None if options.cluster is None else connect
    session = Session(options, observer, cases, remote, outputs)
    if is_simulated:
        from halo_core._run.simulation import Simulator

        session.host = Simulator(session)
    elif options.on is not None:
        from halo_core._remote.shell_host import ShellHost

        schemes = session.registry.runners()
        if not (scheme := schemes.get(options.on.strip().partition("://")[0])):
            known = " or ".join([*(f"{name}://HOST" for name in schemes), SIMULATOR])
            raise UsageError(f"--on takes {known}.")  # What it was given may hold a password.
        session.host = ShellHost(session, options.on, scheme.shell(options.on))
    return session
