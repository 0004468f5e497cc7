// What every CUDA kernel uses. Layouts are those of the CPU kernels, and all arithmetic is fp32. There are no atomics,
// so results repeat exactly.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include "../checks.h"
#include "kernels.h"

namespace moe::cuda {

constexpr int WARP = 32;
constexpr int WARPS = 8;
constexpr int THREADS = WARP * WARPS;

// A real tensor of either dtype. The branch is the same for every thread, so it costs next to nothing.
struct Reals {
  void* data;
  bool narrow;

  explicit Reals(const Tensor& tensor) : data(tensor.data), narrow(tensor.dtype == Dtype::bfloat16) {}

  __device__ float operator[](Index i) const {
    return narrow ? __bfloat162float(static_cast<const __nv_bfloat16*>(data)[i]) : static_cast<const float*>(data)[i];
  }

  __device__ void set(Index i, float value) const {
    if (narrow) {
      static_cast<__nv_bfloat16*>(data)[i] = __float2bfloat16(value);
    } else {
      static_cast<float*>(data)[i] = value;
    }
  }
};

// Eight neighbours, which are read 16 bytes at a time.
template <class T>
struct alignas(16) Eight {
  T values[8];
  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
};

// The `count` numbers at `source`, at most eight, then zeros. With `Packed`, rows are whole aligned eights.
template <bool Packed, class T>
__device__ Eight<T> load_eight(const T* source, Index count) {
  Eight<T> eight{};
  if constexpr (Packed) {
    if (count > 0) eight = *reinterpret_cast<const Eight<T>*>(source);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i < count) eight.values[i] = source[i];
    }
  }
  return eight;
}

// Calls visit(T{}) with the tensor's element type.
template <class Visit>
void with_type(const Tensor& tensor, Visit visit) {
  tensor.dtype == Dtype::bfloat16 ? visit(__nv_bfloat16{}) : visit(float{});
}

inline bool is_packed(const Tensor& tensor) {
  return tensor.shape[tensor.rank - 1] % 8 == 0 && reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0;
}

// The sum over each run of `lanes` lanes, a power of two.
__device__ inline float warp_sum(float value, int lanes = WARP) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline Index global_warp() { return static_cast<Index>(blockIdx.x) * WARPS + threadIdx.x / WARP; }

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class Kernel, class... Arguments>
void launch(int device, Stream stream, Index threads, Kernel kernel, Arguments... arguments) {
  if (threads == 0) return;
  check(cudaSetDevice(device));

  const unsigned blocks = static_cast<unsigned>((threads + THREADS - 1) / THREADS);
  kernel<<<blocks, THREADS, 0, reinterpret_cast<cudaStream_t>(stream)>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace moe::cuda
