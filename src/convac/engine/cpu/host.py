"""The vector registers of the processor that Numba compiles for."""

from numba.core.registry import cpu_target

_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()

IS_X86: bool = _triple.startswith("x86_64")

if "+avx512dq" in _features.split(","):
    LANES, REGISTERS = 16, 32
elif "+avx" in _features.split(","):
    LANES, REGISTERS = 8, 16
else:  # SSE or NEON
    LANES, REGISTERS = 4, (16 if IS_X86 else 32)
