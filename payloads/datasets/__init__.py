"""The trainer's data sets, by name. Each loads its training and test split from a folder."""

from collections.abc import Callable

from .cifar10 import load_cifar10
from .images import Images
from .synthetic import load_synthetic

DATASETS: dict[str, Callable[[str], tuple[Images, Images]]] = {
    "cifar10": load_cifar10,
    "synthetic": load_synthetic,
}
