#!/bin/sh
# Numba reads a cache only where it can also write, so the image's kernels are copied to the state volume.
# They fit the CPU model that built the image. On another, the first start adds its own there.
if mkdir -p "$NUMBA_CACHE_DIR" 2>/dev/null; then
    cp -Rn /opt/augfeed/kernels/. "$NUMBA_CACHE_DIR" 2>/dev/null
fi
exec augfeed "$@"
