// The moves of the large-k search. kernels/search/large_k.py describes them. `Row` is float or double.

KERNEL first_members(const Row* rows, Index width, const int* order, const Index* starts, Index k,
                     double* origins) {
    Index place = thread_index(), cell = place / width;
    if (cell >= k) return;
    bool empty = starts[cell] == starts[cell + 1];
    origins[place] = empty ? 0.0 : widen(rows[order[starts[cell]] * width + place % width]);
}

// `table` is (4, k + 1): the cells' weights, inertias and starts, and whether they changed.
KERNEL mark_changes(const int* before, const int* after, Index n_rows, Index k, double* table) {
    Index row = thread_index();
    if (row >= n_rows || before[row] == after[row]) return;
    if (before[row] >= 0) table[3 * (k + 1) + before[row]] = 1;
    table[3 * (k + 1) + after[row]] = 1;
}

// A warp turns one cell's sums about its origin into its mean and its inertia about that.
KERNEL finish_cells(Row* means, Index k, Index width, const double* origins, const double* sums,
                    const Index* starts, double* table) {
    Index cell = thread_index() / 32;
    if (cell >= k) return;
    sums += cell * (width + 4);
    double mass = sums[width], explained = 0;
    for (int feature = threadIdx.x % 32; feature < width; feature += 32) {
        double step = mass > 0 ? sums[feature] / mass : 0.0;
        means[cell * width + feature] = origins[cell * width + feature] + step;
        explained += step * sums[feature];
    }
    explained = team_sum(explained, 32);
    if (threadIdx.x % 32) return;
    table[cell] = mass, table[k + 1 + cell] = fmax(sums[width + 2] - explained, 0.0);
    table[2 * (k + 1) + cell + 1] = starts[cell + 1];
}

// A team lets one row choose between its own centre and m candidates, four at a time.
// With `due`, candidates go by cell and only the rows of due cells choose; without, they go by row.
KERNEL choose_cells(const Row* rows, Index n_rows, Index width, Index size, const Row* weights,
                    const int* order, const int* labels, const Row* centers, const bool* due,
                    const int* candidates, Index m, const double* give, double most_give,
                    int* chosen, double* gains) {
    Team team(n_rows, size);
    const Index row = order ? order[team.row] : team.row;
    const int own = labels[row];
    const bool active = !due || due[own];
    candidates += (due ? own : row) * m;
    const Row weight = weights[row];
    Row stay = 0, least = 0, x[8], c[8];
    int choice = own;
    for (int start = -1; start < m; start += 4) {
        int cells[4];
        Row distances[4] = {};
        bool any = false;
        EACH(j, 4) {
            cells[j] = !active || start + j >= m ? -1 : start + j < 0 ? own : candidates[start + j];
            any |= cells[j] >= 0;
        }
        if (!__any_sync(WARP, any)) continue;
        for (int first = team.first; any && first < width; first += team.step) {
            load_eight(rows + row * width, first, width, x);
            EACH(j, 4) {
                load_eight(centers + (cells[j] < 0 ? own : cells[j]) * width, first, width, c);
                EACH(i, 8) distances[j] += (x[i] - c[i]) * (x[i] - c[i]);
            }
        }
        EACH(j, 4) {
            Row distance = team_sum(distances[j], size);
            if (cells[j] < 0) continue;
            Row share = fmin(weight * give[cells[j]], most_give);
            if (start + j < 0) stay = least = distance / (1 - share);
            else if (Row cost = distance / (1 + share); cost < least && cells[j] != own)
                least = cost, choice = cells[j];
        }
    }
    if (team.leads) chosen[row] = choice;
    if (team.leads && gains) gains[row] = (double)weight * (stay - least);
}

// Each row's weight times (even + far * squared distance to its mean), with both given by cell.
KERNEL share_rows(const Row* rows, Index n_rows, Index width, Index size, const Row* weights,
                  const int* labels, const Row* means, const double* rates, double* shares) {
    Team team(n_rows, size);
    Index cell = labels[team.row];
    double even = rates[2 * cell], far = rates[2 * cell + 1];
    double distance =
        squared_distance(rows + team.row * width, means + cell * width, far > 0 ? width : 0, size);
    if (team.leads) shares[team.row] = weights[team.row] * (even + far * distance);
}

// A warp runs through one cell's rows, and finds the row at each of its marks.
// `spans` is (n_cells, 4): where its rows start and end in `order`, and where its marks do.
KERNEL find_marks(const double* shares, const int* order, const Index* spans, Index n_cells,
                  const double* marks, Index* seeds) {
    if (thread_index() / 32 >= n_cells) return;
    spans += thread_index() / 32 * 4;
    const int lane = threadIdx.x % 32;
    Index end = spans[1], mark = spans[2];
    double before = 0;
    for (Index first = spans[0]; first < end && mark < spans[3]; first += 32) {
        int row = order[min(first + lane, end - 1)];
        double running = first + lane < end ? shares[row] : 0.0;
        for (int gap = 1; gap < 32; gap *= 2) {
            double earlier = __shfl_up_sync(WARP, running, gap);
            if (lane >= gap) running += earlier;
        }
        running += before;
        for (; mark < spans[3]; mark++) {
            unsigned past = __ballot_sync(WARP, marks[mark] < running || first + lane == end - 1);
            if (!past) break;
            if (lane == __ffs(past) - 1) seeds[mark] = row;
        }
        before = __shfl_sync(WARP, running, 31);
    }
}
