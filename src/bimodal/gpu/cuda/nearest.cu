// Around the screen: rounding to float16, bounding what that hides, and settling in float64.
//
// A frame is an origin, then how far the centres reach from it. Rows are screened at
// (row - origin) * scale, where the scale is a power of two.

// Centres stay under 2^8, which leaves float16 room for farther rows and for nearer centres.
__device__ inline double frame_scale(const double* frame, int width) {
    int exponent = (__double_as_longlong(frame[width]) >> 52) - 1022;
    exponent = frame[width] > 0 ? max(min(8 - exponent, 1000), -1000) : 0;
    return __longlong_as_double((Index)(1023 + exponent) << 52);
}

// A warp takes each feature's median over 32 centres: an origin that far centres do not drag away.
KERNEL find_origin(const Row* centers, Index k, Index width, double* frame) {
    Index feature = thread_index() / 32;
    int lane = threadIdx.x % 32, rank = 0;
    if (feature >= width) return;
    double value = widen(centers[lane * k / 32 * width + feature]);
    for (int other = 0; other < 32; other++) {
        double its = __shfl_sync(WARP, value, other);
        rank += its < value || (its == value && other < lane);
    }
    if (rank == 16) frame[feature] = value;
    if (thread_index() == 0) frame[width] = 0;
}

KERNEL find_reach(const Row* centers, Index k, Index width, double* frame) {
    Index center = thread_index() / 32;
    if (center >= k) return;
    double reach = 0;
    for (int feature = threadIdx.x % 32; feature < width; feature += 32)
        reach = fmax(reach, fabs(widen(centers[center * width + feature]) - frame[feature]));
    for (int gap = 16; gap; gap >>= 1) reach = fmax(reach, __shfl_xor_sync(WARP, reach, gap));
    // Positive floats are ordered like their bits.
    if (threadIdx.x % 32 == 0) atomicMax((Bits*)frame + width, (Bits)__double_as_longlong(reach));
}

// What stands in place of half the squared norm for rows that cannot be screened.
constexpr float HOLDS_NAN = -1, HOLDS_INFINITY = -2, TOO_FAR = -3;

// Rows in the frame as float16, padded with zeros to `stride`, and half their squared norms.
KERNEL narrow_rows(const Row* rows, Index n_rows, Index width, Index size, const double* frame,
                   Index stride, Half* narrow, float* halves) {
    Team team(n_rows, size);
    double scale = frame_scale(frame, width), x[8], origin[8];
    float norm = 0;
    for (int first = team.first; first < stride; first += team.step) {
        load_eight(rows + team.row * width, first, width, x);
        load_eight(frame, first, width, origin);
        union { uint4 word; Half values[8]; } out;
        EACH(i, 8) {
            out.values[i] = to_half((float)((x[i] - origin[i]) * scale));
            norm += from_half(out.values[i]) * from_half(out.values[i]);
        }
        if (team.real) *(uint4*)(narrow + team.row * stride + first) = out.word;
    }
    norm = team_sum(norm, size) / 2;
    if (__any_sync(WARP, !isfinite(norm))) {
        bool has_nan = false, has_infinity = false;
        for (int first = team.first; first < stride && !isfinite(norm); first += team.step) {
            load_eight(rows + team.row * width, first, width, x);
            EACH(i, 8) has_nan |= isnan(x[i]), has_infinity |= fabs(x[i]) > LARGEST;
            if (team.real) *(uint4*)(narrow + team.row * stride + first) = make_uint4(0, 0, 0, 0);
        }
        int faults = team_sum(has_nan + 64 * has_infinity, size);
        if (!isfinite(norm)) norm = faults >= 64 ? HOLDS_INFINITY : faults ? HOLDS_NAN : TOO_FAR;
    }
    if (team.leads) halves[team.row] = norm;
}

// From a row's score for a centre to bounds on their true distance, in the frame.
//
// Let x and c be the rounded row and centre, at distance D, so that ‖c‖ <= ‖x‖ + D. Sums in float32
// miss D² by at most sloppy (‖x‖ + ‖c‖)² <= sloppy (6 ‖x‖² + 3 D²), even though tensor cores
// truncate. Rounding moved each of x and c by at most ROUNDING of its norm, plus the subnormals' step.
struct Bounds {
    static constexpr float ROUNDING = 1.02f * 0x1p-11f;
    float norm, sloppy, moved;

    __device__ Bounds(float half, int stride) {
        norm = 2 * half;
        sloppy = (stride + 64) * 0x1p-22f;
        moved = 2 * ROUNDING * sqrtf(norm) + sqrtf((float)stride) * 0x1p-23f;
    }
    __device__ float squared(float score) const { return norm - 2 * score; }
    __device__ float low(float score) const {
        float least = (squared(score) - 6 * sloppy * norm) / (1 + 3 * sloppy);
        return sqrtf(fmaxf(least, 0)) * (1 - ROUNDING) - moved;
    }
    __device__ float high(float score) const {
        float most = (squared(score) + 6 * sloppy * norm) / fmaxf(1 - 3 * sloppy, 0);
        return sqrtf(fmaxf(most, 0)) * (1 + ROUNDING) + moved;
    }
    // Any centre that scores less is farther than `distance`.
    __device__ float floor(float distance) const {
        float rounded = (distance + moved) / (1 - ROUNDING);
        return (norm - rounded * rounded * (1 + 3 * sloppy) - 6 * sloppy * norm) / 2;
    }
};

// Accept the screen's label where the bounds prove it, and list the other rows as unsure.
// `report` counts those rows, then the rows that hold an infinity.
KERNEL judge_rows(const Row* rows, Index n_rows, Index width, Index size, const double* centers,
                  Index k, const double* frame, Index stride, const float* halves,
                  const float* found, Index n_found, int* labels, double* distances,
                  double* margins, int* unsure, float* floors, int* report) {
    Team team(n_rows, size);
    const Index row = team.row;
    float half = halves[row], best = -3e38f, second = -3e38f;
    int label = 0;
    for (int column = 0; column < n_found; column++, found += 3 * n_rows) {
        second = fmaxf(fmaxf(second, found[n_rows + row]), fminf(best, found[row]));
        if (found[row] > best) best = found[row], label = __float_as_int(found[2 * n_rows + row]);
    }
    Bounds bounds(fmaxf(half, 0), stride);
    float high = half == TOO_FAR ? (float)INFINITE : bounds.high(best);
    float margin = k > 1 ? bounds.low(second) - high : (float)INFINITE;
    double unit = 1 / frame_scale(frame, width), distance = bounds.squared(best) * unit * unit;
    bool sure = half >= 0 && margin > 0, blurred = sure && high > 1.02f * bounds.low(best);
    if (__any_sync(WARP, blurred)) {
        double exact =
            squared_distance(rows + row * width, centers + label * width, blurred ? width : 0, size);
        if (blurred) distance = exact;
    }
    if (!team.leads) return;
    if (half == HOLDS_NAN || half == HOLDS_INFINITY) {
        labels[row] = (int)half, distances[row] = 0, margins[row] = INFINITE;
        if (half == HOLDS_INFINITY) atomicAdd(report + 1, 1);
    } else if (sure) {
        labels[row] = label, distances[row] = distance, margins[row] = margin * unit;
    } else {
        int place = atomicAdd(report, 1);  // in any order: each row is settled by itself
        unsure[place] = row, floors[place] = bounds.floor(high), margins[row] = high * unit;
    }
}

__device__ inline bool comes_first(const double* one, const double* other, int width) {
    for (int feature = 0; feature < width; feature++)
        if (one[feature] != other[feature]) return one[feature] < other[feature];
    return false;
}

// A warp compares one unsure row with its marked centres. Its margin arrives as a distance within
// which all centres are marked. An exact tie goes to the smaller coordinates, as on the CPU.
KERNEL settle_rows(const Row* rows, Index width, const double* centers, Index k, const int* unsure,
                   Index n_unsure, const unsigned* marks, Index n_words, int* labels,
                   double* distances, double* margins) {
    Index place = thread_index() / 32;
    if (place >= n_unsure) return;
    Index row = unsure[place], label = -1;
    double best = INFINITE, second = INFINITE, beyond = margins[row];
    for (int start = 0; start < n_words; start += 32) {
        int word = start + threadIdx.x % 32;
        unsigned own = word < n_words ? marks[place * n_words + word] : 0;
        for (unsigned lanes = __ballot_sync(WARP, own != 0); lanes; lanes &= lanes - 1) {
            int lane = __ffs(lanes) - 1;
            for (unsigned bits = __shfl_sync(WARP, own, lane); bits; bits &= bits - 1) {
                Index center = 32 * (start + lane) + __ffs(bits) - 1;
                if (center >= k) break;
                const double* at = centers + center * width;
                double distance = squared_distance(rows + row * width, at, width, 32);
                if (label < 0 || distance < best
                    || (distance == best && comes_first(at, centers + label * width, width)))
                    second = best, best = distance, label = center;
                else
                    second = fmin(second, distance);
            }
        }
    }
    if (threadIdx.x % 32 == 0) {
        labels[row] = label, distances[row] = best;
        margins[row] = fmax(fmin(sqrt(second), beyond) - sqrt(best), 0.0);
    }
}

KERNEL own_distances(const Row* rows, Index n_rows, Index width, Index size, const int* labels,
                     const double* centers, double* out) {
    Team team(n_rows, size);
    Index label = max(labels[team.row], 0);
    double distance = squared_distance(rows + team.row * width, centers + label * width, width, size);
    if (team.leads) out[team.row] = labels[team.row] < 0 ? INFINITE - INFINITE : sqrt(distance);
}
