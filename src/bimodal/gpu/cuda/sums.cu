// Sums by cluster in a fixed order, so that they repeat to the bit: no float is added atomically.

// A stable counting sort, one warp to a tile of rows. `places` is (k, n_tiles). Without `order` it
// gathers the counts; with it, it holds where each tile's rows of each cluster go next.
KERNEL sort_rows(const int* labels, Index n_rows, Index tile_rows, Index n_tiles, int* places,
                 int* order) {
    Index tile = thread_index() / 32, end = min((tile + 1) * tile_rows, n_rows);
    int lane = threadIdx.x % 32;
    for (Index first = tile * tile_rows; first < end; first += 32) {
        int label = first + lane < end ? labels[first + lane] : -1, place = 0;
        unsigned peers = __match_any_sync(WARP, label);
        int leader = __ffs(peers) - 1;
        if (lane == leader && label >= 0)
            place = atomicAdd(places + label * n_tiles + tile, __popc(peers));
        if (!order) continue;
        place = __shfl_sync(WARP, place, leader) + __popc(peers & ((1u << lane) - 1));
        if (label >= 0) order[place] = first + lane;
    }
}

// A warp sums one run of the sorted rows. Run r's part of cluster c goes to line r + c of `parts`:
// the weighted offsets from the centre (or their squares), the weight, the count, the inertia and
// the least margin. `weights`, `margins` and `distances` may be null.
KERNEL __launch_bounds__(256, 3)
sum_runs(const Row* rows, Index width, Index size, const double* weights, const int* labels,
         const int* order, const Index* starts, Index run_rows, const double* centers, Index k,
         const double* margins, Index squares, double* parts, double* distances) {
    const Index run = thread_index() / 32;
    const int lane = threadIdx.x % 32, n_teams = 32 / (int)size, team = lane / (int)size;
    const int member = lane % (int)size, last = min((run + 1) * run_rows, starts[k]);
    for (int start = min(run * run_rows, starts[k]), end; start < last; start = end) {
        Index cluster = labels[order[start]];
        end = min((Index)last, starts[cluster + 1]);
        double* part = parts + (run + cluster) * (width + 4);
        double mass = 0, inertia = 0, margin = INFINITE;
        for (int panel = 0; panel < width; panel += 8 * size) {
            int first = panel + 8 * member;
            double sums[8] = {}, center[8], x[8];
            load_eight(centers + cluster * width, first, width, center);
            int next = order[min(start + team, end - 1)];
            for (int place = start; place < end; place += n_teams) {
                bool real = place + team < end;
                Index row = next;
                next = order[min(place + n_teams + team, end - 1)];
                double weight = !real ? 0.0 : weights ? weights[row] : 1.0, distance = 0;
                if (margins && first == 0) margin = fmin(margin, margins[row]);
                load_eight(rows + row * width, first, width, x);
                EACH(i, 8) {
                    double gap = x[i] - center[i];
                    distance += gap * gap;
                    sums[i] += (squares ? weight * gap : weight) * gap;
                }
                if (real) inertia += weight * distance;
                if (first == 0) mass += weight;
                if (!distances) continue;
                distance = team_sum(distance, size);
                if (real && member == 0) distances[row] = panel ? distances[row] + distance : distance;
            }
            EACH(i, 8) {
                double sum = across_teams(sums[i], size);
                if (team == 0 && first + i < width) part[first + i] = sum;
            }
        }
        mass = team_sum(mass, 32), inertia = team_sum(inertia, 32);
        for (int gap = 16; gap; gap >>= 1) margin = fmin(margin, __shfl_xor_sync(WARP, margin, gap));
        if (lane == 0) {
            part[width] = mass, part[width + 1] = end - start;
            part[width + 2] = inertia, part[width + 3] = margin;
        }
    }
}

// A team adds up one column of one cluster's parts, and adds that to `sums`.
KERNEL join_runs(const double* parts, const Index* starts, Index run_rows, Index k, Index n_columns,
                 Index size, double* sums) {
    Team team(k * n_columns, size);
    Index cluster = team.row / n_columns, column = team.row % n_columns;
    bool least = column == n_columns - 1;
    auto join = [&](double one, double other) { return least ? fmin(one, other) : one + other; };
    double total = least ? INFINITE : 0.0;
    int start = starts[cluster], end = starts[cluster + 1];
    int last = start < end ? (end - 1) / (int)run_rows : -1;
    for (int run = start / (int)run_rows + team.first / 8; run <= last; run += size)
        total = join(total, parts[(run + cluster) * n_columns + column]);
    for (int gap = size >> 1; gap; gap >>= 1) total = join(total, __shfl_xor_sync(WARP, total, gap));
    if (team.leads) sums[team.row] = join(sums[team.row], total);
}
