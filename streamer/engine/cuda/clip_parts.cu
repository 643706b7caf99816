// clip.cu for strips of rows that are too long for one block, so that `parts` blocks share each. A block sums the
// squares of its part of one strip, and then scales its part of the strip `lag` before, which is still in the L2 cache.
//
// Blocks number themselves as they start, and wait only for sums that earlier ones make before they wait themselves.
// So they can't deadlock, in whatever order and however few at a time they run.

// In `verdicts`, which otherwise holds the sum of squares of a row that is to be scaled.
constexpr double PENDING = 0, SHORT_ENOUGH = -1;

#define EACH_CHUNK_OF_PART for (int64 start = int64(part) * CHUNK; start < length; start += parts * CHUNK)

// How many blocks did this before. Whoever comes later sees what this one has written and fenced.
INLINE int take_turn(int* counter) {
    __shared__ int turn;
    __syncthreads();
    if (threadIdx.x == 0) turn = atomicAdd(counter, 1);
    __syncthreads();
    return turn;
}

// `counters`, one for the launch and one a strip, and `verdicts` start as zeros. `out` is as in clip.cu.
// The bounds cap the registers, so that several blocks are at work while one waits.
extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
streamer_clip_parts(SHAPE, ARRAY(const real, w), ARRAY(real, out), double max_norm, int64 parts, int64 lag,
                    int* counters, volatile double* verdicts, volatile double* sums) {
    const uint32 turn = take_turn(counters), strip = turn / uint32(parts), part = turn % uint32(parts);
    real values[HELD];

    if (int64(strip) * ROWS < rows) {
        const Team team(strip, rows, length);
        double squares = 0;
        EACH_CHUNK_OF_PART {
            ROW_OF(w, 0).load(start, values, 0);
            squares += sum_of_squares(values);
        }
        squares = team.sum(squares);
        volatile double* row_sums = sums + strip * parts * ROWS + team.member_of;
        if (team.lane == 0) row_sums[part * ROWS] = squares, __threadfence();

        // The last block to finish adds up the parts, in a fixed order.
        if (take_turn(counters + 1 + strip) == parts - 1) {
            __threadfence();
            squares = 0;
#pragma unroll 8
            for (int i = team.lane; i < int(parts); i += TEAM) squares += row_sums[i * ROWS];
            squares = team.sum(squares);
            if (team.lane == 0) verdicts[team.row] = squares > max_norm * max_norm ? squares : SHORT_ENOUGH;
        }
    }
    if (strip < lag) return;

    const Team team(strip - lag, rows, length);
    double verdict = PENDING;
    while (team.lane == 0 && verdict == PENDING) verdict = verdicts[team.row];
    verdict = team.sum(verdict);
    if (verdict == SHORT_ENOUGH) return;
    const real scale = max_norm * rsqrt(verdict);
    EACH_CHUNK_OF_PART {
        ROW_OF(w, 0).load(start, values, 0);
        ROW_OF(out, 0).store(start, [&](int i) { return values[i] * scale; });
    }
}
