// Builds the permutohedral lattice of points with FEATURES features; cpu/lattice_kernels.py is its twin.
//
// A point lies in a simplex, which is named by its origin and the ranks of the point's offsets from that. Corner k of
// point p has the number p * CORNERS + k. Corners with equal coordinates, or keys, are one vertex. Coordinates sum to
// zero, so the last is left out. Vertices are numbered in the order of their first corners, whichever thread ran first.
// Each kernel's first argument is the number of threads with work.

constexpr int CORNERS = FEATURES + 1;
constexpr int32 EMPTY = -1;

// In float64, since a time axis may be millions of standard deviations long.
KERNEL streamer_locate(int64 count, const double* points, int32* origins, uint8* ranks, real* weights) {
    const int64 point = thread_number();
    if (point >= count) return;
    // The elevated point, in units of CORNERS, is cell + rest.
    double rest[CORNERS], ascending[CORNERS], later = 0;
    int32 cell[CORNERS], excess = 0;
#pragma unroll
    for (int k = FEATURES; k >= 0; --k) {
        const double scaled = k ? points[point * FEATURES + k - 1] * sqrt(2.0 / (3 * k * (k + 1))) : 0;
        const double elevated = later - k * scaled;
        later += scaled;
        cell[k] = int32(rint(elevated));
        rest[k] = elevated - cell[k];
        excess += cell[k];
    }
    for (int i = 0; i < CORNERS; ++i) {
        int rank = excess;
        for (int j = 0; j < CORNERS; ++j) rank += rest[j] > rest[i] || (rest[j] == rest[i] && j < i);
        // Rounding may have left the plane on which coordinates sum to zero.
        const int wraps = (rank > FEATURES) - (rank < 0);
        rank -= wraps * CORNERS;
        ascending[FEATURES - rank] = rest[i] + wraps;
        if (i < FEATURES) {
            origins[point * FEATURES + i] = (cell[i] - wraps) * CORNERS, ranks[point * FEATURES + i] = rank;
        }
    }
    weights[point * CORNERS] = 1 - ascending[FEATURES] + ascending[0];
    for (int k = 1; k < CORNERS; ++k) weights[point * CORNERS + k] = ascending[k] - ascending[k - 1];
}

struct Key { int32 values[FEATURES]; };

// A slot holds a corner and not a key, so one atomic operation fills it, and no key is ever entered twice.
struct Table {
    const int32* origins;
    const uint8* ranks;
    uint64 size;

    INLINE Key key_of(uint32 corner) const {
        const int64 first = int64(corner / CORNERS) * FEATURES;
        const int k = corner % CORNERS;
        Key key;
        for (int i = 0; i < FEATURES; ++i) {
            key.values[i] = origins[first + i] + k - CORNERS * (ranks[first + i] > FEATURES - k);
        }
        return key;
    }

    INLINE bool has_key(uint32 corner, const Key& wanted) const {
        const Key key = key_of(corner);
        int32 difference = 0;
        for (int i = 0; i < FEATURES; ++i) difference |= key.values[i] ^ wanted.values[i];
        return !difference;
    }

    INLINE uint32 first_slot(const Key& key) const {
        uint64 mixed = 0;
        for (int i = 0; i < FEATURES; ++i) mixed = (mixed + key.values[i]) * 0x9E3779B97F4A7C15ull;
        return (mixed >> 32) * size >> 32;
    }

    INLINE uint32 after(uint32 slot) const { return (slot + 1) & uint32(size - 1); }
};

#define TABLE const int32 *origins, const uint8 *ranks, int32 *entries, uint64 size

// Leaves each vertex's first corner in its slot.
KERNEL streamer_insert(int64 count, TABLE, int32* slots) {
    if (thread_number() >= count) return;
    const int32 corner = thread_number();
    const Table table{origins, ranks, size};
    const Key key = table.key_of(corner);
    for (uint32 slot = table.first_slot(key);; slot = table.after(slot)) {
        // A stale read does no harm, and spares most corners an atomic operation.
        int32 held = entries[slot];
        if (held == EMPTY) held = atomicCAS(entries + slot, EMPTY, corner);
        if (held != EMPTY && !table.has_key(held, key)) continue;
        if (held > corner) atomicMin(entries + slot, corner);
        slots[corner] = slot;
        return;
    }
}

KERNEL streamer_mark_firsts(int64 count, const int32* entries, const int32* slots, int32* is_first) {
    const int64 corner = thread_number();
    if (corner < count) is_first[corner] = entries[slots[corner]] == corner;
}

// `counts` is the running sum of is_first.
KERNEL streamer_number(int64 count, const int32* entries, const int32* slots, const int32* counts, int32* vertices,
                       int32* firsts) {
    const int64 corner = thread_number();
    if (corner >= count) return;
    const int32 first = entries[slots[corner]], vertex = counts[first] - 1;
    vertices[corner] = vertex;
    if (first == corner) firsts[vertex] = first;
}

// Fills in the (CORNERS, vertices, 2) neighbours ahead and behind along each axis.
KERNEL streamer_link(int64 count, TABLE, const int32* firsts, const int32* vertices, int32* neighbours) {
    if (thread_number() >= count) return;
    const uint32 vertex = thread_number() / CORNERS, axis = thread_number() % CORNERS;
    const Table table{origins, ranks, size};
    Key key = table.key_of(firsts[vertex]);
    for (int i = 0; i < FEATURES; ++i) key.values[i] += 1 - CORNERS * (i == axis);
    neighbours += 2 * axis * (count / CORNERS);
    for (uint32 slot = table.first_slot(key); entries[slot] != EMPTY; slot = table.after(slot)) {
        if (table.has_key(entries[slot], key)) {
            const int64 other = vertices[entries[slot]];
            neighbours[2 * int64(vertex)] = other, neighbours[2 * other + 1] = vertex;
            return;
        }
    }
}

// Lists the corners in `order`, which sorts them by vertex, and notes where each vertex starts.
KERNEL streamer_arrange(int64 count, const int64* order, const int32* vertices, const real* weights,
                        int32* sorted_vertices, int32* sorted_points, real* sorted_weights, int32* starts) {
    const int64 at = thread_number();
    if (at >= count) return;
    const uint32 corner = order[at];
    const int32 vertex = vertices[corner];
    sorted_vertices[at] = vertex, sorted_points[at] = corner / CORNERS, sorted_weights[at] = weights[corner];
    if (at == 0 || vertices[order[at - 1]] != vertex) starts[vertex] = at;
    if (at == count - 1) starts[vertex + 1] = count;
}
