"""Torch's tensors as we need them: shapes and strides, containers, private interfaces."""
