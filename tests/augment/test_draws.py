import collections

import numpy as np

from augfeed_augment.draws import epoch_order, sample_keys


def test_keys_differ_with_seed_epoch_and_position():
    epochs, positions = np.divmod(np.arange(10_000), 100)
    keys = np.concatenate([sample_keys(seed, epochs, positions) for seed in (0, 1, 2, 2**64 - 1)])
    assert len(set(keys.tolist())) == 40_000


def test_every_order_of_a_small_epoch_is_equally_likely():
    counts = collections.Counter(tuple(epoch_order(7, epoch, 3)) for epoch in range(6000))
    assert {tuple(sorted(order)) for order in counts} == {(0, 1, 2)}
    assert len(counts) == 6
    assert all(880 < count < 1120 for count in counts.values())
