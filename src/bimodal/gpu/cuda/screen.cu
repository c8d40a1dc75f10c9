// Scores x·c - ‖c‖² / 2 of float16 rows and centres on tensor cores. The highest is the nearest.
// No score reaches memory: a block keeps its rows and runs through all centres, tile by tile.
//
// A block is WARPS_DOWN x WARPS_ACROSS warps, each with DOWN x 16 rows and ACROSS x 8 centres.
// DEPTH features at a time pass through STAGES buffers in shared memory.

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int ROWS = 16 * DOWN * WARPS_DOWN, CENTERS = 8 * ACROSS * WARPS_ACROSS;
constexpr int CHUNKS = DEPTH / 8;  // of 16 bytes, in a line of a buffer
constexpr int LINES = THREADS / CHUNKS;  // that a block copies at once
constexpr int STAGE_BYTES = (ROWS + CENTERS) * DEPTH * 2;
constexpr float LOWEST = -3e38f;

// Chunks are shuffled so that the same chunk of eight lines in a run falls in different banks.
__device__ inline int place(int line, int chunk) {
    return 16 * (line * CHUNKS + (chunk ^ (line / (8 / CHUNKS) % CHUNKS)));
}

// Each thread sees 2 DOWN rows, and of each tile the centres first_center() + 8 j + {0, 1}.
__device__ inline Index own_row(int i) {
    return (Index)blockIdx.x * ROWS + threadIdx.x / 32 / WARPS_ACROSS * 16 * DOWN + 8 * i
        + threadIdx.x % 32 / 4;
}

__device__ inline int first_center(int tile) {
    return tile * CENTERS + threadIdx.x / 32 % WARPS_ACROSS * 8 * ACROSS + threadIdx.x % 4 * 2;
}

// Calls visit(tile, i, scores) for each tile and own row. `picks`, if given, chooses the rows.
template <class Visit>
__device__ inline void score(const Half* rows, const int* picks, Index n_rows, const Half* centers,
                             const float* halves, int n_tiles, int width, Visit visit) {
    char* buffers = shared_memory();
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int line = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
    unsigned sources[ROWS / LINES];  // in chunks
    EACH(i, ROWS / LINES) {
        Index row = min((Index)blockIdx.x * ROWS + line + i * LINES, n_rows - 1);
        sources[i] = (picks ? picks[row] : row) * (width / 8) + chunk;
    }
    int next_tile = 0, next_feature = 0, writing = 0, reading = 0;
    auto fetch = [&]() {
        if (next_tile < n_tiles) {
            char* target = buffers + writing * STAGE_BYTES + place(line, chunk);
            const Half* center =
                centers + (Index)(next_tile * CENTERS + line) * width + next_feature + 8 * chunk;
            EACH(i, ROWS / LINES)
                start_copy(target + i * LINES * DEPTH * 2, (uint4*)(rows + next_feature) + sources[i]);
            EACH(i, CENTERS / LINES)
                start_copy(target + (ROWS + i * LINES) * DEPTH * 2, center + i * LINES * width);
            next_feature += DEPTH;
            if (next_feature == width) next_feature = 0, next_tile++;
        }
        commit_copies();
        writing = writing + 1 == STAGES ? 0 : writing + 1;
    };
    EACH(stage, STAGES - 1) fetch();

    const int a_line = warp / WARPS_ACROSS * 16 * DOWN + lane % 16;
    const int b_line = ROWS + warp % WARPS_ACROSS * 8 * ACROSS + lane / 16 * 8 + lane % 8;
    for (int tile = 0; tile < n_tiles; tile++) {
        float sums[DOWN][ACROSS][4] = {};
        float2 half[ACROSS];
        EACH(j, ACROSS) half[j] = *(const float2*)(halves + first_center(tile) + 8 * j);
        for (int feature = 0; feature < width; feature += DEPTH) {
            await_copies<STAGES - 2>();
            __syncthreads();
            const char* buffer = buffers + reading * STAGE_BYTES;
            reading = reading + 1 == STAGES ? 0 : reading + 1;
            EACH(step, DEPTH / 16) {
                unsigned a[DOWN][4], b[ACROSS / 2][4];
                const char* a_start = buffer + place(a_line, 2 * step + lane / 16);
                const char* b_start = buffer + place(b_line, 2 * step + lane / 8 % 2);
                EACH(i, DOWN) load_matrices(a[i], a_start + i * 16 * DEPTH * 2);
                EACH(j, ACROSS / 2) load_matrices(b[j], b_start + j * 16 * DEPTH * 2);
                EACH(j, ACROSS) EACH(i, DOWN)
                    add_product(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
                if (step == 0) fetch();
            }
        }
        EACH(i, 2 * DOWN) {
            float scores[2 * ACROSS];
            EACH(j, ACROSS) {
                scores[2 * j] = sums[i / 2][j][i % 2 * 2] - half[j].x;
                scores[2 * j + 1] = sums[i / 2][j][i % 2 * 2 + 1] - half[j].y;
            }
            visit(tile, i, scores);
        }
    }
}

// For each column of warps and each row: the best score, the second best, and the best's centre.
KERNEL __launch_bounds__(THREADS)
best_two(const Half* rows, Index n_rows, const Half* centers, const float* halves, Index n_tiles,
         Index width, float* found) {
    float best[2 * DOWN], second[2 * DOWN];
    int best_tile[2 * DOWN];
    EACH(i, 2 * DOWN) best[i] = second[i] = LOWEST, best_tile[i] = 0;
    score(rows, nullptr, n_rows, centers, halves, n_tiles, width,
          [&](int tile, int i, const float (&scores)[2 * ACROSS]) {
        float before = best[i];
        EACH(j, 2 * ACROSS) {
            // A score carries its place in its last four bits, so that no index need be tracked.
            float tagged = __int_as_float((__float_as_int(scores[j]) & ~15) | j);
            second[i] = larger(second[i], smaller(best[i], tagged));
            best[i] = larger(best[i], tagged);
        }
        if (best[i] != before) best_tile[i] = tile;
    });
    found += threadIdx.x / 32 % WARPS_ACROSS * 3 * n_rows;
    EACH(i, 2 * DOWN) {
        int tag = __float_as_int(best[i]) & 15;
        int label = first_center(best_tile[i]) + tag / 2 * 8 + tag % 2;
        for (int gap = 1; gap < 4; gap *= 2) {
            float other = __shfl_xor_sync(WARP, best[i], gap);
            float other_second = __shfl_xor_sync(WARP, second[i], gap);
            int other_label = __shfl_xor_sync(WARP, label, gap);
            second[i] = fmaxf(fmaxf(second[i], other_second), fminf(best[i], other));
            if (other > best[i]) best[i] = other, label = other_label;
        }
        if (Index row = own_row(i); row < n_rows && threadIdx.x % 4 == 0) {
            found[row] = best[i];
            found[n_rows + row] = second[i];
            found[2 * n_rows + row] = __int_as_float(label);
        }
    }
}

// For each column of warps and each row: the centre, other than its own, for which the squared
// distance times the centre's factor is least.
KERNEL __launch_bounds__(THREADS)
best_other(const Half* rows, Index n_rows, const Half* centers, const float* halves, Index n_tiles,
           Index width, const float* row_halves, const int* labels, const float* factors,
           int* others) {
    float least[2 * DOWN];
    int choice[2 * DOWN];
    EACH(i, 2 * DOWN) least[i] = 1e30f, choice[i] = -1;
    score(rows, nullptr, n_rows, centers, halves, n_tiles, width,
          [&](int tile, int i, const float (&scores)[2 * ACROSS]) {
        Index row = min(own_row(i), n_rows - 1);
        EACH(j, 2 * ACROSS) {
            int center = first_center(tile) + j / 2 * 8 + j % 2;
            float cost = fabsf(row_halves[row] - scores[j]) * factors[center];
            if (cost < least[i] && center != labels[row]) least[i] = cost, choice[i] = center;
        }
    });
    EACH(i, 2 * DOWN) {
        for (int gap = 1; gap < 4; gap *= 2) {
            float cost = __shfl_xor_sync(WARP, least[i], gap);
            int center = __shfl_xor_sync(WARP, choice[i], gap);
            if (cost < least[i]) least[i] = cost, choice[i] = center;
        }
        if (own_row(i) < n_rows && threadIdx.x % 4 == 0)
            others[own_row(i) * WARPS_ACROSS + threadIdx.x / 32 % WARPS_ACROSS] = choice[i];
    }
}

// One bit for each picked row and each centre: whether its score reaches the row's floor.
KERNEL __launch_bounds__(THREADS)
mark_rivals(const Half* rows, const int* picks, const float* floors, Index n_rows,
            const Half* centers, const float* halves, Index n_tiles, Index width, unsigned* marks) {
    float least[2 * DOWN];
    EACH(i, 2 * DOWN) least[i] = floors[min(own_row(i), n_rows - 1)];
    score(rows, picks, n_rows, centers, halves, n_tiles, width,
          [&](int tile, int i, const float (&scores)[2 * ACROSS]) {
        EACH(word, ACROSS / 4) {
            unsigned bits = 0;
            EACH(j, 8) bits |= (unsigned)(scores[8 * word + j] >= least[i]) << (j / 2 * 8 + j % 2);
            bits = team_sum(bits << threadIdx.x % 4 * 2, 4);
            if (own_row(i) < n_rows && threadIdx.x % 4 == 0)
                marks[(own_row(i) * n_tiles * CENTERS + first_center(tile)) / 32 + word] = bits;
        }
    });
}
