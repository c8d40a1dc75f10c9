// Importance sampling without replacement.

KERNEL score_rows(const int* labels, Index n_rows, const double* weights, double by_distance,
                  const double* by_cluster, double* scores) {
    Index row = thread_index();
    if (row >= n_rows) return;
    double score = labels[row] < 0 ? 0.0 : scores[row] * by_distance + by_cluster[labels[row]];
    scores[row] = weights ? score * weights[row] : score;
}

// Each warp's count of chances that reach 1, and its sum of the others.
KERNEL sum_chances(const double* scores, Index n_rows, double factor, double* sums) {
    double n_capped = 0, free = 0;
    for (Index row = thread_index(); row < n_rows; row += (Index)gridDim.x * blockDim.x) {
        double chance = scores[row] * factor;
        if (chance >= 1) n_capped += 1; else free += chance;
    }
    n_capped = team_sum(n_capped, 32), free = team_sum(free, 32);
    if (threadIdx.x % 32 == 0) sums[thread_index() / 16] = n_capped, sums[thread_index() / 16 + 1] = free;
}

// One round of the pivotal method. A thread lets a strip of rows duel for one open place, and
// passes on the row that holds it, with its chance, to the next round. The last round settles it.
// `chances` go by row in the first round, and after that by place in `rows`.
KERNEL duel_rows(const int* rows, Index count, Index strip, const double* chances, double factor,
                 Index by_row, Bits seed, bool* picked, int* holders, double* held) {
    Index own = thread_index(), end = min((own + 1) * strip, count);
    if (own * strip >= count) return;
    int holder = 0;
    double both = 0;
    for (Index place = own * strip; place < end; place++) {
        int row = rows[place];
        double chance = chances[by_row ? row : place] * factor, draw = uniform(seed, place);
        if (chance >= 1) {
            picked[row] = true;
        } else if (chance > 0) {
            both += chance;
            if (both < 1) {
                if (draw * both < chance) holder = row;
            } else {
                both -= 1;
                bool holder_wins = draw * (1 - both) < 1 - chance;
                picked[holder_wins ? holder : row] = true;
                if (holder_wins) holder = row;
            }
        }
    }
    holders[own] = holder, held[own] = both;
    if (count <= strip && uniform(seed, count) < both) picked[holder] = true;
}
