"""CUDA kernels, through CuPy. `bimodal.device` routes calls on CuPy arrays here."""
