// Sums over the rows of two matrices, with the teams of rows.cuh. A row's chunks are dealt out to `parts` blocks,
// each with a sum of its own, so that no result depends on the order in which blocks run.

#define PARAMETERS SHAPE, ARRAY(const real, a), ARRAY(const real, b), real *sums, int64 sums_row, int64 parts
#define SUM(term)                                                                               \
    const uint32 strips = (rows + ROWS - 1) / ROWS, part = blockIdx.x / strips;                 \
    const Team team(blockIdx.x % strips, rows, length);                                         \
    const double total = sum_part(team, ROW_OF(a, 0), ROW_OF(b, 0), part, parts,                \
                                  [](real a, real b) { return term; });                         \
    if (team.has_row && team.lane == 0) sums[team.row * sums_row + part] = total

// The term of two zeros, which pad a row, must be zero.
template <class Term>
INLINE double sum_part(const Team& team, Row<const real> a, Row<const real> b, int64 part, int64 parts, Term term) {
    double total = 0;
    for (int64 start = part * CHUNK; start < team.length; start += parts * CHUNK) {
        real first[HELD], second[HELD], chunk = 0;
        a.load(start, first, 0);
        b.load(start, second, 0);
        EACH_HELD chunk += term(first[i], second[i]);
        total += chunk;
    }
    return team.sum(total);
}

// No less than the logarithm of the smallest normal number.
INLINE real floored(real logarithm) {
    constexpr real LEAST = sizeof(real) == 4 ? -87.3365447505531 : -708.3964185322641;
    return logarithm < LEAST ? LEAST : logarithm;
}

KERNEL streamer_sum_values(PARAMETERS) { SUM(a); }
KERNEL streamer_sum_products(PARAMETERS) { SUM(a * b); }
KERNEL streamer_sum_log_probs(PARAMETERS) { SUM(b * floored(log(a)) + (1 - b) * floored(log1p(-a))); }
