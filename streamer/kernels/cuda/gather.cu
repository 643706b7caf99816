// Fills a slab of batches: shuffle, gather, dropout, cast and targets in one launch.
//
// A block makes a tile of TILE samples, whose output is one contiguous range. Very large samples are
// shared among PARTS blocks instead. gather.py defines the upper-case constants.

#include "numbers.cuh"
#include "random.cuh"

enum Targets { NONE, ONE_HOT, INDEX, VALUES };
enum Padding { REPEAT, ZERO, NOT_A_NUMBER };

// Caps the registers so that this many threads fit on a multiprocessor. Not every architecture holds them.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr int RESIDENT_THREADS = 1536;
#else
constexpr int RESIDENT_THREADS = 1024;
#endif
constexpr int IGNORED_LABEL = -100;
constexpr int MASK_BYTES = (TAPS * FEATURES + 7) / 8;
// Masks are made once into shared memory, so that any thread can take any element's bit.
constexpr bool SHARED_MASKS = DROPOUT && PARTS == 1;

struct alignas(16) Sequence { int64 first_sample, first_anchor, first_frame, last_frame; };

// An anchor, and the lowest and highest distance from it that stay inside its sequence.
struct alignas(16) Span { int64 anchor; int lowest, highest; };

// A feed's position, which lives on the device so that a captured launch can be replayed.
// Each block has a copy of its own to move on, so none waits for another.
struct alignas(16) Position { int64 epoch, place; };

struct Dropout {
    const uint8* masks;
    uint64 seed, first_place;
    uint32 epoch, threshold;
    double scale;

    INLINE uint32 compute(int row, int group) const {
        return kept_elements(seed, epoch, first_place + row, group, threshold);
    }

    // The low bits say whether `element` and the rest of its group of eight are kept.
    INLINE uint32 kept(int row, uint32 element) const {
        return (SHARED_MASKS ? masks[row * MASK_BYTES + element / 8] : compute(row, element / 8)) >> element % 8;
    }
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

// Copies COUNT frames, SPACING apart from FIRST, for each of `rows` spans. VECTOR divides WIDTH.
template <int WIDTH, int COUNT, int FIRST, int SPACING, int VECTOR, Padding PADDING, bool MASKED, class In>
INLINE void copy_windows(const In* __restrict__ source, OUTPUT* __restrict__ out, const Span* spans, int rows,
                         int part, const Dropout& dropout) {
    using Loaded = Pack<In, VECTOR>;
    using Stored = Pack<OUTPUT, VECTOR>;
    constexpr bool TRANSPOSED = CHANNELS_FIRST && COUNT > 1 && WIDTH > 1;
    constexpr uint32 PER_FRAME = WIDTH / VECTOR, PER_ROW = COUNT * PER_FRAME;
    // Loads in flight for each thread.
    constexpr int DEPTH = sizeof(Loaded) >= 16 ? UNROLL / 2 : UNROLL;

    const uint32 items = rows * PER_ROW;
    // Starting early makes each warp's store begin on a cache line, wherever the tile does.
    const int skew = TRANSPOSED ? 0 : uint64(out) % 128 / sizeof(Stored);
    for (int base = part * THREADS * DEPTH + int(threadIdx.x) - skew; base < int(items);
         base += PARTS * THREADS * DEPTH) {
        Loaded loaded[DEPTH];
        bool inside[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            // Items past either end load the tile's last one, which spares a branch.
            const uint32 item = min(uint32(base + i * THREADS), items - 1);
            const uint32 row = TILE == 1 ? 0 : item / PER_ROW, rest = item - row * PER_ROW;
            const uint32 tap = TRANSPOSED ? rest % COUNT : rest / PER_FRAME;
            const uint32 pack = TRANSPOSED ? rest / COUNT : rest % PER_FRAME;
            const Span span = spans[row];
            const int distance = FIRST + int(tap) * SPACING;
            const int nearest = min(max(distance, span.lowest), span.highest);
            inside[i] = PADDING == REPEAT || nearest == distance;
            loaded[i] = reinterpret_cast<const Loaded*>(source)[(span.anchor + nearest) * PER_FRAME + pack];
        }
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const uint32 item = base + i * THREADS;
            if (item >= items) continue;
            const uint32 row = TILE == 1 ? 0 : item / PER_ROW, rest = item - row * PER_ROW;
            const uint32 tap = rest % COUNT, column = rest / COUNT * VECTOR;  // only if TRANSPOSED
            const uint32 kept = MASKED ? dropout.kept(row, TRANSPOSED ? tap * WIDTH + column : rest * VECTOR) : 0;
            Stored stored;
#pragma unroll
            for (int v = 0; v < VECTOR; ++v) {
                const float padding = __uint_as_float(PADDING == NOT_A_NUMBER ? 0x7FC00000u : 0u);
                const float value = inside[i] ? widen(loaded[i].values[v]) : padding;
                if (MASKED) narrow_scaled(kept >> v & 1 ? value : 0.0f, dropout.scale, stored.values[v]);
                else narrow(value, stored.values[v]);
            }
            if (TRANSPOSED) {
#pragma unroll
                for (int v = 0; v < VECTOR; ++v) out[(row * WIDTH + column + v) * COUNT + tap] = stored.values[v];
            } else {
                reinterpret_cast<Stored*>(out)[item] = stored;
            }
        }
    }
}

INLINE void fill_with_zeros(OUTPUT* out, int count) {
    constexpr int VECTOR = 16 / sizeof(OUTPUT);
    const int head = min(int(-uint64(out) % 16 / sizeof(OUTPUT)), count), packs = (count - head) / VECTOR;
    using Zeros = Pack<uint32, 4>;
    Zeros* body = reinterpret_cast<Zeros*>(out + head);
    for (int i = int(threadIdx.x) - int(uint64(body) % 128 / 16); i < packs; i += THREADS) {
        if (i >= 0) body[i] = Zeros{};
    }
    const int tail = head + packs * VECTOR + threadIdx.x;
    if (threadIdx.x < head) out[threadIdx.x] = OUTPUT{};
    if (tail < count) out[tail] = OUTPUT{};
}

// The label of target frame `item` of the tile, if targets are classes.
template <class Label>
INLINE int fetch_class(const Label* __restrict__ labels, const Span* spans, int rows, int item) {
    if constexpr (TARGETS == ONE_HOT || TARGETS == INDEX) {
        if (item < rows * TARGET_FRAMES) {
            const Span span = spans[item / TARGET_FRAMES];
            const int distance = FIRST_TARGET + item % TARGET_FRAMES;
            if (span.lowest <= distance && distance <= span.highest) return labels[span.anchor + distance];
        }
    }
    return IGNORED_LABEL;
}

// `label` is this thread's first, already fetched.
template <class In, class Out>
INLINE void write_targets(const In* __restrict__ source, Out* out, const Span* spans, int rows, int part, int label) {
    if constexpr (TARGETS == VALUES) {
        copy_windows<TARGET_WIDTH, TARGET_FRAMES, FIRST_TARGET, 1, Y_VECTOR, NOT_A_NUMBER, false>(
            source, out, spans, rows, part, Dropout{});
    } else if constexpr (TARGETS != NONE) {
        for (int item = threadIdx.x; part == 0 && item < rows * TARGET_FRAMES; item += THREADS) {
            const int row = item / TARGET_FRAMES, frame = item % TARGET_FRAMES;
            if constexpr (TARGETS == INDEX) {
                out[item] = label;
            } else if (label >= 0) {
                narrow(1.0f, out[CHANNELS_FIRST ? (row * TARGET_WIDTH + label) * TARGET_FRAMES + frame
                                                : item * TARGET_WIDTH + label]);
            }
            label = fetch_class(source, spans, rows, item + THREADS);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_THREADS / THREADS) streamer_gather(
    const STORED* __restrict__ frames, const TARGET_STORED* __restrict__ targets,
    OUTPUT* __restrict__ x, int64 x_pitch, Y_TYPE* __restrict__ y, int64 y_pitch,
    int64 epoch, int64 place, int64 step, int64 batch_rows, Position* positions,
    const Sequence* __restrict__ sequences, const int* __restrict__ buckets, int64 bucket_bits,
    const uint32* __restrict__ offsets, int64 stride, int64 samples, int64 origin,
    int64 low_bits, int64 high_count, uint64 seed, int64 threshold, double scale) {
    __shared__ Span spans[TILE];
    __shared__ uint8 masks[SHARED_MASKS ? TILE * MASK_BYTES : 1];

    const Position position = positions ? positions[blockIdx.x] : Position{epoch, 0};
    epoch = position.epoch, place += position.place;
    const uint32 tiles = (uint32(batch_rows) + TILE - 1) / TILE, tile = blockIdx.x / PARTS;
    const int part = blockIdx.x % PARTS, batch = tile / tiles, first_row = tile % tiles * TILE;
    const int rows = min(int(batch_rows) - first_row, TILE);
    const int64 first_place = place + batch * step + first_row;
    x += batch * x_pitch + int64(first_row) * (TAPS * FEATURES);
    y += batch * y_pitch + int64(first_row) * (TARGET_FRAMES * TARGET_WIDTH);

    for (int row = threadIdx.x; row < rows; row += THREADS) {
        int64 sample = first_place - origin + row;
        if (SHUFFLE) sample = shuffled(sample, samples, low_bits, high_count, seed, epoch, origin);
        spans[row] = locate(sample, sequences, buckets, bucket_bits, offsets, stride);
    }
    // The other warps get on with what needs no anchor.
    const Dropout dropout{masks, seed, uint64(first_place), uint32(epoch), uint32(threshold), scale};
    if (TARGETS == ONE_HOT && part == 0) {
        fill_with_zeros(reinterpret_cast<OUTPUT*>(y), rows * TARGET_FRAMES * TARGET_WIDTH);
    }
    if (SHARED_MASKS) {
        for (int i = THREADS - 1 - threadIdx.x; i < rows * MASK_BYTES; i += THREADS) {
            masks[i] = dropout.compute(i / MASK_BYTES, i % MASK_BYTES);
        }
    }
    __syncthreads();

    if (positions && threadIdx.x == 0) {
        const bool more = position.place + 2 * step <= samples;
        positions[blockIdx.x] = more ? Position{epoch, position.place + step} : Position{uint32(epoch + 1), 0};
    }
    const int label = fetch_class(targets, spans, rows, threadIdx.x);  // in flight along with the windows
    copy_windows<FEATURES, TAPS, FIRST_TAP, DILATION, X_VECTOR, ZERO_EDGES ? ZERO : REPEAT, DROPOUT>(
        frames, x, spans, rows, part, dropout);
    write_targets(targets, y, spans, rows, part, label);
}
