// How threads share the rows of a (rows, groups, length) array. A block takes ROWS rows, with a TEAM of threads for
// each. A team loads a chunk of its row at a time, HELD elements a thread; FITS says that one chunk is the whole row.
// Neighbouring threads follow memory: they belong to one team, or, if ACROSS, to neighbouring rows.

constexpr int WARP = 32, CHUNK = TEAM * HELD;
// The distance between the threads of a team.
constexpr int SPACING = ACROSS ? ROWS : 1;

#define SHAPE int64 rows, int64 groups, int64 length
#define ARRAY(type, name) type *name, int64 name##_row, int64 name##_group, int64 name##_step
#define ROW_OF(name, group) team.row_of(name, name##_row, name##_group, name##_step, group)
#define EACH_CHUNK for (int64 start = 0; start < (FITS ? 1 : length); start += CHUNK)
#define EACH_HELD _Pragma("unroll") for (int i = 0; i < HELD; ++i)

// One thread's part of a row: element i of a chunk is the row's element start + lane + i * TEAM.
template <class T>
struct Row {
    T* first;
    int64 step, remaining;

    INLINE int left(int64 start) const { return int(min(remaining - start, int64(CHUNK))); }

    INLINE void load(int64 start, real (&values)[HELD], real padding) const {
        const int count = left(start);
        const T* at = first + start * step;
        EACH_HELD values[i] = i * TEAM < count ? *at : padding, at += TEAM * step;
    }

    template <class Value>
    INLINE void store(int64 start, Value value) const {
        const int count = left(start);
        T* at = first + start * step;
        EACH_HELD {
            if (i * TEAM < count) *at = value(i);
            at += TEAM * step;
        }
    }
};

struct Team {
    int lane, member_of;
    int64 row, length;
    // Teams beyond the last row have nothing to read, but still take part in the block's reductions.
    bool has_row;

    INLINE Team(uint32 strip, int64 rows, int64 length)
        : lane(threadIdx.x / SPACING % TEAM), member_of(ACROSS ? threadIdx.x % ROWS : threadIdx.x / TEAM),
          row(int64(strip) * ROWS + member_of), length(length), has_row(row < rows) {}

    template <class T>
    INLINE Row<T> row_of(T* array, int64 row_step, int64 group_step, int64 step, int64 group) const {
        return {array + row * row_step + group * group_step + lane * step, step, has_row ? length - lane : 0};
    }

    // Every thread of the team gets the result, which is combined in a fixed order.
    template <class T, class Combine>
    INLINE T reduce(T value, Combine combine) const {
        constexpr int IN_WARP = SPACING >= WARP ? 1 : TEAM < WARP / SPACING ? TEAM : WARP / SPACING;
        constexpr int WARPS = TEAM / IN_WARP;
#pragma unroll
        for (int distance = 1; distance < IN_WARP; distance *= 2) {
            value = combine(value, __shfl_xor_sync(~0u, value, distance * SPACING));
        }
        if constexpr (WARPS > 1) {
            __shared__ T shares[WARPS][ROWS];
            __syncthreads();
            if (lane % IN_WARP == 0) shares[lane / IN_WARP][member_of] = value;
            __syncthreads();
            // The threads within a warp split the shares between them, and shuffle again.
            constexpr int READERS = IN_WARP < WARPS ? IN_WARP : WARPS;
            value = shares[lane % READERS][member_of];
#pragma unroll
            for (int warp = READERS; warp < WARPS; warp += READERS) {
                value = combine(value, shares[warp + lane % READERS][member_of]);
            }
#pragma unroll
            for (int distance = 1; distance < READERS; distance *= 2) {
                value = combine(value, __shfl_xor_sync(~0u, value, distance * SPACING));
            }
        }
        return value;
    }

    template <class T>
    INLINE T sum(T value) const { return reduce(value, [](T a, T b) { return a + b; }); }
    INLINE real largest(real value) const { return reduce(value, [](real a, real b) { return fmax(a, b); }); }
};
