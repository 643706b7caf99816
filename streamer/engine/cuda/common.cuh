// What every file of the engine's kernels starts with, after numbers.cuh and random.cuh.
// REAL is float32 or float64, and THREADS the size of a block. Steps and offsets count elements.

using real = REAL;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

INLINE int64 thread_number() { return int64(blockIdx.x) * THREADS + threadIdx.x; }
