"""Protocol Buffers. The library supplies the descriptors, and kernels read and write by column."""
