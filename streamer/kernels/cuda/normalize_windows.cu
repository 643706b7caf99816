// Writes the outputs that are normalised by a window, with their means and scales. gather.cu writes all others.
//
// A block takes one strip of a sample's features, and its threads share the taps. It reads them for their moments and
// then again from the cache. They are added in a fixed order, so a sample's values don't depend on its batch.

#include "outputs.cuh"

struct Moment { float mean, inverse_scale; };

// The least power of two that covers a width, up to STRIP.
template <int WIDTH, int COLUMNS = STRIP> constexpr int STRIP_OF = 2 * WIDTH > COLUMNS ? COLUMNS : STRIP_OF<WIDTH, COLUMNS / 2>;
template <int WIDTH> constexpr int STRIP_OF<WIDTH, 1> = 1;

// One output's part of a block's sample.
template <class Normalized>
struct Strip {
    static constexpr int WIDTH = Normalized::FEATURES, TAPS = Normalized::LENGTH;
    static constexpr int COLUMNS = STRIP_OF<WIDTH>, LANES = THREADS / COLUMNS;

    const Normalized& output;
    const Tile& tile;

    INLINE void find_moments(Moment* moments, double (*sums)[THREADS]) const {
        if (tile.part * COLUMNS >= WIDTH) return;
        const int thread = threadIdx.x, column = min(tile.part * COLUMNS + thread % COLUMNS, WIDTH - 1);
        int first, stop;
        output.real_taps(tile.spans[0], first, stop);

        // Sums around one of the values lose nothing to a large mean. Each short run is added in float32.
        const float pivot = first < stop ? output.value_at(tile, first, column) : 0.0f;
        double sum = 0, squares = 0;
        for (int start = first + thread / COLUMNS; start < stop; start += UNROLL * LANES) {
            float deviations[UNROLL], run_sum = 0, run_squares = 0;
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) {
                deviations[i] = output.value_at(tile, start + i * LANES < stop ? start + i * LANES : first, column) - pivot;
            }
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) run_sum += deviations[i], run_squares += deviations[i] * deviations[i];
            sum += run_sum, squares += run_squares;
        }
        for (int half = THREADS / 2; half >= COLUMNS; half /= 2) {
            if (thread >= half && thread < 2 * half) sums[0][thread] = sum, sums[1][thread] = squares;
            __syncthreads();
            if (thread < half) sum += sums[0][thread + half], squares += sums[1][thread + half];
        }
        if (thread < COLUMNS) {
            const double shift = sum / (stop - first), variance = max(squares / (stop - first) - shift * shift, 0.0);
            moments[thread] = first < stop ? Moment{float(pivot + shift), float(1 / sqrt(variance + EPSILON))} : Moment{0, 1};
        }
        __syncthreads();
    }

    // Neighbouring threads take the elements that are neighbours in the output.
    INLINE void write(const Moment* moments) const {
        constexpr bool TRANSPOSED = Normalized::TRANSPOSED;
        const int first = tile.part * COLUMNS, columns = min(WIDTH - first, COLUMNS);
        if (columns <= 0) return;
        const int items = TAPS * (TRANSPOSED ? columns : COLUMNS);
        for (int base = threadIdx.x; base < items; base += UNROLL * THREADS) {
            const auto tap_of = [&](int i) { return TRANSPOSED ? uint32(base + i * THREADS) % TAPS : base / COLUMNS + i * LANES; };
            const auto column_of = [&](int i) { return TRANSPOSED ? uint32(base + i * THREADS) / TAPS : threadIdx.x % COLUMNS; };
            const auto exists = [&](int i) { return int(tap_of(i)) < TAPS && int(column_of(i)) < columns; };
            float values[UNROLL];
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) values[i] = exists(i) ? output.value_at(tile, tap_of(i), first + column_of(i)) : 0.0f;
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) {
                if (!exists(i)) continue;
                const Moment moment = moments[column_of(i)];
                output.write_normalized(tile, tap_of(i), first + column_of(i), values[i], moment.mean, moment.inverse_scale);
            }
        }
    }
};

template <bool IS_NEEDED, class Normalized>
INLINE void find_moments(const Normalized& output, const Tile& tile, Moment* moments, double (*sums)[THREADS]) {
    if constexpr (IS_NEEDED && Normalized::IS_NORMALIZED) Strip<Normalized>{output, tile}.find_moments(moments, sums);
}

template <class Normalized>
INLINE void write_strip(const Normalized& output, const Tile& tile, const Moment* moments) {
    if constexpr (Normalized::IS_NORMALIZED) Strip<Normalized>{output, tile}.write(moments);
}

#define FIND_MOMENTS(n, m, ...)           \
    __shared__ Moment moments##n[STRIP]; \
    find_moments<n == m>(output##n, tile, moments##n, sums);
#define WRITE_STRIP(n, m, ...) write_strip(output##n, tile, moments##m);

extern "C" __global__ void __launch_bounds__(THREADS) streamer_normalize_windows(
    ORDER_PARAMETERS OUTPUTS(OUTPUT_PARAMETERS)) {
    __shared__ Span span;
    __shared__ int table_row;
    __shared__ double sums[2][THREADS];

    // The launch that follows moves a feed's position on.
    const Position position = positions ? positions[0] : Position{epoch, 0};
    epoch = position.epoch;
    const uint32 number = blockIdx.x / PARTS;
    const int batch = number / uint32(batch_rows), first_row = number % uint32(batch_rows);
    place += position.place + batch * step + first_row;
    const Tile tile{&span, &table_row, 1, int(blockIdx.x % PARTS), seed, uint64(place), uint32(epoch)};
    OUTPUTS(DECLARE_OUTPUT)

    if (threadIdx.x == 0) span = SPAN_AT(place, table_row);
    __syncthreads();
    OUTPUTS(FIND_MOMENTS)
    OUTPUTS(WRITE_STRIP)
}
