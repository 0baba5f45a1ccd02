"""Conjugate gradients that run to convergence inside one replay of a graph."""

from pathlib import Path

import numpy as np

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
)

SOURCE = Path(__file__).parent / "kernels" / "conjugate_gradients.cu"
SIDE = 20
N = SIDE * SIDE


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    module, stream = CudaModule.compile(device, SOURCE.read_text()), CudaStream(device)
    apply, advance, turn, judge = (
        CudaKernel(module, name) for name in ("apply", "advance", "turn", "judge")
    )
    load = np.random.default_rng(0).random(N)
    b = CudaBuffer.from_array(device, load)
    first_sums = CudaBuffer.from_array(device, [load @ load, 0, 0])
    x, r, p, ap = (CudaBuffer.empty(device, N, np.float64) for _ in range(4))
    sums, steps = CudaBuffer.empty(device, 3, np.float64), CudaBuffer.empty(device, 1, np.int32)
    go_on, grid = CudaBuffer.empty(device, 1, np.bool_), CudaGrid.covering(N, 128, stream)

    with CudaGraph.capture(stream) as graph:
        for buffer, source in (r, b), (p, b), (sums, first_sums):
            buffer.copy_from(source, stream=stream)
        for buffer, value in (x, 0), (steps, 0), (go_on, True):
            buffer.fill(value, stream=stream)
        with graph.repeat_while(go_on):  # The device decides when to stop.
            apply.launch(grid, SIDE, p, ap, sums)
            advance.launch(grid, N, p, ap, x, r, sums)
            turn.launch(grid, N, r, p, sums)
            judge.launch(CudaGrid(1, 1, stream), 0.0, N, sums, steps, go_on)

    line = 2 * np.eye(SIDE) - np.eye(SIDE, k=1) - np.eye(SIDE, k=-1)
    matrix = np.kron(line, np.eye(SIDE)) + np.kron(np.eye(SIDE), line)
    for tolerance in (1e-2, 1e-10):
        graph.launches[-1].set(0, tolerance)
        graph.replay()
        residual = np.linalg.norm(load - matrix @ x.to_array())
        assert tolerance / 100 < residual < tolerance * 1.1
        print(f"{device}: one replay of {steps.item()} steps leaves a residual of {residual:.1e}")
    np.testing.assert_allclose(x.to_array(), np.linalg.solve(matrix, load), rtol=1e-9)
    print("the solution matches NumPy")


if __name__ == "__main__":
    main()
