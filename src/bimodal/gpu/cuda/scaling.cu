// Checking, shifting, scaling and normalising rows.

KERNEL find_fault(const Row* values, Index count, int* found) {
    double x[8];
    Index first = 8 * thread_index();
    load_eight(values + first, 0, max(min(count - first, 8ll), 0ll), x);
    EACH(i, 8) if (!isfinite(x[i])) *found = 1;
}

// (rows - shift) * scale in float64. Null for both means that the rows are only widened.
KERNEL rescale_rows(const Row* rows, Index count, Index width, const double* shift,
                    const double* scale, double* out) {
    Index place = thread_index();
    if (place >= count) return;
    double value = widen(rows[place]);
    out[place] = shift ? (value - shift[place % width]) * scale[place % width] : value;
}

// A warp gives one row unit length. A row of zeros becomes NaN; one with a fault stays as it is.
KERNEL normalize_rows(double* rows, Index n_rows, Index width) {
    if (thread_index() / 32 >= n_rows) return;
    double* row = rows + thread_index() / 32 * width;
    double largest = 0, length = 0;
    for (int feature = threadIdx.x % 32; feature < width; feature += 32)
        largest = fmax(largest, isfinite(row[feature]) ? fabs(row[feature]) : INFINITE);
    for (int gap = 16; gap; gap >>= 1) largest = fmax(largest, __shfl_xor_sync(WARP, largest, gap));
    if (largest == INFINITE) return;
    double unit = largest > 1e140 ? 0x1p-600 : largest < 1e-140 ? 0x1p600 : 1.0;
    for (int feature = threadIdx.x % 32; feature < width; feature += 32)
        length += (row[feature] * unit) * (row[feature] * unit);
    double factor = 1 / sqrt(team_sum(length, 32));
    for (int feature = threadIdx.x % 32; feature < width; feature += 32)
        row[feature] = row[feature] * unit * factor;
}
