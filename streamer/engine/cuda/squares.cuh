// float32 overflows on the very weights that most need clipping, but always widening them would be slow.
INLINE double sum_of_squares(const real (&values)[HELD]) {
    real quick = 0;
    EACH_HELD quick += values[i] * values[i];
    if (quick > real(1e-30) && quick < real(1e37)) return quick;
    double wide = 0;
    EACH_HELD wide += double(values[i]) * values[i];
    return wide;
}
