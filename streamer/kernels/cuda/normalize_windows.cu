// Writes the outputs that are normalised by a window, with their means and scales. gather.cu writes all others.
//
// A block takes one strip of a sample's features, and its threads share the taps. They are added in a fixed order, so a
// sample's values don't depend on its batch.

#include "outputs.cuh"

constexpr int FAN_IN = 16;

struct Moment { float mean, inverse_scale; };

// The least power of two that covers a width, up to STRIP.
template <int WIDTH, int COLUMNS = STRIP> constexpr int STRIP_OF = 2 * WIDTH > COLUMNS ? COLUMNS : STRIP_OF<WIDTH, COLUMNS / 2>;
template <int WIDTH> constexpr int STRIP_OF<WIDTH, 1> = 1;

// One output's part of a block's sample.
template <class Normalized>
struct Strip {
    static constexpr int WIDTH = Normalized::FEATURES, TAPS = Normalized::LENGTH;
    static constexpr int COLUMNS = STRIP_OF<WIDTH>, LANES = THREADS / COLUMNS;

    // A window that fits a thread's registers is read only once.
    static constexpr int SHARE = (TAPS + LANES - 1) / LANES, RUN = SHARE <= MOST_HELD ? SHARE : UNROLL;
    static constexpr bool IS_HELD = RUN == SHARE && !Normalized::TRANSPOSED;

    const Normalized& output;
    const Tile& tile;

    // Also writes the output, if it is held.
    INLINE void find_moments(Moment* moments, double (*sums)[THREADS]) const {
        if (tile.part * COLUMNS >= WIDTH) return;
        const int thread = threadIdx.x, lane = thread / COLUMNS, wanted = tile.part * COLUMNS + thread % COLUMNS;
        const int column = min(wanted, WIDTH - 1);
        int first, stop;
        output.real_taps(tile.spans[0], first, stop);

        // Sums around one of the values lose nothing to a large mean. Each run is added in float32.
        const float pivot = output.value_at(tile, min(first, TAPS - 1), column);
        double sum = 0, squares = 0;
        float values[RUN];
#pragma unroll 1
        for (int run = 0; run < (SHARE + RUN - 1) / RUN; ++run) {
            const int start = run * RUN * LANES + lane;
            float run_sum = 0, run_squares = 0;
#pragma unroll
            for (int i = 0; i < RUN; ++i) values[i] = output.value_at(tile, min(start + i * LANES, TAPS - 1), column);
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const float deviation = uint32(start + i * LANES - first) < uint32(stop - first) ? values[i] - pivot : 0.0f;
                run_sum += deviation, run_squares += deviation * deviation;
            }
            sum += run_sum, squares += run_squares;
        }
        // Each step adds up to FAN_IN lanes into one.
        for (int count = THREADS; count > COLUMNS;) {
            const int fewer = max(count / FAN_IN, COLUMNS);
            if (thread >= fewer && thread < count) sums[0][thread] = sum, sums[1][thread] = squares;
            __syncthreads();
            for (int i = thread + fewer; thread < fewer && i < count; i += fewer) sum += sums[0][i], squares += sums[1][i];
            count = fewer;
        }
        if (thread < COLUMNS) {
            const double share = 1.0 / double(max(stop - first, 1)), shift = sum * share;
            const float variance = max(squares * share - shift * shift, 0.0);
            moments[thread] = first < stop ? Moment{float(pivot + shift), float(1 / sqrt(variance + float(EPSILON)))} : Moment{0, 1};
        }
        __syncthreads();
        if (!IS_HELD || wanted >= WIDTH) return;
        const Moment moment = moments[thread % COLUMNS];
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const int tap = lane + i * LANES;
            if (tap < TAPS) output.write_normalized(tile, tap, column, values[i], moment.mean, moment.inverse_scale);
        }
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

template <bool HAS_OWN_MOMENTS, class Normalized>
INLINE void write_strip(const Normalized& output, const Tile& tile, const Moment* moments) {
    if constexpr (Normalized::IS_NORMALIZED && !(HAS_OWN_MOMENTS && Strip<Normalized>::IS_HELD)) {
        Strip<Normalized>{output, tile}.write(moments);
    }
}

#define FIND_MOMENTS(n, m, ...)           \
    __shared__ Moment moments##n[STRIP]; \
    find_moments<n == m>(output##n, tile, moments##n, sums);
#define WRITE_STRIP(n, m, ...) write_strip<n == m>(output##n, tile, moments##m);

extern "C" __global__ void __launch_bounds__(THREADS, 1) streamer_normalize_windows(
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
