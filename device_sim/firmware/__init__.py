"""The kernels as firmware: the C interface, its memory layout, and the emulated boards."""
