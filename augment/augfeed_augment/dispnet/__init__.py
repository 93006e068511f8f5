"""The augmentation that DispNet and FlowNet were trained with."""

from augfeed_augment.dispnet.coefficients import NAMES as COEFFICIENT_NAMES
from augfeed_augment.dispnet.received import apply_coefficients

__all__ = ["COEFFICIENT_NAMES", "apply_coefficients"]
