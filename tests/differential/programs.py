"""How each kernel in kernels/ is launched."""

import struct
from functools import partial

from differential.program import Program
from differential.tolerance import Tolerance

blocks, warps, language, maths, libraries, toolkit = (
    partial(Program, f"{name}.cu")
    for name in ("blocks", "warps", "language", "maths", "libraries", "toolkit")
)
SETTINGS = struct.pack("<i4xd4h", 9, 0.3, -7, 100, 3000, 12)

# Name, grid, block, input, then the output's dtype and length.
PROGRAMS = [
    blocks("grid_stride_saxpy", 3, 50, "f32", "f4", 500),
    blocks("tiled_matmul", (3, 3), (8, 8), "f32", "f4", 420),
    blocks("padded_transpose", (2, 2), (16, 4), "bits", "u2", 600),
    blocks("halo_stencil", 3, 64, "f32", "f4", 192),
    blocks("jacobi_steps", 1, (12, 12), "f64", "f8", 144),
    blocks("three_dimensions", (2, 3, 2), (5, 3, 3), "bits", "u4", 540),
    blocks("exit_before_barrier", 2, 128, "bits", "u4", 256),
    blocks("tree_reduction", 5, 256, "f32", "f4", 5, shared=1024),
    blocks("largest_block_argmax", 2, 1024, "bits", "u4", 4),
    blocks("work_efficient_scan", 2, 64, "bits", "u4", 256),
    blocks("bitonic_sort", 2, 128, "bits", "i4", 256),
    blocks("carved_dynamic_shared", 2, 48, "f64", "f8", 96, shared=48 * 11),
    blocks("counting_barriers", 3, 96, "bits", "u4", 288),
    blocks("named_barriers", 1, 64, "bits", "u4", 96),
    blocks("asynchronous_copy", 1, 64, "bits", "u4", 128, capability=80),
    warps("butterfly_sum", 2, 64, "f64", "f8", 128),
    warps("partial_warp_scan", 3, 45, "bits", "u4", 135),
    warps("ballot_compaction", 2, 96, "bits", "u4", 192),
    warps("divergent_shuffles", 2, 64, "bits", "u4", 128),
    warps("syncwarp_across_branches", 1, 64, "bits", "u4", 64),
    warps("shrinking_vote_loop", 2, 64, "bits", "u4", 128),
    warps("matched_increments", 2, 64, "bits", "u4", 139),
    warps("grouped_reductions", 2, 64, "bits", "u4", 128, capability=80),
    warps("shared_histogram", 4, 160, "bits", "u4", 64),
    warps("contended_atomics", 3, 100, "bits", "u4", 313),
    warps("compare_and_swap_product", 2, 48, "bits", "u4", 8),
    warps("hash_set", 2, 64, "bits", "u4", 91, scratch=128),
    warps("spin_lock", 2, 20, "bits", "u4", 2, scratch=1),
    warps("look_back_scan", 9, 32, "bits", "u4", 288, scratch=10),
    warps("last_block_done", 7, 32, "f32", "f4", 8, scratch=1),
    language("local_insertion_sort", 2, 40, "bits", "u4", 80),
    language("constant_tables", 1, 96, "bits", "f8", 96),
    language("initialised_variables", 1, 40, "bits", "u4", 40),
    language("function_pointers", 2, 40, "bits", "u4", 80),
    language("generic_pointers", 1, 64, "bits", "u4", 192),
    language("vector_loads", 2, 32, "f32", "f4", 256),
    language("structs_through_calls", 1, 64, "bits", "f8", 64),
    language("struct_parameter", 1, 64, "bits", "f8", 64, arguments=(SETTINGS, -9, 1.1)),
    language("direct_recursion", 2, 40, "bits", "u4", 80),
    language("mutual_recursion", 2, 40, "bits", "u4", 80),
    language("recursion_with_arrays", 2, 40, "bits", "u4", 80),
    language("virtual_calls", 1, 64, "f32", "f4", 64),
    language("bytecode_switch", 2, 64, "bits", "u4", 128),
    language("mandelbrot", 1, (16, 8), "f32", "u4", 128),
    language("irreducible_loop", 2, 40, "bits", "u4", 80),
    language("euclid_64", 1, 64, "bits", "i8", 64),
    language("arithmetic_128", 2, 64, "bits", "u8", 384),
    language("hashes", 1, 64, "bits", "u8", 64),
    language("bit_fields", 1, 64, "bits", "i4", 64),
    language("copy_and_fill", 1, 40, "bits", "u1", 800),
    language("heap_lists", 2, 20, "bits", "u4", 40),
    libraries("half2_polynomial", 2, 64, "f32", "f2", 256),
    libraries("half_histogram", 2, 64, "bits", "f2", 16),
    libraries("bfloat16_dot", 2, 64, "f32", "f4", 128, capability=80),
    libraries("group_tiles", 2, 64, "bits", "u4", 128),
    toolkit("cub_scan", 2, 96, "bits", "u4", 500),
    toolkit("cub_reduce", 3, 80, "bits", "u4", 6),
    toolkit("cub_sorts", 1, 64, "bits", "u4", 256),
    toolkit("cub_histogram", 1, 64, "bits", "u4", 16),
    toolkit("groups_of_two_warps", 2, 128, "bits", "u4", 256),
    toolkit("groups_by_label", 1, 64, "bits", "u4", 64),
    toolkit("groups_copy", 1, 64, "bits", "u4", 64),
    toolkit("standard_atomics", 1, 40, "bits", "u4", 5),
    toolkit("standard_barrier", 2, 64, "bits", "u4", 128),
    toolkit("standard_pipeline", 1, 64, "bits", "u4", 64),
    toolkit("bulk_copies", 2, 64, "bits", "u4", 128),
]

# The library's worst error in ulps, for float and double; 0 is exact. Two results that are each
# this close to the truth may be twice as far from one another.
ERRORS = {
    "sin": (2, 2),
    "sin_huge": (2, 2),
    "cos_huge": (2, 2),
    "tan": (4, 2),
    "asin": (2, 2),
    "atan2": (3, 2),
    "exp": (2, 1),
    "expm1": (1, 1),
    "log": (1, 1),
    "log1p": (1, 1),
    "pow": (4, 2),
    "tanh": (2, 1),
    "erf": (2, 2),
    "erfc": (4, 5),
    "tgamma": (5, 10),
    "cbrt": (1, 1),
    "hypot": (3, 2),
    "fmod": (0, 0),
    "remainder": (0, 0),
    "rounding": (0, 0),
    "quotients": (0, 0),
    "frexp": (0, 0),
}
for function, errors in ERRORS.items():
    for name, dtype, ulps in zip(("f32", "f64"), ("f4", "f8"), errors, strict=True):
        tolerance = Tolerance(name, ulps=2 * ulps) if ulps else None
        launch = 1, 120, f"{name} edges", dtype, 120
        PROGRAMS.append(maths(f"{function}_{name}", *launch, tolerance=tolerance))
