// Elementwise operations on up to four arrays, a to d; cpu/elementwise.py is their twin. An absent array is read
// as ones and never written. FLAT says that all are contiguous and aligned, so that a thread moves its four elements
// with one instruction, and one Philox call serves them all. A RUN above 0 is for random operations on transposed
// views, where elements that are neighbours in C order lie along the middle axis.

constexpr int ARRAYS = 4, GROUP = 4, PLACE = ARRAYS;
constexpr int A = 1, B = 2, C = 4, D = 8;

struct Walk {
    real* arrays[ARRAYS];
    int64 first_place, count, middle, inner, steps[ARRAYS + 1][3];
    uint64 seed, draw;
};

// The random words of the four elements whose places in C order are 4 * group and up.
INLINE Words words_of(const Walk& walk, uint64 group) {
    // The top bit sets these apart from the numbers of a loader with the same seed.
    return philox(uint32(group), uint32(group >> 32), uint32(walk.draw), uint32(walk.draw >> 32) | 1u << 31, walk.seed);
}

enum Noise { NONE, UNIFORM, NORMAL };

// The random number of one of the four elements.
template <Noise NOISE>
INLINE real noise_of(const Words& words, int word) {
    if (NOISE == NONE) return 0;
    const uint32 first = word < 2 ? words.values[0] : words.values[2];
    const uint32 second = word < 2 ? words.values[1] : words.values[3];
    if (NOISE == UNIFORM) return real((word % 2 ? second : first) >> 8) * real(0x1p-24);

    // Box and Muller's method.
    const real unit = (real(first) + real(0.5)) * real(0x1p-32);
    const real angle = real(int32(second)) * real(3.141592653589793 * 0x1p-31);
    if constexpr (sizeof(real) == 8) return sqrt(-2 * log(unit)) * (word % 2 ? sin(angle) : cos(angle));
    // The hardware's approximations, or arithmetic would take longer than the writes.
    const float square = fmaxf(-2 * __logf(unit), 1e-30f);
    return square * rsqrtf(square) * (word % 2 ? __sinf(angle) : __cosf(angle));
}

template <int READS, int WRITES, Noise NOISE, class Operation>
INLINE void map_packed(const Walk& walk, int64 group, Operation operation) {
    using Group = Pack<real, GROUP>;
    Group groups[ARRAYS];
    EACH(j, ARRAYS) {
        groups[j] = {{1, 1, 1, 1}};
        if (READS >> j & 1 && walk.arrays[j]) groups[j] = reinterpret_cast<const Group*>(walk.arrays[j])[group];
    }
    const Words words = words_of(walk, group);  // dropped by the compiler if unused
    EACH(i, GROUP) {
        real values[ARRAYS];
        EACH(j, ARRAYS) values[j] = groups[j].values[i];
        operation(noise_of<NOISE>(words, i), values[0], values[1], values[2], values[3]);
        EACH(j, ARRAYS) groups[j].values[i] = values[j];
    }
    EACH(j, ARRAYS) {
        if (WRITES >> j & 1 && walk.arrays[j]) reinterpret_cast<Group*>(walk.arrays[j])[group] = groups[j];
    }
}

template <int READS, int WRITES, Noise NOISE, class Operation>
INLINE void map_one(const Walk& walk, uint64 index, Operation operation) {
    const uint64 row = index / walk.inner, outer = row / walk.middle;
    const auto offset = [&](int j) -> int64 {
        if (FLAT) return index;
        const int64* steps = walk.steps[j];
        return outer * steps[0] + (row - outer * walk.middle) * steps[1] + (index - row * walk.inner) * steps[2];
    };
    const uint64 place = walk.first_place + offset(PLACE);
    const Words words = words_of(walk, place / GROUP);
    real values[ARRAYS] = {1, 1, 1, 1};
    EACH(j, ARRAYS) {
        if (READS >> j & 1 && walk.arrays[j]) values[j] = walk.arrays[j][offset(j)];
    }
    operation(noise_of<NOISE>(words, place % GROUP), values[0], values[1], values[2], values[3]);
    EACH(j, ARRAYS) {
        if (WRITES >> j & 1 && walk.arrays[j]) walk.arrays[j][offset(j)] = values[j];
    }
}

// A thread takes LENGTH elements along the middle axis, which share Philox calls, and its neighbours follow memory.
template <int LENGTH, int READS, int WRITES, Noise NOISE, class Operation>
INLINE void map_run(const Walk& walk, uint64 index, Operation operation) {
    const uint64 runs = uint64(walk.middle + LENGTH - 1) / LENGTH, run = index / walk.inner, outer = run / runs;
    if (outer * walk.middle * walk.inner >= walk.count) return;
    const int64 start = (run - outer * runs) * LENGTH;
    const int length = min(walk.middle - start, int64(LENGTH));
    const auto offset = [&](int j) -> int64 {
        return outer * walk.steps[j][0] + start * walk.steps[j][1] + (index - run * walk.inner) * walk.steps[j][2];
    };

    real values[ARRAYS][LENGTH];
    EACH(j, ARRAYS) {
        EACH(i, LENGTH) values[j][i] = 1;
        if (!(READS >> j & 1 && walk.arrays[j])) continue;
        const real* at = walk.arrays[j] + offset(j);
        EACH(i, LENGTH) values[j][i] = i < length ? *at : 1, at += walk.steps[j][1];
    }

    const uint64 place = walk.first_place + offset(PLACE);
    const int skipped = place % GROUP;
    real noise[LENGTH + GROUP] = {};
    EACH(group, LENGTH / GROUP + 1) {
        if (group * GROUP == LENGTH && !skipped) continue;
        const Words words = words_of(walk, place / GROUP + group);
        EACH(i, GROUP) noise[group * GROUP + i] = noise_of<NOISE>(words, i);
    }
    // Two fixed shifts keep the array in registers, which indexing it by `skipped` would not.
    EACH(i, LENGTH + 2) noise[i] = skipped & 1 ? noise[i + 1] : noise[i];
    EACH(i, LENGTH) noise[i] = skipped & 2 ? noise[i + 2] : noise[i];
    EACH(i, LENGTH) operation(noise[i], values[0][i], values[1][i], values[2][i], values[3][i]);

    EACH(j, ARRAYS) {
        if (!(WRITES >> j & 1 && walk.arrays[j])) continue;
        real* at = walk.arrays[j] + offset(j);
        EACH(i, LENGTH) {
            if (i < length) *at = values[j][i];
            at += walk.steps[j][1];
        }
    }
}

template <int READS, int WRITES, Noise NOISE, class Operation>
INLINE void map(const Walk& walk, Operation operation) {
    if constexpr (RUN && NOISE != NONE) return map_run<RUN, READS, WRITES, NOISE>(walk, thread_number(), operation);
    const int64 first = FLAT ? thread_number() * GROUP : int64(blockIdx.x) * THREADS * GROUP + threadIdx.x;
    if (FLAT && first + GROUP <= walk.count) return map_packed<READS, WRITES, NOISE>(walk, thread_number(), operation);
#pragma unroll 1
    for (int i = 0; i < GROUP; ++i) {
        const int64 index = first + i * (FLAT ? 1 : THREADS);
        if (index < walk.count) map_one<READS, WRITES, NOISE>(walk, index, operation);
    }
}

#define STEPS(name) int64 name##0, int64 name##1, int64 name##2
#define PARAMETERS                                                                                        \
    real *as, real *bs, real *cs, real *ds, int64 first_place, int64 count, int64 middle, int64 inner,    \
    STEPS(a), STEPS(b), STEPS(c), STEPS(d), STEPS(p), double n0, double n1, double n2, double n3,         \
    uint64 seed, uint64 draw
// The body sees the elements a to d, their random number in `noise`, and the scalars in n.
#define DRAW(NOISE, READS, WRITES, ...)                                                                   \
    const real n[] = {real(n0), real(n1), real(n2), real(n3)};                                            \
    map<READS, WRITES, NOISE>(                                                                            \
        {{as, bs, cs, ds}, first_place, count, middle, inner,                                             \
         {{a0, a1, a2}, {b0, b1, b2}, {c0, c1, c2}, {d0, d1, d2}, {p0, p1, p2}}, seed, draw},             \
        [&](real noise, real& a, real& b, real& c, real& d) { __VA_ARGS__; })
#define MAP(...) DRAW(NONE, __VA_ARGS__)

KERNEL streamer_rand(PARAMETERS) { DRAW(UNIFORM, 0, A, a = noise); }
KERNEL streamer_randn(PARAMETERS) { DRAW(NORMAL, 0, A, a = noise); }
KERNEL streamer_bernoulli(PARAMETERS) { DRAW(UNIFORM, B, A, a = noise < b * n[0]); }
KERNEL streamer_add_scaled(PARAMETERS) { MAP(A | B, A, a += n[0] * b); }
KERNEL streamer_logistic(PARAMETERS) { MAP(B, A, a = 1 / (1 + exp(-b))); }
KERNEL streamer_logistic_deriv(PARAMETERS) { MAP(B | C, A, a = (1 - b) * b * c); }
KERNEL streamer_tanh_deriv(PARAMETERS) { MAP(B | C, A, a = (1 - b * b) * c); }
KERNEL streamer_relu(PARAMETERS) { MAP(B, A | C, a = b < 0 ? 0 : b, c = b > 0); }

KERNEL streamer_dropout(PARAMETERS) {
    DRAW(UNIFORM, A | B, A | B, const bool kept = noise >= n[0]; a = kept ? a * n[1] : 0; b = kept ? b * n[1] : 0);
}

KERNEL streamer_adam(PARAMETERS) {
    MAP(A | B | C | D, A | C | D, c += n[1] * (b - c); d += n[2] * (b * b - d); a -= n[0] * c / (sqrt(d) + n[3]));
}
