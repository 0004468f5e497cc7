// Drawing one token from logits. Reference: decoding/sampling.py.
//
// A grammar forbids most tokens, so the others are gathered first, and only those that top-p might keep are sorted.
#pragma once

#include "simd.h"
#include "work.h"

namespace moe::MOE_MODULE {

// The least weight among the likeliest that together hold `top_p`.
inline float top_p_floor(const float* weights, Index count, double top_p) {
  double total = 0, dropped = 0;
  for (Index i = 0; i < count; ++i) total += weights[i];
  const double spare = total * (1 - top_p);

  float* sorted = scratch<float, 1>(count);
  Index candidates = 0;
  for (Index i = 0; i < count; ++i) {
    const bool negligible = weights[i] < spare / count;
    dropped += negligible ? weights[i] : 0;
    sorted[candidates] = weights[i];
    candidates += !negligible;
  }

  std::sort(sorted, sorted + candidates);
  Index cut = 0;
  while (cut < candidates - 1 && (dropped += sorted[cut]) <= spare) ++cut;
  return sorted[cut];
}

// `uniform` is from 0 up to 1. Returns -1 if the logits are not finite.
inline Index draw(const float* logits, Index size, float temperature, double top_p, Index top_k, double uniform) {
  float* weights = scratch(size);
  Index* tokens = scratch<Index>(size);
  Index count = 0;
  for (Index token = 0; token < size; ++token) {
    if (logits[token] == -INFINITY) continue;
    if (!std::isfinite(logits[token])) return -1;
    weights[count] = logits[token];
    tokens[count++] = token;
  }
  if (count == 0) return -1;

  const float peak = *std::max_element(weights, weights + count);
  for (Index i = 0; i < count; ++i) weights[i] = exponential(weights[i] == peak ? 0 : (weights[i] - peak) / temperature);

  const auto drop_below = [&](float floor) {
    for (Index i = 0; i < count; ++i) weights[i] = weights[i] < floor ? 0 : weights[i];
  };
  if (top_k > 0 && top_k < count) {
    float* sorted = scratch<float, 1>(count);
    std::copy_n(weights, count, sorted);
    std::nth_element(sorted, sorted + count - top_k, sorted + count);
    drop_below(sorted[count - top_k]);
  }
  if (top_p < 1) drop_below(top_p_floor(weights, count, top_p));

  double total = 0, reached = 0;
  for (Index i = 0; i < count; ++i) total += weights[i];
  Index drawn = 0;
  while (drawn < count - 1 && (reached += weights[drawn]) <= uniform * total) ++drawn;
  return tokens[drawn];
}

}  // namespace moe::MOE_MODULE
