"""The backend Protocol on the CPU. Private: users reach it through `CudaDevice.simulated`."""
