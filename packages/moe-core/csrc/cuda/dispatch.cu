// Routing, and moving tokens to and from their experts' rows. References: ops/route.py and ops/dispatch.py.
//
// These only move memory, so the lanes of a warp read neighbouring elements.
#include "device.cuh"

namespace moe::cuda {
namespace {

// The row of a token's copy, or -1 for padding. A kernel cannot raise, so a slot outside the rows counts as padding.
__device__ Index slot_of(const Index* slots, Index pair, Index rows) {
  const Index slot = slots ? slots[pair] : pair;
  return slot < rows ? slot : -1;
}

// One thread per token: there are few experts.
__global__ void route_kernel(const float* logits, float* probabilities, float* weights, Index* experts, Index tokens,
                             Index count, Index chosen) {
  const Index token = static_cast<Index>(blockIdx.x) * THREADS + threadIdx.x;
  if (token >= tokens) return;
  const float* scores = logits + token * count;
  Index* best = experts + token * chosen;

  for (Index rank = 0; rank < chosen; ++rank) {
    Index winner = -1;
    for (Index expert = 0; expert < count; ++expert) {
      bool taken = false;
      for (Index earlier = 0; earlier < rank; ++earlier) taken |= best[earlier] == expert;
      if (!taken && (winner < 0 || scores[expert] > scores[winner])) winner = expert;
    }
    best[rank] = winner;
  }

  const float peak = scores[best[0]];
  float total = 0, total_chosen = 0;
  for (Index expert = 0; expert < count; ++expert) total += expf(scores[expert] - peak);
  for (Index rank = 0; rank < chosen; ++rank) total_chosen += expf(scores[best[rank]] - peak);

  for (Index expert = 0; expert < count; ++expert) {
    probabilities[token * count + expert] = expf(scores[expert] - peak) / total;
  }
  for (Index rank = 0; rank < chosen; ++rank) {
    weights[token * chosen + rank] = expf(scores[best[rank]] - peak) / total_chosen;
  }
}

// One warp per copy of a token.
__global__ void permute_kernel(Reals hidden, const Index* slots, Reals rows, Index pairs, Index chosen, Index height,
                               Index width) {
  const Index pair = global_warp();
  if (pair >= pairs) return;
  const Index slot = slot_of(slots, pair, height);
  if (slot < 0) return;

  for (Index i = lane(); i < width; i += WARP) rows.set(slot * width + i, hidden[pair / chosen * width + i]);
}

// One thread per output element, so that a single token still fills several warps.
__global__ void combine_kernel(Reals rows, const Index* slots, const float* weights, Reals output, Index tokens,
                               Index chosen, Index height, Index width) {
  const Index element = static_cast<Index>(blockIdx.x) * THREADS + threadIdx.x;
  if (element >= tokens * width) return;
  const Index token = element / width, column = element % width;

  float sum = 0;
  for (Index pair = token * chosen; pair < (token + 1) * chosen; ++pair) {
    const Index slot = slot_of(slots, pair, height);
    if (slot >= 0) sum += weights[pair] * rows[slot * width + column];
  }
  output.set(element, sum);
}

// One warp per copy of a token. The gradients arrive zeroed.
__global__ void combine_backward_kernel(Reals grad, Reals rows, const Index* slots, const float* weights,
                                        Reals grad_rows, float* grad_weights, Index pairs, Index chosen, Index height,
                                        Index width) {
  const Index pair = global_warp();
  if (pair >= pairs) return;
  const Index slot = slot_of(slots, pair, height);
  if (slot < 0) return;

  float sum = 0;
  for (Index i = lane(); i < width; i += WARP) {
    const float incoming = grad[pair / chosen * width + i];
    sum += incoming * rows[slot * width + i];
    grad_rows.set(slot * width + i, weights[pair] * incoming);
  }

  sum = warp_sum(sum);
  if (lane() == 0) grad_weights[pair] = sum;
}

}  // namespace

void route(int device, Stream stream, Tensor logits, Tensor probabilities, Tensor weights, Tensor experts) {
  check_route(logits, probabilities, weights, experts);
  launch(device, stream, logits.shape[0], route_kernel, logits.as<float>(), probabilities.as<float>(),
         weights.as<float>(), experts.as<Index>(), logits.shape[0], logits.shape[1], experts.shape[1]);
}

void permute(int device, Stream stream, Tensor hidden, Tensor slots, Tensor rows) {
  check_permute(hidden, slots, rows);
  launch(device, stream, slots.size() * WARP, permute_kernel, Reals(hidden), slots.as<Index>(), Reals(rows),
         slots.size(), slots.shape[1], rows.shape[0], rows.shape[1]);
}

void combine(int device, Stream stream, Tensor rows, Tensor slots, Tensor weights, Tensor output) {
  check_combine(rows, slots, weights, output);
  launch(device, stream, output.size(), combine_kernel, Reals(rows), slots.as<Index>(), weights.as<float>(),
         Reals(output), weights.shape[0], weights.shape[1], rows.shape[0], rows.shape[1]);
}

void combine_backward(int device, Stream stream, Tensor grad, Tensor rows, Tensor slots, Tensor weights,
                      Tensor grad_rows, Tensor grad_weights) {
  check_combine_backward(grad, rows, slots, weights, grad_rows, grad_weights);
  launch(device, stream, weights.size() * WARP, combine_backward_kernel, Reals(grad), Reals(rows), slots.as<Index>(),
         weights.as<float>(), Reals(grad_rows), grad_weights.as<float>(), weights.size(), weights.shape[1],
         rows.shape[0], rows.shape[1]);
}

}  // namespace moe::cuda
