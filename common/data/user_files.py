"""The readers of a user's files, under their released names."""

from common.data.class_lists import read_class_list
from common.data.class_vectors import Attributes, read_attributes
from common.data.feature_files import read_features

__all__ = ["Attributes", "read_attributes", "read_class_list", "read_features"]
