// Elementwise operations on up to four arrays, a to d; cpu/elementwise.py is their twin. An absent array is read
// as ones and never written. FLAT says that all are contiguous and aligned, so that a thread moves its four elements
// with one instruction, and one Philox call serves them all.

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

struct Element {
    real values[ARRAYS];
    Words words;
    int word;

    INLINE uint32 pair(int half) const { return word < 2 ? words.values[half] : words.values[2 + half]; }
    INLINE real uniform() const { return real((word % 2 ? pair(1) : pair(0)) >> 8) * real(0x1p-24); }

    // Box and Muller's method.
    INLINE real normal() const {
        const real unit = (real(pair(0)) + real(0.5)) * real(0x1p-32);
        const real angle = real(int32(pair(1))) * real(3.141592653589793 * 0x1p-31);
        if constexpr (sizeof(real) == 8) return sqrt(-2 * log(unit)) * (word % 2 ? sin(angle) : cos(angle));
        // The hardware's approximations, or arithmetic would take longer than the writes.
        const float square = fmaxf(-2 * __logf(unit), 1e-30f);
        return square * rsqrtf(square) * (word % 2 ? __sinf(angle) : __cosf(angle));
    }
};

template <int READS, int WRITES, class Operation>
INLINE void map_packed(const Walk& walk, int64 group, Operation operation) {
    using Group = Pack<real, GROUP>;
    Group groups[ARRAYS];
#pragma unroll
    for (int j = 0; j < ARRAYS; ++j) {
        groups[j] = {{1, 1, 1, 1}};
        if (READS >> j & 1 && walk.arrays[j]) groups[j] = reinterpret_cast<const Group*>(walk.arrays[j])[group];
    }
    const Words words = words_of(walk, group);  // dropped by the compiler if unused
#pragma unroll
    for (int i = 0; i < GROUP; ++i) {
        Element e{{groups[0].values[i], groups[1].values[i], groups[2].values[i], groups[3].values[i]}, words, i};
        operation(e, e.values[0], e.values[1], e.values[2], e.values[3]);
#pragma unroll
        for (int j = 0; j < ARRAYS; ++j) groups[j].values[i] = e.values[j];
    }
#pragma unroll
    for (int j = 0; j < ARRAYS; ++j) {
        if (WRITES >> j & 1 && walk.arrays[j]) reinterpret_cast<Group*>(walk.arrays[j])[group] = groups[j];
    }
}

template <int READS, int WRITES, class Operation>
INLINE void map_one(const Walk& walk, uint64 index, Operation operation) {
    const uint64 row = index / walk.inner, outer = row / walk.middle;
    const auto offset = [&](int j) -> int64 {
        if (FLAT) return index;
        const int64* steps = walk.steps[j];
        return outer * steps[0] + (row - outer * walk.middle) * steps[1] + (index - row * walk.inner) * steps[2];
    };
    const uint64 place = walk.first_place + offset(PLACE);
    Element e{{1, 1, 1, 1}, words_of(walk, place / GROUP), int(place % GROUP)};
#pragma unroll
    for (int j = 0; j < ARRAYS; ++j) {
        if (READS >> j & 1 && walk.arrays[j]) e.values[j] = walk.arrays[j][offset(j)];
    }
    operation(e, e.values[0], e.values[1], e.values[2], e.values[3]);
#pragma unroll
    for (int j = 0; j < ARRAYS; ++j) {
        if (WRITES >> j & 1 && walk.arrays[j]) walk.arrays[j][offset(j)] = e.values[j];
    }
}

template <int READS, int WRITES, class Operation>
INLINE void map(const Walk& walk, Operation operation) {
    const int64 first = FLAT ? thread_number() * GROUP : int64(blockIdx.x) * THREADS * GROUP + threadIdx.x;
    if (FLAT && first + GROUP <= walk.count) return map_packed<READS, WRITES>(walk, thread_number(), operation);
#pragma unroll 1
    for (int i = 0; i < GROUP; ++i) {
        const int64 index = first + i * (FLAT ? 1 : THREADS);
        if (index < walk.count) map_one<READS, WRITES>(walk, index, operation);
    }
}

#define STEPS(name) int64 name##0, int64 name##1, int64 name##2
#define PARAMETERS                                                                                        \
    real *as, real *bs, real *cs, real *ds, int64 first_place, int64 count, int64 middle, int64 inner,    \
    STEPS(a), STEPS(b), STEPS(c), STEPS(d), STEPS(p), double n0, double n1, double n2, double n3,         \
    uint64 seed, uint64 draw
// The body sees the elements a to d, their random numbers in e, and the scalars in n.
#define MAP(READS, WRITES, ...)                                                                           \
    const real n[] = {real(n0), real(n1), real(n2), real(n3)};                                            \
    map<READS, WRITES>({{as, bs, cs, ds}, first_place, count, middle, inner,                              \
                        {{a0, a1, a2}, {b0, b1, b2}, {c0, c1, c2}, {d0, d1, d2}, {p0, p1, p2}}, seed, draw}, \
                       [&](const Element& e, real& a, real& b, real& c, real& d) { __VA_ARGS__; })

KERNEL streamer_rand(PARAMETERS) { MAP(0, A, a = e.uniform()); }
KERNEL streamer_randn(PARAMETERS) { MAP(0, A, a = e.normal()); }
KERNEL streamer_bernoulli(PARAMETERS) { MAP(B, A, a = e.uniform() < b * n[0]); }
KERNEL streamer_add_scaled(PARAMETERS) { MAP(A | B, A, a += n[0] * b); }
KERNEL streamer_logistic(PARAMETERS) { MAP(B, A, a = 1 / (1 + exp(-b))); }
KERNEL streamer_logistic_deriv(PARAMETERS) { MAP(B | C, A, a = (1 - b) * b * c); }
KERNEL streamer_tanh_deriv(PARAMETERS) { MAP(B | C, A, a = (1 - b * b) * c); }
KERNEL streamer_relu(PARAMETERS) { MAP(B, A | C, a = b < 0 ? 0 : b, c = b > 0); }

KERNEL streamer_dropout(PARAMETERS) {
    MAP(A | B, A | B, const bool kept = e.uniform() >= n[0]; a = kept ? a * n[1] : 0; b = kept ? b * n[1] : 0);
}

KERNEL streamer_adam(PARAMETERS) {
    MAP(A | B | C | D, A | C | D, c += n[1] * (b - c); d += n[2] * (b * b - d); a -= n[0] * c / (sqrt(d) + n[3]));
}
