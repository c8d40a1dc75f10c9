// The instructions that CUDA C++ has no words for. The kernels need no header of the toolkit.

struct Half { unsigned short bits; };

__device__ inline float from_half(Half value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

__device__ inline Half to_half(float value) {
    Half narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    return narrow;
}

// CuPy compiles with subnormal floats flushed to zero, which a plain cast would obey.
__device__ inline double widen(float value) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
}

// Likewise fmaxf and fminf, which would lose the last bits of a zero.
__device__ inline float larger(float one, float other) {
    asm("max.f32 %0, %0, %1;" : "+f"(one) : "f"(other));
    return one;
}

__device__ inline float smaller(float one, float other) {
    asm("min.f32 %0, %0, %1;" : "+f"(one) : "f"(other));
    return one;
}

__device__ inline char* shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}

// Copy 16 bytes from global to shared memory in the background.
__device__ inline void start_copy(char* target, const void* source) {
    unsigned address = __cvta_generic_to_shared(target);
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source));
#else
    *(uint4*)target = *(const uint4*)source;
#endif
}

__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

template <int PENDING> __device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four 8 x 8 matrices of halves, of which each lane points to one line.
__device__ inline void load_matrices(unsigned (&out)[4], const char* line) {
    unsigned address = __cvta_generic_to_shared(line);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3]) : "r"(address));
}

// sums (16 x 8) += a (16 x 16) times b (16 x 8), on tensor cores.
__device__ inline void add_product(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
