"""All that runs a model: shape-only tensors, the two tracers and the recorder they feed."""
