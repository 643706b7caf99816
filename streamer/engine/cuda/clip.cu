// Scales down the rows whose norm is too large, with the teams of rows.cuh. The others are not written.

// float32 overflows on the very weights that most need clipping, but always widening them would be slow.
INLINE double sum_of_squares(const real (&values)[HELD]) {
    real quick = 0;
    EACH_HELD quick += values[i] * values[i];
    if (quick > real(1e-30) && quick < real(1e37)) return quick;
    double wide = 0;
    EACH_HELD wide += double(values[i]) * values[i];
    return wide;
}

KERNEL streamer_clip_rows(SHAPE, ARRAY(real, w), double max_norm) {
    const Team team(blockIdx.x, rows, length);
    const Row<real> row = ROW_OF(w, 0);
    real values[HELD];
    double squares = 0;
    EACH_CHUNK {
        row.load(start, values, 0);
        squares += sum_of_squares(values);
    }
    squares = team.sum(squares);
    if (!(squares > max_norm * max_norm)) return;
    const real scale = max_norm * rsqrt(squares);
    EACH_CHUNK {
        if (!FITS) row.load(start, values, 0);
        row.store(start, [&](int i) { return values[i] * scale; });
    }
}
