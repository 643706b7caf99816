// Scales down the rows whose norm is too large, with the teams of rows.cuh. The others are not written.

// `out` is `w`, but a compiler that knew would try to keep every address in a register from the load to the store.
KERNEL streamer_clip_rows(SHAPE, ARRAY(const real, w), ARRAY(real, out), double max_norm) {
    const Team team(blockIdx.x, rows, length);
    const Row<const real> row = ROW_OF(w, 0);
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
        ROW_OF(out, 0).store(start, [&](int i) { return values[i] * scale; });
    }
}
