// One query per row attends to that row's memory, after its own key and value are stored. Reference: ops/attend.py.
//
// One row has too few heads to fill a GPU, so the memory is split among many blocks. Each leaves a partial softmax,
// [mixed values, peak, total], and a second kernel merges those.
#include "device.cuh"

namespace moe::cuda {
namespace {

constexpr int MAX_HEAD_SIZE = 8 * WARP;
constexpr int IN_FLIGHT = 4;

// Stands for the peak of no scores. Unlike infinity, it can be subtracted from itself.
constexpr float NO_PEAK = -1e30f;

struct Memory {
  const Index *lengths, *pinned;
  Index groups, capacity, size;
  Window window;
};

// One block per row, query head and split. A team of `lanes` lanes reads one slot, eight numbers to a lane.
template <class T, bool Packed>
__global__ void attend_kernel(Reals heads, T* keys, T* values, Memory memory, float* partials, int query_heads,
                              int splits, int lanes) {
  __shared__ float peaks[THREADS], totals[THREADS], mixes[8 * THREADS];

  const int split = blockIdx.x % splits, head = blockIdx.x / splits % query_heads;
  const Index row = blockIdx.x / splits / query_heads, size = memory.size, ring = memory.window.ring;
  const Index group = head / (query_heads / memory.groups), first_head = row * (query_heads + 2 * memory.groups);
  keys += (row * memory.groups + group) * memory.capacity * size;
  values += (row * memory.groups + group) * memory.capacity * size;

  // Clamped, so that wrong counters cannot lead outside the memory.
  const Index prefix = max(Index{0}, min(memory.pinned[row], memory.capacity - ring));
  const Span span = memory.window.at(max(Index{0}, memory.lengths[row] - prefix));
  const Index seen = prefix + span.slots, share = (seen + splits - 1) / splits;
  const Index begin = split * share, end = min(seen, begin + share);

  // Only the block that reads the new token stores it. Query heads that share it store the same numbers.
  if (end == seen && begin < end && threadIdx.x < size) {
    const Index key = (first_head + query_heads + group) * size + threadIdx.x;
    keys[span.newest * size + threadIdx.x] = static_cast<T>(heads[key]);
    values[span.newest * size + threadIdx.x] = static_cast<T>(heads[key + memory.groups * size]);
  }
  __syncthreads();

  const int team = threadIdx.x / lanes, teams = THREADS / lanes, column = threadIdx.x % lanes * 8;
  float query[8], mixed[8] = {}, peak = NO_PEAK, total = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const Index element = (first_head + head) * size + column + i;
    query[i] = column + i < size ? heads[element] * rsqrtf(static_cast<float>(size)) : 0;
  }

  for (Index first = begin; first < end; first += teams * IN_FLIGHT) {
    Eight<T> key[IN_FLIGHT], value[IN_FLIGHT];
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; ++n) {
      const Index nth = first + n * teams + team, unwrapped = span.oldest + nth - prefix;
      const Index slot = nth < prefix ? ring + nth : unwrapped - (unwrapped >= ring ? ring : 0);
      const Index count = nth < end ? size - column : 0;
      key[n] = load_eight<Packed>(keys + slot * size + column, count);
      value[n] = load_eight<Packed>(values + slot * size + column, count);
    }

#pragma unroll
    for (int n = 0; n < IN_FLIGHT; ++n) {
      float score = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) score += query[i] * key[n][i];
      score = warp_sum(score, lanes);
      if (first + n * teams + team >= end) continue;

      const float new_peak = fmaxf(peak, score), fade = __expf(peak - new_peak), weight = __expf(score - new_peak);
      peak = new_peak;
      total = total * fade + weight;
#pragma unroll
      for (int i = 0; i < 8; ++i) mixed[i] = mixed[i] * fade + weight * value[n][i];
    }
  }

  if (column == 0) peaks[team] = peak, totals[team] = total;
#pragma unroll
  for (int i = 0; i < 8; ++i) mixes[8 * threadIdx.x + i] = mixed[i];
  __syncthreads();
  if (threadIdx.x >= size) return;

  float sum = 0;
  total = 0;
  for (int other = 0; other < teams; ++other) peak = fmaxf(peak, peaks[other]);
  for (int other = 0; other < teams; ++other) {
    const float fade = __expf(peaks[other] - peak);
    total += fade * totals[other];
    sum += fade * mixes[8 * lanes * other + threadIdx.x];
  }

  float* partial = partials + blockIdx.x * (size + 2);
  partial[threadIdx.x] = sum;
  if (threadIdx.x == 0) partial[size] = peak, partial[size + 1] = total;
}

// One warp per output, whose lanes share the splits.
__global__ void merge_kernel(const float* partials, Reals output, Index outputs, int splits, Index size) {
  if (global_warp() >= outputs) return;
  const Index column = global_warp() % size;
  partials += global_warp() / size * splits * (size + 2);

  float peak = NO_PEAK, sum = 0, total = 0;
  for (int split = lane(); split < splits; split += WARP) peak = fmaxf(peak, partials[split * (size + 2) + size]);
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, distance));
  }

  for (int split = lane(); split < splits; split += WARP) {
    const float* partial = partials + split * (size + 2);
    const float fade = __expf(partial[size] - peak);
    sum += fade * partial[column];
    total += fade * partial[size + 1];
  }

  const float result = warp_sum(sum) / warp_sum(total);
  if (lane() == 0) output.set(global_warp(), result);
}

}  // namespace

void attend(int device, Stream stream, Tensor heads, Tensor keys, Tensor values, Tensor lengths, Tensor pinned,
            Index horizon, Index ring, Index segment, Index kept, Tensor output, Tensor partials) {
  const Window window{horizon, ring, segment, kept};
  check_attend(heads, keys, values, lengths, pinned, window, output);
  require(keys.is_real() && heads.shape[0] == keys.shape[0], "attend: a GPU takes one token for each row, and no int8");

  const Index rows = keys.shape[0], size = keys.shape[3];
  const int query_heads = output.shape[1], splits = partials.shape[2];
  require(size <= MAX_HEAD_SIZE, "attend: the CUDA kernel takes heads of at most 256 numbers");
  require(splits > 0 && partials.floats({rows, query_heads, splits, size + 2}), "attend: the partials do not match");

  int lanes = 1;
  while (8 * lanes < size) lanes *= 2;
  const Memory memory{lengths.as<Index>(), pinned.as<Index>(), keys.shape[1], keys.shape[2], size, window};

  with_type(keys, [&](auto element) {
    using T = decltype(element);
    const auto kernel = is_packed(keys) && is_packed(values) ? attend_kernel<T, true> : attend_kernel<T, false>;
    launch(device, stream, rows * query_heads * splits * THREADS, kernel, Reals(heads), keys.as<T>(), values.as<T>(),
           memory, partials.as<float>(), query_heads, splits, lanes);
  });
  launch(device, stream, output.size() * WARP, merge_kernel, partials.as<float>(), Reals(output), output.size(), splits,
         size);
}

}  // namespace moe::cuda
