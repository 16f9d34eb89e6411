"""Pretrained encoders of photographs and text, through KerasHub, and their cache."""
