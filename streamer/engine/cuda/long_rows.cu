// Rearranges the columns of long rows. A row passes through the STAGE of shared memory, a piece at
// a time, and each thread picks out the HELD elements that it is to write, so that reads and writes both run in order.

constexpr int LOADS = STAGE / THREADS, TILE = THREADS * HELD;

// Column i of `out` gets column origins[i] of `source`, or is left alone if that is negative. A block writes one TILE
// of columns, in one row of every `bands`.
KERNEL streamer_shuffle_long_rows(const real* source, int64 source_row, int64 source_column, real* out, int64 out_row,
                                  int64 out_column, const int32* origins, int64 rows, int64 source_width,
                                  int64 out_width, int64 bands) {
    __shared__ real stage[STAGE];
    const int width = source_width, tiles = (int(out_width) + TILE - 1) / TILE;
    const int first = blockIdx.x % tiles * TILE + threadIdx.x;
    int from[HELD];
    EACH(i, HELD) from[i] = first + i * THREADS < out_width ? origins[first + i * THREADS] : -1;

    real coming[LOADS], values[HELD] = {};
    const auto fetch = [&](int64 row, int start) {
        const int column = start + threadIdx.x, left = row < rows ? width - column : 0;
        const real* at = source + row * source_row + column * source_column;
        EACH(i, LOADS) coming[i] = i * THREADS < left ? *at : 0, at += THREADS * source_column;
    };

    fetch(blockIdx.x / tiles, 0);
    for (int64 row = blockIdx.x / tiles; row < rows; row += bands) {
#pragma unroll 1
        for (int start = 0; start < width; start += STAGE) {
            __syncthreads();
            EACH(i, LOADS) stage[i * THREADS + threadIdx.x] = coming[i];
            // The next piece is on its way while this one is used.
            const bool is_last = start + STAGE >= width;
            fetch(is_last ? row + bands : row, is_last ? 0 : start + STAGE);
            __syncthreads();
            EACH(i, HELD) {
                if (uint32(from[i] - start) < STAGE) values[i] = stage[from[i] - start];
            }
        }
        real* at = out + row * out_row + first * out_column;
        EACH(i, HELD) {
            if (from[i] >= 0) *at = values[i];
            at += THREADS * out_column;
        }
    }
}
