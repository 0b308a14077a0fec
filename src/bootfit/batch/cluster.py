"""Joining the processes of a run on several hosts, and giving each its cards."""

import os
import socket
import zlib
from collections.abc import Sequence

import jax
lazy from jax._src.distributed import global_state as state

from bootfit.errors import InputError

SECONDS_TO_MEET = 300


def join_cluster(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> bool:
    """Join this process to the others of one job, before anything else uses JAX.

    From then on they share every bootstrap and batch. A process that is alone on its host uses all
    the cards there, and several on one host get one card each.

    Parameters
    ----------
    coordinator
        ``"HOST:PORT"``, at which process 0 listens, and only there.
    processes, process_id
        How many there are, and which this is, from 0. Slurm and Open MPI supply all three, except
        that Open MPI 5 on several hosts needs the coordinator.

    Returns
    -------
    bool
        Whether this is process 0, which is the one to print and save.

    Examples
    --------
    >>> leads = bootfit.join_cluster()
    """
    environment = os.environ
    coordinator = coordinator or environment.get("JAX_COORDINATOR_ADDRESS")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"the coordinator must be HOST:PORT, not {coordinator!r}")
    # JAX does not recognise Open MPI 5.
    if processes is None and "OMPI_COMM_WORLD_SIZE" in environment:
        processes, process_id, on_this_host = (
            int(environment[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK", "LOCAL_SIZE")
        )
        if coordinator is None and on_this_host == processes:
            job = zlib.crc32(environment.get("PMIX_NAMESPACE", "").encode())
            coordinator = f"127.0.0.1:{61_440 + job % 4096}"
    try:
        # JAX would otherwise listen on every interface.
        bind = environment.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
        jax.distributed.initialize(
            coordinator, processes, process_id, coordinator_bind_address=bind
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"the processes could not be joined: {str(error).rstrip('.')}; give the coordinator "
            "and, outside Slurm and Open MPI, the number of processes and this one's id"
        ) from None
    if "JAX_LOCAL_DEVICE_IDS" not in environment:
        cards = own_cards(*_seats())
        for platform in ("cuda", "rocm"):
            jax.config.update(f"jax_{platform}_visible_devices", cards)
    return jax.process_index() == 0


def own_cards(seats: Sequence[str], process: int) -> str:
    """Each seat is a host's name and the cards that are visible there, with a space between."""
    own, visible = seats[process], seats[process].partition(" ")[2]
    if seats.count(own) == 1 or (visible and "," not in visible):
        return "all"
    return str(seats[:process].count(own))


def _seats() -> tuple[list[str], int]:
    """Through the coordinator, since any public collective would claim the cards first."""
    assert state.client is not None
    seat = f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES', '')}"
    state.client.key_value_set(f"bootfit/seat/{state.process_id}", seat)
    keys = (f"bootfit/seat/{k}" for k in range(state.num_processes))
    seats = [state.client.blocking_key_value_get(key, 1000 * SECONDS_TO_MEET) for key in keys]
    return seats, state.process_id
