// Checking, shifting, scaling and normalising rows.

KERNEL find_fault(const Row* values, Index count, int* found) {
    double x[8];
    Index first = 8 * thread_index();
    load_eight(values + first, 0, max(min(count - first, 8ll), 0ll), x);
    EACH(i, 8) if (!(fabs(x[i]) <= LARGEST)) *found = 1;
}

// (rows - shift) * scale, computed in float64, to whichever output is not null.
KERNEL rescale_rows(const Row* rows, Index count, Index width, const double* shift,
                    const double* scale, float* narrow, double* wide) {
    Index place = thread_index();
    if (place >= count) return;
    double value = (widen(rows[place]) - shift[place % width]) * scale[place % width];
    if (narrow) narrow[place] = value; else wide[place] = value;
}

// A row of zeros becomes NaN. One that is missing or too large stays as it is.
KERNEL normalize_rows(const Row* rows, Index n_rows, Index width, Index size, float* narrow,
                      double* wide) {
    Team team(n_rows, size);
    const Index start = team.row * width;
    const int member = team.first / 8;
    double length = 0, lifted = 0;
    for (int feature = member; feature < width; feature += size) {
        double value = widen(rows[start + feature]);
        length += value * value, lifted += (value * 0x1p600) * (value * 0x1p600);
    }
    length = team_sum(length, size), lifted = team_sum(lifted, size);
    double divisor = length <= 1e-280 ? sqrt(lifted) * 0x1p-600 : length < INFINITE ? sqrt(length) : 1.0;
    for (int feature = member; team.real && feature < width; feature += size) {
        double value = widen(rows[start + feature]) / divisor;
        if (narrow) narrow[start + feature] = value; else wide[start + feature] = value;
    }
}
