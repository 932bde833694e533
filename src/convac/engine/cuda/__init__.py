"""Fused Triton kernels for NVIDIA GPUs. All modules but `program` and `support` need Triton."""
