// Routing, and moving tokens to their experts and back. References: ops/route.py and ops/dispatch.py.
//
// `slots` is [tokens, chosen]: the row of each token's copy in the expert-sorted matrix, or -1 for padding. Every
// kernel walks tokens, so each output row has one writer: one pass, no atomics and no temporary copies.
#pragma once

#include "../checks.h"
#include "simd.h"
#include "work.h"

namespace moe::MOE_MODULE {

inline Work route(Tensor logits, Tensor probabilities, Tensor weights, Tensor experts) {
  check_route(logits, probabilities, weights, experts);
  const Index count = logits.shape[1], chosen = experts.shape[1];

  return for_rows(logits.shape[0], [=](Index token) {
    const float* scores = logits.as<float>() + token * count;
    Index* best = experts.as<Index>() + token * chosen;
    float* shares = weights.as<float>() + token * chosen;

    for (Index rank = 0; rank < chosen; ++rank) {
      Index winner = -1;
      for (Index expert = 0; expert < count; ++expert) {
        const bool taken = std::find(best, best + rank, expert) != best + rank;
        if (!taken && (winner < 0 || scores[expert] > scores[winner])) winner = expert;
      }
      best[rank] = winner;
      shares[rank] = scores[winner];
    }
    softmax(shares, chosen);

    float* all = probabilities.as<float>() + token * count;
    std::copy_n(scores, count, all);
    softmax(all, count);
  });
}

inline Index slot_of(const Tensor& slots, Index pair, Index rows) {
  const Index slot = slots.given() ? slots.as<Index>()[pair] : pair;
  require(slot >= -1 && slot < rows, "a slot lies outside the rows");
  return slot;
}

inline Work permute(Tensor hidden, Tensor slots, Tensor rows) {
  check_permute(hidden, slots, rows);
  const Index chosen = slots.shape[1], bytes = hidden.shape[1] * (hidden.dtype == Dtype::float32 ? 4 : 2);

  return for_rows(hidden.shape[0], [=](Index token) {
    for (Index pair = token * chosen; pair < (token + 1) * chosen; ++pair) {
      const Index slot = slot_of(slots, pair, rows.shape[0]);
      if (slot >= 0) std::memcpy(rows.as<char>() + slot * bytes, hidden.as<char>() + token * bytes, bytes);
    }
  });
}

inline Work combine(Tensor rows, Tensor slots, Tensor weights, Tensor output) {
  check_combine(rows, slots, weights, output);
  const Index chosen = weights.shape[1], width = output.shape[1];

  return for_rows(output.shape[0], [=](Index token) {
    float* sum = scratch(2 * width);
    float* row = sum + width;
    std::fill_n(sum, width, 0.f);

    for (Index pair = token * chosen; pair < (token + 1) * chosen; ++pair) {
      const Index slot = slot_of(slots, pair, rows.shape[0]);
      if (slot < 0) continue;
      const float weight = weights.as<float>()[pair];
      load(rows, slot * width, width, row);
      for (Index i = 0; i < width; ++i) sum[i] += weight * row[i];
    }
    store(output, token * width, width, sum);
  });
}

// The gradients arrive zeroed; padding leaves them so.
inline Work combine_backward(Tensor grad, Tensor rows, Tensor slots, Tensor weights, Tensor grad_rows,
                             Tensor grad_weights) {
  check_combine_backward(grad, rows, slots, weights, grad_rows, grad_weights);
  const Index chosen = weights.shape[1], width = grad.shape[1];

  return for_rows(grad.shape[0], [=](Index token) {
    float* incoming = scratch(2 * width);
    float* row = incoming + width;
    load(grad, token * width, width, incoming);

    for (Index pair = token * chosen; pair < (token + 1) * chosen; ++pair) {
      const Index slot = slot_of(slots, pair, rows.shape[0]);
      if (slot < 0) continue;
      load(rows, slot * width, width, row);
      grad_weights.as<float>()[pair] = dot(row, incoming, width);

      const float weight = weights.as<float>()[pair];
      for (Index i = 0; i < width; ++i) row[i] = weight * incoming[i];
      store(grad_rows, slot * width, width, row);
    }
  });
}

}  // namespace moe::MOE_MODULE
