"""Datasets as people have them: recognised, checked, indexed and decoded."""

from .model import Boxes, Dataset, DatasetError, Sample, SampleError, Source, Task, printable
from .opening import open_dataset
from .store import default_state_dir

__all__ = [
    "Boxes",
    "Dataset",
    "DatasetError",
    "Sample",
    "SampleError",
    "Source",
    "Task",
    "default_state_dir",
    "open_dataset",
    "printable",
]
