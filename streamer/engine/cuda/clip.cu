// Scales down the rows whose norm is too large, with the teams of rows.cuh. The others are not written.

KERNEL streamer_clip_rows(SHAPE, ARRAY(real, w), double max_norm) {
    const Team team(blockIdx.x, rows, length);
    const Row<real> row = ROW_OF(w, 0);
    real values[HELD];
    double squares = 0;  // float32 would overflow on the very weights that most need clipping
    EACH_CHUNK {
        row.load(start, values, 0);
        EACH_HELD squares += double(values[i]) * values[i];
    }
    const double norm = sqrt(team.sum(squares));
    if (!(norm > max_norm)) return;
    const real scale = max_norm / norm;
    EACH_CHUNK {
        if (!FITS) row.load(start, values, 0);
        row.store(start, [&](int i) { return values[i] * scale; });
    }
}
