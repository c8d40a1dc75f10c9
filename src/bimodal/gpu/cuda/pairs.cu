// Distances between all rows and all centres, from their differences, which cannot cancel.

// A block of 16 x 16 threads fills a tile of 64 x 64 squared distances.
KERNEL __launch_bounds__(256)
measure_pairs(const Row* rows, Index n_rows, const Row* centers, Index k, Index width, Row* out) {
    __shared__ __align__(16) Row xs[16][68], cs[16][68];
    const int low = threadIdx.x % 16, high = threadIdx.x / 16;
    const Index n_across = (k + 63) / 64;
    const Index top = blockIdx.x / n_across * 64, left = blockIdx.x % n_across * 64;
    Row sums[4][4] = {};
    for (int first = 0; first < width; first += 16) {
        EACH(i, 4) {
            int line = high + 16 * i, feature = first + low;
            xs[low][line] = feature < width ? rows[min(top + line, n_rows - 1) * width + feature] : 0;
            cs[low][line] = feature < width ? centers[min(left + line, k - 1) * width + feature] : 0;
        }
        __syncthreads();
        EACH(feature, 16) EACH(i, 4) EACH(j, 4) {
            Row gap = xs[feature][4 * high + i] - cs[feature][4 * low + j];
            sums[i][j] += gap * gap;
        }
        __syncthreads();
    }
    EACH(i, 4) EACH(j, 4) {
        Index row = top + 4 * high + i, center = left + 4 * low + j;
        if (row < n_rows && center < k) out[row * k + center] = sums[i][j];
    }
}

struct Entry {
    Row distance;
    int place;  // negative for none

    __device__ bool before(Entry other) const {
        return place >= 0 && (other.place < 0 || distance < other.distance
                              || (distance == other.distance && place < other.place));
    }
};

__device__ inline Entry first_of_warp(Entry entry) {
    for (int gap = 16; gap; gap >>= 1) {
        Entry other{__shfl_xor_sync(WARP, entry.distance, gap), __shfl_xor_sync(WARP, entry.place, gap)};
        if (other.before(entry)) entry = other;
    }
    return entry;
}

// A warp lists the m least of one line of k distances. Each lane stands for every 32nd place, and
// only the places of the lane that has just won need another look.
KERNEL list_least(const Row* distances, Index n_rows, Index k, Index m, int* nearest, Row* least) {
    const Index row = thread_index() / 32;
    const int lane = threadIdx.x % 32;
    if (row >= n_rows) return;
    auto next = [&](int first, int step, Entry last) {
        Entry best{(Row)INFINITE, -1};
        for (int place = first; place < k; place += step) {
            Entry entry{distances[row * k + place], place};
            if (last.before(entry) && entry.before(best)) best = entry;
        }
        return best;
    };
    Entry own = next(lane, 32, {-1, 0});
    for (int rank = 0; rank < m; rank++) {
        Entry won = first_of_warp(own);
        if (lane == 0) nearest[row * m + rank] = won.place, least[row * m + rank] = won.distance;
        if (won.place < 0) continue;
        Entry heir = first_of_warp(next(won.place % 32 + 32 * lane, 1024, won));
        if (lane == won.place % 32) own = heir;
    }
}
