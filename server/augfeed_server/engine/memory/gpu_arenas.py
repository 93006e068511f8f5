"""On a GPU feeder, every GPU has an arena like the host's, in which each slot lies at the same offset.

A block is rendered into one of them. It is copied to the host or another GPU only when a job needs it there.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from augfeed_augment.gpu import Gpu
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.leases import Lease
from augfeed_server.engine.memory.arena import Arena
from augfeed_server.engine.memory.slots import Slot
from augfeed_server.feeds.blocks import Block, BlockKey, Layout


class GpuArenas:
    """A place is a GPU, or None for the host."""

    def __init__(self, arena: Arena, gpus: Sequence[Gpu]) -> None:
        self.gpus = gpus
        self.memories: dict[Gpu | None, Any] = {None: arena.memory}
        self._addresses: dict[Gpu | None, int] = {None: arena.memory.ctypes.data}
        self.offers: list[pb.GpuMemory] = []
        for gpu in gpus:
            self.memories[gpu] = memory = gpu.allocate(arena.memory.nbytes, "queue")
            self._addresses[gpu], start = memory.address, len(arena.description.signature)
            memory[:start][...] = arena.memory[:start]
            self.offers.append(
                pb.GpuMemory(pci_bus_id=gpu.pci_bus_id, ipc_handle=gpu.ipc_handle(memory), size=len(memory))
            )

    def for_rendering(self, slots: Mapping[BlockKey, Slot], place: Gpu | None) -> dict[BlockKey, int]:
        """The address of each slot at this place."""
        for slot in slots.values() if self.gpus else ():
            while slot.earlier_copies:
                with slot.earlier_copies.pop():
                    pass
            with slot.copying:  # waits for a copy of the slot's last block
                slot.places = [place]
        start = self._addresses[place]
        return {key: start + slot.offset for key, slot in slots.items()}

    def bring(self, leases: Sequence[Lease], layout: Layout, place: Gpu | None) -> None:
        """Makes sure that the leased blocks are at this place."""
        if not self.gpus or [*self.gpus] == [place]:  # nothing is rendered anywhere else
            return
        with contextlib.ExitStack() as stack:
            lacking = []
            by_offset = {lease.slot.offset: lease for lease in leases}
            for offset, (_, slot, generation, block) in sorted(by_offset.items()):
                stack.enter_context(slot.copying)
                # A slot that was taken back is another block's now, as the client will see.
                if slot.generation[0] == generation and place not in slot.places and isinstance(block, Block):
                    lacking.append((slot, slice(offset, offset + layout.used_bytes(block.size))))
            if lacking:
                with (place or self.gpus[0]).launch() as launch:
                    for slot, part in lacking:
                        launch.copy(self.memories[place][part], self.memories[slot.places[0]][part])
                for slot, _ in lacking:
                    slot.places.append(place)
