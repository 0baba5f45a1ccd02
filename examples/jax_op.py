"""A fused RMSNorm in bfloat16 as a JAX function with a gradient.

It is the twin of torch_op.py, with the same kernels. Without a GPU, it runs on CPU arrays with the
simulator. Needs JAX and NVRTC.
"""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from pycudadrv import CudaGrid, CudaProgram
from pycudadrv.jax import launch

program = CudaProgram.compile(Path(__file__).parent / "kernels/rms_norm.cu")
forward, backward = program.get_kernel("forward"), program.get_kernel("backward")
EPSILON, THREADS = 1e-6, 128


@jax.custom_vjp
def rms_norm(x, weight):
    return normalise(x, weight)[0]


def normalise(x, weight):
    rows, width = x.shape
    y, scales = jax.ShapeDtypeStruct(x.shape, x.dtype), jax.ShapeDtypeStruct((rows,), "float32")
    y, scales = launch(
        forward, CudaGrid(rows, THREADS), x, width, weight, y, scales, width, EPSILON
    )
    return y, (x, weight, scales)


def differentiate(saved, dy):
    x, weight, scales = saved
    rows, width = x.shape
    # The kernel adds to `dw`, so that must start as zeros.
    dx, dw = jax.ShapeDtypeStruct(x.shape, x.dtype), jnp.zeros(width, "float32")
    dx, dw = launch(backward, CudaGrid(rows, THREADS), x, width, weight, dy, scales, dx, dw, width)
    return dx, dw.astype(weight.dtype)


rms_norm.defvjp(normalise, differentiate)

# The rest checks the function against one of JAX's own operations.
if jax.default_backend() == "cpu":
    os.environ["PYCUDADRV_BACKEND"] = "sim-strict"
ROWS, WIDTH = (6, 200) if jax.default_backend() == "cpu" else (4096, 1024)
generator = np.random.default_rng(0)


def random(*shape):
    return jnp.asarray(generator.normal(size=shape).astype(jnp.bfloat16))


def theirs(x, weight):
    x = x.astype("float32")
    return (x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + EPSILON) * weight).astype("bfloat16")


def step(layer):
    def run(x, weight, dy):
        y, pull_back = jax.vjp(layer, x, weight)
        return y, *pull_back(dy)

    return run


def check(how, transform, *batch):
    arguments = random(*batch, ROWS, WIDTH), random(*batch, WIDTH), random(*batch, ROWS, WIDTH)
    found, wanted = transform(step(rms_norm)), jax.jit(transform(step(theirs)))
    for pair in zip(found(*arguments), wanted(*arguments), strict=True):
        np.testing.assert_allclose(*np.float32(pair), rtol=0.02, atol=0.02)
    print(f"{how}: the result and both gradients match JAX's")


check(f"Eager, on {jax.devices()[0].device_kind}", lambda function: function)
check("Under jit", jax.jit)
check("Under jit and vmap", lambda function: jax.jit(jax.vmap(function)), 2)
