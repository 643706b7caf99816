// Copies of chosen columns, and the check of class labels. A thread has COPIES loads in flight.

struct alignas(16) Pair { int64 from, to; };

#define MATRICES                                                                                      \
    const real *source, int64 source_row, int64 source_column, real *out, int64 out_row, int64 out_column, \
    const Pair *pairs, uint64 count, uint64 rows

// Counts through two axes, THREADS elements at a time, with no division a step.
template <class Index>
struct Cursor {
    Index inner, slow, fast, slow_step, fast_step;

    INLINE Cursor(Index first, Index inner)
        : inner(inner), slow(first / inner), fast(first % inner), slow_step(THREADS / inner),
          fast_step(THREADS % inner) {}

    INLINE void advance() {
        slow += slow_step, fast += fast_step;
        if (fast >= inner) fast -= inner, ++slow;
    }
};

// Neighbouring threads take neighbouring pairs, or go down a column.
KERNEL streamer_copy_columns(MATRICES, int64 down_columns) {
    const uint64 first = uint64(blockIdx.x) * THREADS * COPIES + threadIdx.x;
    Cursor<uint64> at(first, down_columns ? rows : count);
    real values[COPIES];
    real* places[COPIES];
#pragma unroll
    for (int i = 0; i < COPIES; ++i, at.advance()) {
        places[i] = nullptr;
        if (first + i * THREADS < rows * count) {
            const int64 row = down_columns ? at.fast : at.slow;
            const Pair pair = pairs[down_columns ? at.slow : at.fast];
            values[i] = source[row * source_row + pair.from * source_column];
            places[i] = out + row * out_row + pair.to * out_column;
        }
    }
#pragma unroll
    for (int i = 0; i < COPIES; ++i) {
        if (places[i]) *places[i] = values[i];
    }
}

// A block stages whole rows in shared memory, so that both its reads and its writes run in order.
KERNEL streamer_shuffle_rows(MATRICES, int64 width) {
    __shared__ real stage[STAGE];
    const uint64 top = uint64(blockIdx.x) * (STAGE / uint32(width));
    const uint32 height = min(uint64(STAGE / uint32(width)), rows - top);
    source += int64(top) * source_row, out += int64(top) * out_row;

    Cursor<uint32> at(threadIdx.x, width);
    real values[STAGE / THREADS];
#pragma unroll
    for (int i = 0; i < STAGE / THREADS; ++i, at.advance()) {
        values[i] = at.slow < height ? source[at.slow * source_row + at.fast * source_column] : 0;
    }
#pragma unroll
    for (int i = 0; i < STAGE / THREADS; ++i) stage[i * THREADS + threadIdx.x] = values[i];
    __syncthreads();

    // A thread keeps its pair for all the rows that it writes. With few pairs, threads share out the rows.
    const uint32 columns = min(count, uint64(THREADS)), row_step = THREADS / columns, first_row = threadIdx.x / columns;
    if (first_row >= row_step) return;
    for (uint32 column = threadIdx.x % columns; column < count; column += THREADS) {
        const Pair pair = pairs[column];
        for (uint32 row = first_row; row < height; row += row_step) {
            out[row * out_row + pair.to * out_column] = stage[row * uint32(width) + uint32(pair.from)];
        }
    }
}

KERNEL streamer_check_labels(const int64* labels, int64 row_step, int64 group_step, uint64 rows, uint64 groups,
                             int64 classes, int64* is_bad) {
    Cursor<uint64> at(uint64(blockIdx.x) * THREADS * COPIES + threadIdx.x, groups);
    bool found = false;
#pragma unroll
    for (int i = 0; i < COPIES; ++i, at.advance()) {
        const int64 label = at.slow < rows ? labels[int64(at.slow) * row_step + int64(at.fast) * group_step] : 0;
        found |= label >= classes || (label < 0 && label != IGNORED);
    }
    if (found) *is_bad = 1;
}
