"""The augmentation that SSD was trained with."""

from augfeed_augment.ssd.augmenter import SsdAugmenter

__all__ = ["SsdAugmenter"]
