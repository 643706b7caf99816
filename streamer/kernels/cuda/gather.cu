// Fills a slab of batches: shuffle, gather, dropout and cast for every output, in one launch.
//
// A block makes a tile of TILE samples, whose output is one contiguous range. Very large samples are
// shared among PARTS blocks instead. gather.py defines the upper-case constants, and OUTPUTS(X), which
// calls X with each output's number and the template arguments of its `Output`.

#include "numbers.cuh"
#include "random.cuh"

enum Encoding { VALUES, ONE_HOT, INDEX };
enum Padding { REPEAT, ZERO, NOT_A_NUMBER };

// Caps the registers so that this many threads fit on a multiprocessor. Not every architecture holds them.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr int RESIDENT_THREADS = 1536;
#else
constexpr int RESIDENT_THREADS = 1024;
#endif
constexpr int IGNORED_LABEL = -100;

struct alignas(16) Sequence { int64 first_sample, first_anchor, first_frame, last_frame; };

// An anchor, and the lowest and highest distance from it that stay inside its sequence.
struct alignas(16) Span { int64 anchor; int lowest, highest; };

// A feed's position, which lives on the device so that a captured launch can be replayed.
// Each block has a copy of its own to move on, so none waits for another.
struct alignas(16) Position { int64 epoch, place; };

// The samples that a block makes.
struct Tile {
    const Span* spans;
    int rows, part;
    uint64 seed, first_place;
    uint32 epoch;
};

INLINE Span locate(int64 sample, const Sequence* __restrict__ sequences, const int* __restrict__ buckets,
                   int bucket_bits, const uint32* __restrict__ offsets, int64 stride) {
    int low = buckets[sample >> bucket_bits], high = buckets[(sample >> bucket_bits) + 1];
    Sequence sequence = sequences[low];
    while (low < high) {
        const int middle = high - (high - low) / 2;
        const Sequence candidate = sequences[middle];  // whole, so that no load has to follow the search
        if (candidate.first_sample <= sample) low = middle, sequence = candidate; else high = middle - 1;
    }
    const int64 anchor =
        sequence.first_anchor + (offsets ? int64(offsets[sample]) : (sample - sequence.first_sample) * stride);
    constexpr int64 FAR = 1 << 30;
    return {anchor, int(max(sequence.first_frame - anchor, -FAR)), int(min(sequence.last_frame - anchor, FAR))};
}

template <class Out>
INLINE void fill_with_zeros(Out* out, int count) {
    constexpr int VECTOR = 16 / sizeof(Out);
    const int head = min(int(-uint64(out) % 16 / sizeof(Out)), count), packs = (count - head) / VECTOR;
    using Zeros = Pack<uint32, 4>;
    Zeros* body = reinterpret_cast<Zeros*>(out + head);
    for (int i = int(threadIdx.x) - int(uint64(body) % 128 / 16); i < packs; i += THREADS) {
        if (i >= 0) body[i] = Zeros{};
    }
    const int tail = head + packs * VECTOR + threadIdx.x;
    if (threadIdx.x < head) out[threadIdx.x] = Out{};
    if (tail < count) out[tail] = Out{};
}

// A tile's part of one output: TAPS frames, DILATION apart from FIRST_TAP, for each sample. VECTOR divides WIDTH.
template <class In, class Out, Encoding ENCODING, Padding PADDING, int WIDTH, int TAPS, int FIRST_TAP, int DILATION,
          int VECTOR, bool CHANNELS_FIRST, bool DROPOUT>
struct Output {
    static constexpr int SIZE = TAPS * WIDTH, MASK_BYTES = (SIZE + 7) / 8;
    // Masks are made once into shared memory, so that any thread can take any element's bit.
    static constexpr bool SHARED_MASKS = DROPOUT && PARTS == 1;
    static constexpr int SHARED_BYTES = SHARED_MASKS ? TILE * MASK_BYTES : 1;

    const In* __restrict__ source;
    Out* __restrict__ out;
    uint8* masks;
    uint32 threshold;
    double scale;
    int first_class;

    // What needs no anchor, for the warps that find none.
    INLINE void prepare(const Tile& tile) {
        if (ENCODING == ONE_HOT && tile.part == 0) fill_with_zeros(out, tile.rows * SIZE);
        if (SHARED_MASKS) {
            for (int i = THREADS - 1 - threadIdx.x; i < tile.rows * MASK_BYTES; i += THREADS) {
                masks[i] = draw_mask(tile, i / MASK_BYTES, i % MASK_BYTES);
            }
        }
    }

    // Puts a class in flight along with the other outputs' windows.
    INLINE void prefetch(const Tile& tile) {
        if constexpr (ENCODING != VALUES) first_class = fetch_class(tile, threadIdx.x);
    }

    INLINE void write(const Tile& tile) {
        if constexpr (ENCODING == VALUES) copy_windows(tile); else write_classes(tile);
    }

    INLINE uint32 draw_mask(const Tile& tile, int row, int group) const {
        return kept_elements(tile.seed, tile.epoch, tile.first_place + row, group, threshold);
    }

    // The low bits say whether `element` and the rest of its group of eight are kept.
    INLINE uint32 kept_bits(const Tile& tile, int row, uint32 element) const {
        return (SHARED_MASKS ? masks[row * MASK_BYTES + element / 8] : draw_mask(tile, row, element / 8)) >> element % 8;
    }

    INLINE void copy_windows(const Tile& tile) const {
        using Loaded = Pack<In, VECTOR>;
        using Stored = Pack<Out, VECTOR>;
        constexpr bool TRANSPOSED = CHANNELS_FIRST && TAPS > 1 && WIDTH > 1;
        constexpr uint32 PER_FRAME = WIDTH / VECTOR, PER_ROW = TAPS * PER_FRAME;
        // Loads in flight for each thread.
        constexpr int DEPTH = sizeof(Loaded) >= 16 ? UNROLL / 2 : UNROLL;

        const uint32 items = tile.rows * PER_ROW;
        // Starting early makes each warp's store begin on a cache line, wherever the tile does.
        const int skew = TRANSPOSED ? 0 : uint64(out) % 128 / sizeof(Stored);
        for (int base = tile.part * THREADS * DEPTH + int(threadIdx.x) - skew; base < int(items);
             base += PARTS * THREADS * DEPTH) {
            Loaded loaded[DEPTH];
            bool inside[DEPTH];
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) {
                // Items past either end load the tile's last one, which spares a branch.
                const uint32 item = min(uint32(base + i * THREADS), items - 1);
                const uint32 row = TILE == 1 ? 0 : item / PER_ROW, rest = item - row * PER_ROW;
                const uint32 tap = TRANSPOSED ? rest % TAPS : rest / PER_FRAME;
                const uint32 pack = TRANSPOSED ? rest / TAPS : rest % PER_FRAME;
                const Span span = tile.spans[row];
                const int distance = FIRST_TAP + int(tap) * DILATION;
                const int nearest = min(max(distance, span.lowest), span.highest);
                inside[i] = PADDING == REPEAT || nearest == distance;
                loaded[i] = reinterpret_cast<const Loaded*>(source)[(span.anchor + nearest) * PER_FRAME + pack];
            }
#pragma unroll
            for (int i = 0; i < DEPTH; ++i) {
                const uint32 item = base + i * THREADS;
                if (item >= items) continue;
                const uint32 row = TILE == 1 ? 0 : item / PER_ROW, rest = item - row * PER_ROW;
                const uint32 tap = rest % TAPS, column = rest / TAPS * VECTOR;  // only if TRANSPOSED
                const uint32 kept = DROPOUT ? kept_bits(tile, row, TRANSPOSED ? tap * WIDTH + column : rest * VECTOR) : 0;
                Stored stored;
#pragma unroll
                for (int v = 0; v < VECTOR; ++v) {
                    const float padding = __uint_as_float(PADDING == NOT_A_NUMBER ? 0x7FC00000u : 0u);
                    const float value = inside[i] ? widen(loaded[i].values[v]) : padding;
                    if (DROPOUT) narrow_scaled(kept >> v & 1 ? value : 0.0f, scale, stored.values[v]);
                    else narrow(value, stored.values[v]);
                }
                if (TRANSPOSED) {
#pragma unroll
                    for (int v = 0; v < VECTOR; ++v) out[(row * WIDTH + column + v) * TAPS + tap] = stored.values[v];
                } else {
                    reinterpret_cast<Stored*>(out)[item] = stored;
                }
            }
        }
    }

    // The class at tap `item` of the tile.
    INLINE int fetch_class(const Tile& tile, int item) const {
        if (item < tile.rows * TAPS) {
            const Span span = tile.spans[item / TAPS];
            const int distance = FIRST_TAP + item % TAPS * DILATION;
            if (span.lowest <= distance && distance <= span.highest) return source[span.anchor + distance];
        }
        return IGNORED_LABEL;
    }

    INLINE void write_classes(const Tile& tile) const {
        int label = first_class;
        for (int item = threadIdx.x; tile.part == 0 && item < tile.rows * TAPS; item += THREADS) {
            const int row = item / TAPS, tap = item % TAPS;
            if constexpr (ENCODING == INDEX) {
                out[item] = label;
            } else if (label >= 0) {
                narrow(1.0f, out[CHANNELS_FIRST ? (row * WIDTH + label) * TAPS + tap : item * WIDTH + label]);
            }
            label = fetch_class(tile, item + THREADS);
        }
    }
};

#define PARAMETERS(n, In, Out, ...) \
    , const In* __restrict__ source##n, Out* __restrict__ out##n, int64 pitch##n, int64 threshold##n, double scale##n
#define DECLARE(n, ...)                                                                                 \
    using Output##n = Output<__VA_ARGS__>;                                                              \
    __shared__ uint8 masks##n[Output##n::SHARED_BYTES];                                                 \
    Output##n output##n{source##n, out##n + batch * pitch##n + int64(first_row) * Output##n::SIZE, masks##n, \
                        uint32(threshold##n), scale##n};
#define PREPARE(n, ...) output##n.prepare(tile);
#define PREFETCH(n, ...) output##n.prefetch(tile);
#define WRITE(n, ...) output##n.write(tile);

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_THREADS / THREADS) streamer_gather(
    int64 epoch, int64 place, int64 step, int64 batch_rows, Position* positions,
    const Sequence* __restrict__ sequences, const int* __restrict__ buckets, int64 bucket_bits,
    const uint32* __restrict__ offsets, int64 stride, int64 samples, int64 origin,
    int64 low_bits, int64 high_count, uint64 seed OUTPUTS(PARAMETERS)) {
    __shared__ Span spans[TILE];

    const Position position = positions ? positions[blockIdx.x] : Position{epoch, 0};
    epoch = position.epoch, place += position.place;
    const uint32 tiles = (uint32(batch_rows) + TILE - 1) / TILE, number = blockIdx.x / PARTS;
    const int batch = number / tiles, first_row = number % tiles * TILE;
    const int64 first_place = place + batch * step + first_row;
    const Tile tile{spans, min(int(batch_rows) - first_row, TILE), int(blockIdx.x % PARTS), seed, uint64(first_place),
                    uint32(epoch)};
    OUTPUTS(DECLARE)

    for (int row = threadIdx.x; row < tile.rows; row += THREADS) {
        int64 sample = first_place - origin + row;
        if (SHUFFLE) sample = shuffled(sample, samples, low_bits, high_count, seed, epoch, origin);
        spans[row] = locate(sample, sequences, buckets, bucket_bits, offsets, stride);
    }
    OUTPUTS(PREPARE)
    __syncthreads();

    if (positions && threadIdx.x == 0) {
        const bool more = position.place + 2 * step <= samples;
        positions[blockIdx.x] = more ? Position{epoch, position.place + step} : Position{uint32(epoch + 1), 0};
    }
    OUTPUTS(PREFETCH)
    OUTPUTS(WRITE)
}
