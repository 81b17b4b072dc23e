"""A folder that checks and times the GPU kernels on a machine without Packlane or a network."""
