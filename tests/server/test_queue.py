"""The prefetch queue alone, with jobs that come, pause and go at random on too little memory."""

import contextlib
import math
import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.memory.arena import HEADER_BYTES, Arena
from augfeed_server.engine.queue import PrefetchQueue, QueueFullError
from augfeed_server.engine.staffing import Staffing
from augfeed_server.feeds.blocks import Block
from augfeed_server.sources.recent import RecentSources

SAMPLES, BATCHES = 101, 12


class Numbers:
    """A feed whose blocks are filled with a number that tells them apart."""

    def __init__(self, number, block_size, nbytes, *, is_cached, has_plugins=False):
        self.name, self.number, self.prefetch, self.has_plugins = str(number), number, 3, has_plugins
        self.program = SimpleNamespace(block_size=block_size, draws_per_step=False)
        self.layout, self.description = SimpleNamespace(nbytes=nbytes), pb.Feed(samples=SAMPLES)
        self.draws_recent = False
        self.loader = SimpleNamespace(is_cached=lambda: is_cached)

    def content(self, key):
        return (key.number * 10 + key.seed) * 10 + self.number

    def buffer(self, memory, slot):
        return memory[slot.offset : slot.offset + self.layout.nbytes].view(np.int64)


def queue_on(memory, *, workers, launch):
    staffing = Staffing(workers, workers, lambda _: launch, lambda _: workers)
    return PrefetchQueue(Arena(memory, pb.SharedMemory()), staffing, 3000, 64, RecentSources())


def read_files(queue):
    while chosen := queue.await_reads():
        reads = queue.start_reads(chosen[0], dict.fromkeys(chosen[1], 100))
        queue.finish_reads(chosen[0].pool, reads, {key: {} for key in reads})


def fill(queue, memory, work, label_bytes=0):
    for key, slot in work.slots.items():
        work.pool.feed.buffer(memory, slot)[:] = work.pool.feed.content(key)
    queue.finish(work, {key: Block(None, 0, (1, 1), label_bytes) for key in work.slots}, 0.001)


def render(queue, memory, label_bytes=0, held=None):
    while work := queue.take():
        if work.is_detached:
            threading.Timer(0.002, fill, [queue, memory, work]).start()
        else:
            fill(queue, memory, work, label_bytes)
        if held is not None:
            held.append(len(work.pool.slots))


def consume(queue, memory, feed, request, *, shared):
    """Returns the lane, left open as a paused job's is."""
    lane, rows = queue.admit(request, feed, shared=shared), []
    watchdog = threading.Timer(60, queue.dismiss, [lane])
    watchdog.start()
    batches = pieces = 0
    while batches < BATCHES and (leased := queue.lease(lane)):
        for span, slot, generation, _ in (lease for piece in leased for lease in piece):
            copy = feed.buffer(memory, slot).copy()
            assert slot.generation[0] != generation or (copy == feed.content(span.key)).all()
            first = span.key.number * feed.program.block_size
            rows += range(first + span.start, first + span.stop)
            batches += span.first_row + span.rows == span.step.rows
        if shared:
            pieces += 1
        else:
            queue.release(lane)
        queue.acknowledge(lane, pb.Ack(batches=batches, pieces=pieces))
    watchdog.cancel()
    assert batches >= BATCHES, "it starved"
    assert rows == list(range(len(rows)))
    return lane


def test_labels_limit_the_blocks_that_are_rendered_ahead_and_kept():
    memory, label_bytes = np.zeros(HEADER_BYTES + 40_000, np.uint8), 3 << 20
    queue = queue_on(memory, workers=1, launch=4)
    feed, held = Numbers(1, 1, 192, is_cached=True), []
    with ThreadPoolExecutor(1) as threads:
        rendering = threads.submit(render, queue, memory, label_bytes, held)
        try:
            consume(queue, memory, feed, pb.Open(batch_size=20, window=2), shared=True)
        finally:
            queue.close()
            rendering.result()
    assert 1 < max(held) <= (32 << 20) // label_bytes


@pytest.mark.parametrize("seed", range(3))
def test_every_job_that_is_admitted_gets_its_own_rows_in_order(seed):
    rng = random.Random(seed)
    memory = np.zeros(HEADER_BYTES + rng.choice((6_000, 12_000, 40_000)), np.uint8)
    queue = queue_on(memory, workers=2, launch=4)
    feeds = [
        Numbers(0, 8, 2560, is_cached=False),
        Numbers(1, 1, 192, is_cached=True),
        Numbers(2, 4, 1024, is_cached=True),
        Numbers(3, 1, 448, is_cached=False, has_plugins=True),
    ]

    def run_jobs(rng):
        paused = []
        for _ in range(6):
            request = pb.Open(
                seed=rng.randrange(2),
                batch_size=rng.choice((1, 3, 8, 20)),
                window=2,
                in_bulk=rng.random() < 0.5,
            )
            with contextlib.suppress(QueueFullError):
                paused.append(consume(queue, memory, rng.choice(feeds), request, shared=rng.random() < 0.5))
            if paused and rng.random() < 0.7:
                queue.dismiss(paused.pop(0))

    with ThreadPoolExecutor(7) as threads:
        engine = [
            threads.submit(read_files, queue),
            *(threads.submit(render, queue, memory) for _ in range(2)),
        ]
        try:
            list(threads.map(run_jobs, [random.Random(rng.random()) for _ in range(4)]))
        finally:
            queue.close()
            assert [thread.result() for thread in engine] == [None] * 3


def test_a_late_job_catches_up_with_another_of_its_seed_and_then_shares():
    """One worker is the limit, and the queue keeps nothing from as far back as the late job starts."""
    memory = np.zeros(HEADER_BYTES + 10_000, np.uint8)
    queue = queue_on(memory, workers=1, launch=1)
    feed, taken, renders = Numbers(1, 1, 192, is_cached=True), {}, []
    for turn in range(800):
        if turn in (0, 200):
            taken[queue.admit(pb.Open(job=str(turn), batch_size=1, window=2), feed, shared=False)] = 0
        fill(queue, memory, work := queue.take())
        renders += [key.number for key in work.slots]
        for lane in taken:
            while any(lane.next_pieces()):
                taken[lane] += sum(map(len, queue.lease(lane)))
                queue.release(lane)
                queue.acknowledge(lane, pb.Ack(batches=taken[lane]))
    early, late = taken.values()
    assert abs(early - late) < 20
    assert len(set(renders[-200:])) == 200
    assert late > 500  # with equal shares of the worker, it would have 300


def test_a_second_message_is_sent_before_the_ack_and_each_ack_frees_its_own():
    memory = np.zeros(HEADER_BYTES + 100_000, np.uint8)
    queue = queue_on(memory, workers=1, launch=32)
    feed, messages, rows, most_under_way = Numbers(1, 1, 192, is_cached=True), deque(), [], 0
    lane = queue.admit(pb.Open(batch_size=4, window=2, in_bulk=True), feed, shared=True)
    for copied in range(1, 100):
        while lane.pool.missing and (work := queue._claim(lane, math.inf)):
            lane.pool.launches += 1
            fill(queue, memory, work)
        while any(lane.next_pieces()):
            messages.append([lease for piece in queue.lease(lane) for lease in piece])
        most_under_way = max(most_under_way, len(messages))
        for span, slot, generation, _ in messages.popleft():
            assert slot.generation[0] == generation
            assert (feed.buffer(memory, slot) == feed.content(span.key)).all()
            rows.append(span.key.number)
        with pytest.raises(ValueError, match="never sent"):
            queue.acknowledge(lane, pb.Ack(batches=len(rows) // 4, pieces=copied + len(messages) + 1))
        queue.acknowledge(lane, pb.Ack(batches=len(rows) // 4, pieces=copied))
    assert most_under_way == 2
    assert len(rows) > 2 * lane.pool.size  # so slots were reused meanwhile
    assert rows == list(range(len(rows)))


def test_an_ack_may_pass_the_batches_of_other_lanes_but_none_of_its_own():
    memory = np.zeros(HEADER_BYTES + 10_000, np.uint8)
    queue = queue_on(memory, workers=1, launch=1)
    feed = Numbers(1, 1, 192, is_cached=True)
    lane = queue.admit(pb.Open(batch_size=1, window=2, buckets=[50]), feed, shared=False)
    with pytest.raises(ValueError, match="never sent"):
        queue.acknowledge(lane, pb.Ack(batches=51))
    queue.acknowledge(lane, pb.Ack(batches=50))
    fill(queue, memory, queue.take())
    assert [span.key.number for piece in queue.lease(lane) for span, *_ in piece] == [50]

    # This rank meets only bucket 0, so nothing but a limit ends the search for its lane's next rows.
    feed.description.samples = 251
    idle = queue.admit(pb.Open(batch_size=1, world_size=251, buckets=[1]), feed, shared=False)
    queue.acknowledge(idle, pb.Ack(batches=10_000))
    with pytest.raises(ValueError, match="never sent"):
        queue.acknowledge(idle, pb.Ack(batches=2**63))
