"""Fused Triton kernels for NVIDIA GPUs. Importing any module here but `program` needs Triton."""
