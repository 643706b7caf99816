// Each sample's mean and inverse scale, for the outputs that gather.cu then normalises.
//
// A block takes one strip of a sample's features, and its threads share the taps. They are added in a fixed order,
// so a sample's moments don't depend on its batch.

#include "outputs.cuh"

template <class Moments>
INLINE void write_moments(const Moments& output, const Tile& tile, double (*sums)[THREADS]) {
    if constexpr (Moments::IS_MOMENTS) {
        constexpr int WIDTH = Moments::FEATURES;
        constexpr int COLUMNS = WIDTH > 16 ? STRIP : WIDTH > 8 ? 16 : WIDTH > 4 ? 8 : WIDTH > 2 ? 4 : WIDTH;
        constexpr int LANES = THREADS / COLUMNS;
        if (tile.part * COLUMNS >= WIDTH) return;
        const int thread = threadIdx.x, column = min(tile.part * COLUMNS + thread % COLUMNS, WIDTH - 1);
        const auto value_at = [&](int tap) {
            bool inside;
            const float value = widen(output.source[output.row_at(tile, 0, tap, inside) * WIDTH + column]);
            if (!Moments::HAS_DROPOUT) return value;
            return multiply(output.kept_bits(tile, 0, tap * WIDTH + column) & 1 ? value : 0.0f, float(output.scale));
        };
        int first, stop;
        output.real_taps(tile.spans[0], first, stop);

        // Sums around one of the values lose nothing to a large mean. Each short run is added in float32.
        const float pivot = first < stop ? value_at(first) : 0.0f;
        double sum = 0, squares = 0;
        for (int start = first + thread / COLUMNS; start < stop; start += UNROLL * LANES) {
            float deviations[UNROLL], run_sum = 0, run_squares = 0;
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) deviations[i] = value_at(start + i * LANES < stop ? start + i * LANES : first) - pivot;
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) run_sum += deviations[i], run_squares += deviations[i] * deviations[i];
            sum += run_sum, squares += run_squares;
        }
        for (int half = THREADS / 2; half >= COLUMNS; half /= 2) {
            if (thread >= half && thread < 2 * half) sums[0][thread] = sum, sums[1][thread] = squares;
            __syncthreads();
            if (thread < half) sum += sums[0][thread + half], squares += sums[1][thread + half];
        }
        __syncthreads();  // the next output uses `sums` again
        if (thread < COLUMNS && tile.part * COLUMNS + thread < WIDTH) {
            const double shift = sum / (stop - first), variance = max(squares / (stop - first) - shift * shift, 0.0);
            reinterpret_cast<Moment*>(output.out)[column] =
                first < stop ? Moment{float(pivot + shift), float(1 / sqrt(variance + EPSILON))} : Moment{0, 1};
        }
    }
}

#define WRITE_MOMENTS(n, ...) write_moments(output##n, tile, sums);

extern "C" __global__ void __launch_bounds__(THREADS) streamer_window_moments(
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
    OUTPUTS(WRITE_MOMENTS)
}
