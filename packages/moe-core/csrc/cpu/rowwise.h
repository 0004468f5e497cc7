// The small operations between the products: norm, activation, rotation, lookup and sums. References: the files of
// the same names in ops/.
//
// Each widens one row to fp32, works on it in L1 and narrows it again, where torch makes several passes over the whole
// tensor. They also complete the set that a recorded step needs.
#pragma once

#include "simd.h"
#include "work.h"

namespace moe::MOE_MODULE {

inline float inverse_rms(const float* row, Index width, float eps) {
  return 1 / std::sqrt(dot(row, row, width) / width + eps);
}

inline Work rms_norm(Tensor hidden, Tensor weight, float eps, Tensor output) {
  check_rms_norm(hidden, weight, output);
  const Index rows = hidden.shape[0], width = hidden.shape[1];

  return for_rows(rows, [=](Index row) {
    float* values = scratch(2 * width);
    float* gain = values + width;
    load(hidden, row * width, width, values);
    load(weight, 0, width, gain);

    const float scale = inverse_rms(values, width, eps);
    for (Index i = 0; i < width; ++i) values[i] *= scale * gain[i];
    store(output, row * width, width, values);
  });
}

inline Work rms_norm_backward(Tensor grad, Tensor hidden, Tensor weight, float eps, Tensor grad_hidden,
                              Tensor grad_weights) {
  check_rms_norm_backward(grad, hidden, weight, grad_hidden, grad_weights);
  const Index rows = hidden.shape[0], width = hidden.shape[1];

  return for_rows(rows, [=](Index row) {
    float* values = scratch(3 * width);
    float* incoming = values + width;
    float* gain = incoming + width;
    float* grad_gain = grad_weights.as<float>() + row / ROWS_PER_TASK * width;
    load(hidden, row * width, width, values);
    load(grad, row * width, width, incoming);
    load(weight, 0, width, gain);

    const float scale = inverse_rms(values, width, eps);
#pragma omp simd
    for (Index i = 0; i < width; ++i) {
      values[i] *= scale;
      grad_gain[i] += incoming[i] * values[i];
      incoming[i] *= gain[i];
    }

    const float along = dot(incoming, values, width) / width;
    for (Index i = 0; i < width; ++i) values[i] = scale * (incoming[i] - along * values[i]);
    store(grad_hidden, row * width, width, values);
  });
}

inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

inline Work activate(Tensor inputs, Tensor output) {
  check_activate(inputs, output);
  const Index width = output.shape[1], span = inputs.shape[1];
  const bool gated = span != width;

  return for_rows(output.shape[0], [=](Index row) {
    float* gate = scratch(2 * width);
    float* up = gate + width;
    load(inputs, row * span, span, gate);
    if (!gated) std::fill_n(up, width, 1.f);

#pragma omp simd
    for (Index i = 0; i < width; ++i) gate[i] *= sigmoid(gate[i]) * up[i];
    store(output, row * width, width, gate);
  });
}

inline Work activate_backward(Tensor grad, Tensor inputs, Tensor grad_inputs) {
  check_activate_backward(grad, inputs, grad_inputs);
  const Index width = grad.shape[1], span = inputs.shape[1];
  const bool gated = span != width;

  return for_rows(grad.shape[0], [=](Index row) {
    float* gate = scratch(3 * width);
    float* up = gate + width;
    float* incoming = up + width;
    load(inputs, row * span, span, gate);
    load(grad, row * width, width, incoming);
    if (!gated) std::fill_n(up, width, 1.f);

#pragma omp simd
    for (Index i = 0; i < width; ++i) {
      const float open = sigmoid(gate[i]), silu = gate[i] * open;
      gate[i] = incoming[i] * up[i] * (open + silu * (1 - open));
      up[i] = incoming[i] * silu;
    }
    store(grad_inputs, row * span, span, gate);
  });
}

// Each row of `rotation` is [cosines, sines]. Angles are fp64: in fp32 they drift at large positions.
inline Work rotation_at(Tensor positions, double base, Tensor rotation) {
  check_rotation_at(positions, rotation);
  const Index rows = rotation.shape[0], half = rotation.shape[1] / 2;

  std::vector<double> frequencies(half);
  for (Index i = 0; i < half; ++i) frequencies[i] = std::pow(base, -static_cast<double>(i) / half);

  return for_rows(rows, [=](Index row) {
    float* target = rotation.as<float>() + row * 2 * half;
    for (Index i = 0; i < half; ++i) {
      const double angle = positions.as<Index>()[row] * frequencies[i];
      target[i] = static_cast<float>(std::cos(angle));
      target[half + i] = static_cast<float>(std::sin(angle));
    }
  });
}

// Turns the first `turned` heads of each token, and copies the rest. A direction of -1 gives the gradient.
inline Work rotate(Tensor heads, Tensor rotation, Index turned, float direction, Tensor output) {
  check_rotate(heads, rotation, turned, output);
  const Index rows = heads.shape[0], count = heads.shape[1], size = heads.shape[2], half = size / 2;

  return for_rows(rows, [=](Index row) {
    const float* cosines = rotation.as<float>() + row * size;
    const float* sines = cosines + half;
    float* values = scratch(count * size);
    load(heads, row * count * size, count * size, values);

    for (Index head = 0; head < turned; ++head) {
      float* pair = values + head * size;
#pragma omp simd
      for (Index i = 0; i < half; ++i) {
        const float x = pair[i], y = pair[half + i], sine = direction * sines[i];
        pair[i] = x * cosines[i] - y * sine;
        pair[half + i] = y * cosines[i] + x * sine;
      }
    }
    store(output, row * count * size, count * size, values);
  });
}

inline Work embed(Tensor ids, Tensor table, Tensor output) {
  const Index rows = output.shape[0], width = output.shape[1];
  require(ids.indices({rows}) && table.reals({table.shape[0], width}) && output.reals({rows, width}),
          "embed: the shapes do not match");

  return for_rows(rows, [=](Index row) {
    const Index id = ids.as<Index>()[row];
    require(id >= 0 && id < table.shape[0], "embed: a token id lies outside the vocabulary");
    float* values = scratch(width);
    load(table, id * width, width, values);
    store(output, row * width, width, values);
  });
}

inline Work add(Tensor left, Tensor right, Tensor output) {
  const Index rows = output.shape[0], width = output.shape[1];
  require(left.reals({rows, width}) && right.reals({rows, width}) && output.reals({rows, width}),
          "add: the shapes do not match");

  return for_rows(rows, [=](Index row) {
    float* sum = scratch(2 * width);
    load(left, row * width, width, sum);
    load(right, row * width, width, sum + width);
    for (Index i = 0; i < width; ++i) sum[i] += sum[width + i];
    store(output, row * width, width, sum);
  });
}

inline Work convert(Tensor source, Tensor output) {
  const Index rows = source.shape[0], width = source.width();
  require(source.stores(2) && output.reals({rows, width}), "convert: the shapes do not match");

  return for_rows(rows, [=](Index row) {
    float* values = scratch(width);
    load_row(source, row, values);
    store(output, row * width, width, values);
  });
}

inline Work increment(Tensor counters) {
  require(counters.indices({counters.shape[0]}), "increment: counters must be a row of int64");
  return for_rows(counters.shape[0], [=](Index row) { ++counters.as<Index>()[row]; });
}

}  // namespace moe::MOE_MODULE
