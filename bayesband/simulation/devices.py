"""Spreading runs over devices. Runs never talk to each other, so only their results are sent."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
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


def sharded(mesh: Mesh | None, play: Callable[[Any], Any], runs: Any, gathered: bool = True) -> Any:
    """`play(runs)`, with an equal share on each device. If `gathered`, all get the whole result."""
    if mesh is None:
        return play(runs)
    by_run = PartitionSpec(_RUNS)
    shares = jax.shard_map(play, mesh=mesh, in_specs=by_run, out_specs=by_run, check_vma=False)
    wanted = NamedSharding(mesh, PartitionSpec() if gathered else by_run)
    return jax.lax.with_sharding_constraint(shares(runs), wanted)


def as_share(mesh: Mesh | None, tree: Any) -> Any:
    """What one device keeps between calls, whatever its axes mean."""
    return tree if mesh is None else jax.tree.map(lambda x: x[None], tree)


def on_each_device(
    mesh: Mesh | None, function: Callable[[Any], Any], shares: Any, gathered: bool = True
) -> Any:
    """`function` of what each device kept by `as_share`."""
    if mesh is None:
        return function(shares)
    return sharded(mesh, lambda own: function(jax.tree.map(lambda x: x[0], own)), shares, gathered)


def local_copy(mesh: Mesh | None, result: Any) -> Any:
    """What `sharded` returned, as ordinary arrays on this process's first device."""
    return result if mesh is None else jax.tree.map(lambda x: x.addressable_data(0), result)
