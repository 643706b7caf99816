// Softmax and its cross-entropy, with the teams of rows.cuh. A row that fits is read once.

INLINE real minus_infinity() { return __uint_as_float(0xFF800000u); }

// The hardware's exp loses digits only far below zero, where the result no longer counts.
INLINE float power(float exponent) { return __expf(exponent); }
INLINE double power(double exponent) { return exp(exponent); }

// A group of scores, with its largest and the sum of exp(score - largest).
struct Scores {
    Row<const real> row;
    real values[HELD], largest, total;

    INLINE Scores(const Team& team, Row<const real> row) : row(row), largest(minus_infinity()), total(0) {
        const int64 length = team.length;
        EACH_CHUNK {
            row.load(start, values, minus_infinity());
            EACH_HELD largest = fmax(largest, values[i]);
        }
        largest = team.largest(largest);
        EACH_CHUNK {
            reload(start);
            EACH_HELD total += power(shifted(i));
        }
        total = team.sum(total);
    }

    INLINE void reload(int64 start) { if (!FITS) row.load(start, values, minus_infinity()); }
    INLINE real shifted(int i) const { return values[i] - largest; }
};

template <bool LOG>
INLINE void softmax(SHAPE, ARRAY(const real, a), ARRAY(real, out)) {
    const Team team(blockIdx.x, rows, length);
    for (int64 group = 0; group < groups; ++group) {
        Scores scores(team, ROW_OF(a, group));
        const real scale = LOG ? log(scores.total) : 1 / scores.total;
        EACH_CHUNK {
            scores.reload(start);
            ROW_OF(out, group).store(start, [&](int i) {
                return LOG ? scores.shifted(i) - scale : power(scores.shifted(i)) * scale;
            });
        }
    }
}

#define PASS(name) name, name##_row, name##_group, name##_step

KERNEL streamer_softmax(SHAPE, ARRAY(const real, a), ARRAY(real, out)) {
    softmax<false>(rows, groups, length, PASS(a), PASS(out));
}

KERNEL streamer_log_softmax(SHAPE, ARRAY(const real, a), ARRAY(real, out)) {
    softmax<true>(rows, groups, length, PASS(a), PASS(out));
}

// A label that is no class is ignored.
KERNEL streamer_index_cross_entropy(SHAPE, ARRAY(const real, logits), ARRAY(real, gradient), ARRAY(const int64, labels),
                                    real* losses, int64 loss_step, double scale) {
    const Team team(blockIdx.x, rows, length);
    real loss = 0;
    for (int64 group = 0; group < groups; ++group) {
        const int64 label = team.has_row ? labels[team.row * labels_row + group * labels_group] : -1;
        Scores scores(team, ROW_OF(logits, group));
        const bool counts = label >= 0 && label < length;
        const real inverse = 1 / scores.total;
        if (counts && team.lane == 0) loss += log(scores.total);
        EACH_CHUNK {
            scores.reload(start);
            const int64 ahead = label - start - team.lane;
            const int chosen = counts && ahead >= 0 && ahead < CHUNK ? int(ahead) : -1;
            EACH_HELD loss -= i * TEAM == chosen ? scores.shifted(i) : 0;
            ROW_OF(gradient, group).store(start, [&](int i) {
                return counts ? (power(scores.shifted(i)) * inverse - (i * TEAM == chosen)) * real(scale) : 0;
            });
        }
    }
    loss = team.sum(loss);
    if (team.has_row && team.lane == 0) losses[team.row * loss_step] = loss * real(scale);
}

KERNEL streamer_dense_cross_entropy(SHAPE, ARRAY(const real, logits), ARRAY(real, gradient), ARRAY(const real, targets),
                                    real* losses, int64 loss_step, double scale) {
    const Team team(blockIdx.x, rows, length);
    real loss = 0;
    for (int64 group = 0; group < groups; ++group) {
        real wanted[HELD], weight = 0;
        EACH_CHUNK {
            ROW_OF(targets, group).load(start, wanted, 0);
            EACH_HELD weight += wanted[i];
        }
        Scores scores(team, ROW_OF(logits, group));
        weight = team.sum(weight);
        const real log_total = log(scores.total), share = weight / scores.total;
        EACH_CHUNK {
            scores.reload(start);
            if (!FITS) ROW_OF(targets, group).load(start, wanted, 0);
            // Zero targets are skipped, or a masked class would give 0 * -inf.
            EACH_HELD loss += wanted[i] != 0 ? wanted[i] * (log_total - scores.shifted(i)) : 0;
            ROW_OF(gradient, group).store(start, [&](int i) {
                return weight != 0 ? (power(scores.shifted(i)) * share - wanted[i]) * real(scale) : 0;
            });
        }
    }
    loss = team.sum(loss);
    if (team.has_row && team.lane == 0) losses[team.row * loss_step] = loss * real(scale);
}
