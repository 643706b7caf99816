// Splats, blurs and slices CHANNELS values a point on the tables of lattice.cu, with a thread a channel.
// No sum uses atomics, so results repeat exactly. Each kernel's first argument is the number of threads with work.

using weight = WEIGHT;

// Sums a PIECE of the sorted corners, by vertex. Both only ever go up, so vertex + piece is a row of its own.
KERNEL streamer_splat(int64 count, int64 corners, const int32* __restrict__ vertices, const int32* __restrict__ points,
                      const weight* __restrict__ weights, const real* __restrict__ values, real* __restrict__ partial) {
    if (thread_number() >= count) return;
    constexpr int IN_FLIGHT = 8;
    const int64 piece = thread_number() / CHANNELS, channel = thread_number() % CHANNELS;
    int32 vertex = vertices[piece * PIECE];
    real sum = 0;
    for (int32 start = piece * PIECE; start < (piece + 1) * PIECE; start += IN_FLIGHT) {
        real terms[IN_FLIGHT];
        int32 owners[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const int32 at = min(start + i, int32(corners) - 1);
            const real term = weights[at] * values[int64(points[at]) * CHANNELS + channel];
            owners[i] = vertices[at], terms[i] = at == start + i ? term : 0;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            if (owners[i] != vertex) partial[(vertex + piece) * CHANNELS + channel] = sum, sum = 0, vertex = owners[i];
            sum += terms[i];
        }
    }
    partial[(vertex + piece) * CHANNELS + channel] = sum;
}

KERNEL streamer_join_pieces(int64 count, const int32* starts, const real* partial, real* grid) {
    if (thread_number() >= count) return;
    const int64 vertex = thread_number() / CHANNELS;
    const int32 last = (starts[vertex + 1] - 1) / PIECE;
    double sum = 0;
#pragma unroll 8
    for (int32 piece = starts[vertex] / PIECE; piece <= last; ++piece) {
        sum += partial[thread_number() + int64(piece) * CHANNELS];
    }
    grid[thread_number()] = sum;
}

KERNEL streamer_blur(int64 count, const int32* neighbours, const real* grid, real* out) {
    if (thread_number() >= count) return;
    const int64 vertex = thread_number() / CHANNELS, channel = thread_number() % CHANNELS;
    const auto value = [&](int64 neighbour) { return neighbour < 0 ? 0 : grid[neighbour * CHANNELS + channel]; };
    const real beside = value(neighbours[2 * vertex]) + value(neighbours[2 * vertex + 1]);
    out[thread_number()] = real(0.5) * grid[thread_number()] + real(0.25) * beside;
}

KERNEL streamer_slice(int64 count, const int32* vertices, const weight* weights, const real* grid, const double* scales,
                      real* out) {
    if (thread_number() >= count) return;
    const int64 point = thread_number() / CHANNELS, channel = thread_number() % CHANNELS;
    real sum = 0;
#pragma unroll
    for (int k = 0; k < CORNERS; ++k) {
        sum += weights[point * CORNERS + k] * grid[int64(vertices[point * CORNERS + k]) * CHANNELS + channel];
    }
    out[thread_number()] = sum * real(scales[point]);
}
