// A team is 1, 2, 4 ... or 32 lanes of a warp that share a row, eight features to a lane at a time.
// `Row` is the type of the rows' values: Half, float or double.

typedef long long Index;
typedef unsigned long long Bits;

#define KERNEL extern "C" __global__ void
#define UNROLLED _Pragma("unroll")
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define WARP 0xffffffffu
#define INFINITE __longlong_as_double(0x7ff0000000000000ll)

__device__ inline double widen(Half value) { return widen(from_half(value)); }
__device__ inline double widen(double value) { return value; }
template <class T> __device__ inline void convert(T value, double& out) { out = widen(value); }
__device__ inline void convert(float value, float& out) { out = value; }

__device__ inline Index thread_index() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

// Lanes past the last row repeat it, so that whole warps reach every shuffle.
struct Team {
    Index row;
    int first, step;  // this lane's features start at first, first + step, ...
    bool real, leads;

    __device__ Team(Index n_rows, int size) {
        row = thread_index() >> (__ffs(size) - 1);
        first = 8 * (threadIdx.x & (size - 1));
        step = 8 * size;
        real = row < n_rows;
        leads = real && first == 0;
        row = real ? row : n_rows - 1;
    }
};

template <class T> __device__ inline T team_sum(T value, int size) {
    for (int gap = size >> 1; gap; gap >>= 1) value += __shfl_xor_sync(WARP, value, gap);
    return value;
}

// The sum over the lanes that have the same place in their teams.
template <class T> __device__ inline T across_teams(T value, int size) {
    for (int gap = 16; gap >= size; gap >>= 1) value += __shfl_xor_sync(WARP, value, gap);
    return value;
}

// Eight values from `first` on, and zeros past the end of the row.
template <class T, class Out>
__device__ inline void load_eight(const T* row, int first, int width, Out (&out)[8]) {
    if (first + 8 <= width && (Bits)(row + first) % 16 == 0) {
        union { uint4 words[sizeof(T) / 2]; T values[8]; } loaded;
        EACH(i, sizeof(T) / 2) loaded.words[i] = ((const uint4*)(row + first))[i];
        EACH(i, 8) convert(loaded.values[i], out[i]);
    } else {
        EACH(i, 8) convert(first + i < width ? row[first + i] : T{}, out[i]);
    }
}

// In float64, by a team. Every lane gets the result.
template <class T, class U>
__device__ inline double squared_distance(const T* row, const U* center, int width, int size) {
    double sum = 0, x[8], c[8];
    for (int first = 8 * (threadIdx.x & (size - 1)); first < width; first += 8 * size) {
        load_eight(row, first, width, x);
        load_eight(center, first, width, c);
        EACH(i, 8) sum += (x[i] - c[i]) * (x[i] - c[i]);
    }
    return team_sum(sum, size);
}

// Draw number `place` of the SplitMix64 stream that starts at `seed`, in [0, 1).
__device__ inline double uniform(Bits seed, Index place) {
    Bits bits = seed + (place + 1) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    return ((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}
