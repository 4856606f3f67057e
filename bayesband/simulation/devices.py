"""Spreading runs over devices. Runs never talk to each other, so only their results are sent."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_RUNS = "runs"


def as_mesh(devices: Sequence[Any] | None) -> Mesh | None:
    if devices is None:
        return None
    listed = isinstance(devices, Sequence) and all(isinstance(d, jax.Device) for d in devices)
    if not (listed and 0 < len(devices) == len(set(devices))):
        raise ValueError(
            f"devices is {devices!r}, but must be a list of distinct devices, such as "
            "jax.devices() or jax.devices()[:2]."
        )
    mesh = Mesh(list(devices), (_RUNS,))
    if not mesh.local_devices:
        raise ValueError("None of the devices belongs to this process. Pass jax.devices().")
    return mesh


def first_device(mesh: Mesh | None) -> Any:
    chosen = jax.default_device.value if mesh is None else mesh.local_devices[0]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu(mesh: Mesh | None) -> bool:
    return first_device(mesh).platform == "cpu"


def can_call_back() -> bool:
    """JAX runs a callback on its CPU backend, which `JAX_PLATFORMS` may have left out."""
    platforms = jax.config.values["jax_platforms"]
    return not platforms or "cpu" in platforms.split(",")


def sharded(mesh: Mesh | None, play: Callable[[Array], Any], numbers: Array) -> Any:
    """`play(numbers)`, with an equal share on each device and the whole result on all of them."""
    if mesh is None:
        return play(numbers)
    by_run = PartitionSpec(_RUNS)
    shares = jax.shard_map(play, mesh=mesh, in_specs=by_run, out_specs=by_run, check_vma=False)
    return jax.lax.with_sharding_constraint(shares(numbers), NamedSharding(mesh, PartitionSpec()))


def local_copy(mesh: Mesh | None, result: Any) -> Any:
    """What `sharded` returned, as ordinary arrays on this process's first device."""
    return result if mesh is None else jax.tree.map(lambda x: x.addressable_data(0), result)
