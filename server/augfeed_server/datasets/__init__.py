"""Datasets as people have them: recognised, checked, indexed and decoded."""

from augfeed_server.datasets.decode.source import DecodedSource
from augfeed_server.datasets.labels.boxes import Boxes
from augfeed_server.system.resources import default_state_dir
from augfeed_server.system.text import printable

from .dataset import Dataset
from .entries import Task
from .opening import open_dataset
from .options import Source
from .problems import DatasetError, DecodeError

__all__ = [
    "Boxes",
    "Dataset",
    "DatasetError",
    "DecodeError",
    "DecodedSource",
    "Source",
    "Task",
    "default_state_dir",
    "open_dataset",
    "printable",
]
