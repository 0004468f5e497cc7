// Products of a weight matrix with a few inputs, for dense layers and for experts. References: ops/products.py.
//
// Weights are [out, in], row-major, as torch stores them. Decoding is bound by reading them, so each is read once for
// all the inputs that use it, a piece that fits the L1 cache at a time.
#pragma once

#include "../checks.h"
#include "simd.h"
#include "work.h"

namespace moe::MOE_MODULE {

constexpr Index BYTES_PER_PIECE = 4096;

template <class T>
struct Matrix {
  const T* data;
  Index height, width;

  Index stride() const { return width + (std::is_same_v<T, int8_t> ? INT8_TRAILER : 0); }
  const T* row(Index index) const { return data + index * stride(); }
  Matrix rows(Index first, Index count) const { return {row(first), std::min(count, height - first), width}; }

  float scale(Index index) const {
    if constexpr (std::is_same_v<T, int8_t>) return scale_of(row(index), width);
    return 1;
  }
};

// Calls visit(matrix, X{}) with all the tensor's rows, and the type in which `inputs` are best multiplied by them.
template <class Visit>
void with_matrix(const Tensor& tensor, const Tensor& inputs, Visit visit) {
  const Index width = tensor.width(), height = tensor.size() / tensor.shape[tensor.rank - 1];
  if (tensor.dtype == Dtype::int8) return visit(Matrix<int8_t>{tensor.as<int8_t>(), height, width}, float{});
  if (tensor.dtype == Dtype::float32) return visit(Matrix<float>{tensor.as<float>(), height, width}, float{});

  const Matrix<Bfloat16> matrix{tensor.as<Bfloat16>(), height, width};
#ifdef MOE_BF16
  if (inputs.dtype == Dtype::bfloat16) return visit(matrix, Bfloat16{});
#endif
  visit(matrix, float{});
}

// The rows from `first` up to `end`, four by `Inputs` inputs at a time, in registers. The four are neighbours, unless
// they are `Spread` over the matrix's quarters. What lies `ahead` of each is prefetched.
template <int Inputs, bool Spread, class T, class X>
void multiply_rows(const Matrix<T> matrix, Index first, Index end, Index ahead, const X* inputs, float* output,
                   Index stride) {
  using Factors = typename FactorsOf<X>::Type;
  const Index width = matrix.width, whole = width / Factors::lanes * Factors::lanes;
  const Index apart = Spread ? blocks_of(matrix.height, 4) : 1;
  const bool is_plain = whole == width && !std::is_same_v<T, int8_t> && !Spread;

  for (; first < end; first += Spread ? 1 : 4) {
    // A tile that reaches past the last row repeats it.
    Index numbers[4];
    const T* rows[4];
    MOE_UNROLL for (int row = 0; row < 4; ++row) {
      numbers[row] = std::min(first + row * apart, matrix.height - 1);
      rows[row] = matrix.row(numbers[row]);
    }

    Vec partial[Inputs][4];
    MOE_UNROLL for (int i = 0; i < 4 * Inputs; ++i) partial[i / 4][i % 4] = Vec::all(0);

    for (Index column = 0; column < whole; column += Factors::lanes) {
      Factors weights[4];
      MOE_UNROLL for (int row = 0; row < 4; ++row) {
        if (!Spread || Inputs > 2) prefetch(rows[row] + ahead + column);
        weights[row] = Factors::load(rows[row] + column);
      }
      MOE_UNROLL for (int input = 0; input < Inputs; ++input) {
        const Factors values = Factors::load(inputs + input * width + column);
        MOE_UNROLL for (int row = 0; row < 4; ++row) partial[input][row].add_product(weights[row], values);
      }
    }

    if (is_plain && first + 4 <= matrix.height) {
      MOE_UNROLL for (int input = 0; input < Inputs; ++input) sum_lanes(partial[input], output + input * stride + first);
      continue;
    }

    float sums[Inputs][4];
    MOE_UNROLL for (int input = 0; input < Inputs; ++input) sum_lanes(partial[input], sums[input]);
    for (int i = 0; i < 4 * Inputs; ++i) {
      const int input = i / 4, row = i % 4;
      for (Index column = whole; column < width; ++column) {
        sums[input][row] += widen(rows[row][column]) * widen(inputs[input * width + column]);
      }
      output[input * stride + numbers[row]] = sums[input][row] * matrix.scale(numbers[row]);
    }
  }
}

// output[input · stride + row] = matrix[row] · inputs[input]
template <class T, class X>
void multiply(const Matrix<T>& matrix, const X* inputs, Index count, float* output, Index stride) {
  const auto for_all_inputs = [&](auto spread, Index first, Index end, Index ahead) {
    Index input = 0;
    const auto take = [&](auto at_once) {
      for (; input + at_once <= count; input += at_once) {
        multiply_rows<decltype(at_once)::value, decltype(spread)::value>(
            matrix, first, end, ahead, inputs + input * matrix.width, output + input * stride, stride);
      }
    };
    take(std::integral_constant<int, Vec::tile_inputs>{});
    take(std::integral_constant<int, 2>{});
    take(std::integral_constant<int, 1>{});
  };

  const Index tile_bytes = 4 * matrix.stride() * sizeof(T), quarter = blocks_of(matrix.height, 4);
  if (tile_bytes >= BYTES_PER_PIECE) {
    // Long rows are read fastest as four steady streams, one through each quarter, which the processor prefetches.
    for (Index first = 0; first < quarter; ++first) for_all_inputs(std::true_type{}, first, first + 1, matrix.stride());
    return;
  }

  // One pass over the inputs needs nothing to stay in cache.
  const Index rows_ahead = 4 * blocks_of(BYTES_PER_PIECE, tile_bytes), height = count <= 2 ? matrix.height : rows_ahead;
  for (Index first = 0; first < matrix.height; first += height) {
    for_all_inputs(std::false_type{}, first, std::min(matrix.height, first + height), rows_ahead * matrix.stride());
  }
}

// Rows per task: enough to repay fetching the inputs, few enough to keep many threads busy.
inline Index rows_per_block(Index height) { return std::max<Index>(128, blocks_of(height, 32 * 4) * 4); }

inline Work linear(Tensor inputs, Tensor weight, Tensor output) {
  check_linear(inputs, weight, output);
  const Index height = weight.shape[0], width = weight.width(), block = rows_per_block(height);

  return Work([=](Live) { return blocks_of(height, block); }, [=](Index task, Live live) {
    with_matrix(weight, inputs, [&](auto matrix, auto factor) {
      const Index count = live(inputs.shape[0]), first = task * block, rows = std::min(block, height - first);
      auto* factors = scratch<decltype(factor), 1>(count * width);
      float* sums = scratch(count * rows);

      load(inputs, 0, count * width, factors);
      multiply(matrix.rows(first, rows), factors, count, sums, rows);
      for (Index i = 0; i < count; ++i) store(output, i * height + first, rows, sums + i * rows);
    });
  });
}

// The lowest expert above `after` that any pair names, or `none`.
inline Index next_expert(const Index* experts, Index pairs, Index after, Index none) {
  Index lowest = none;
  for (Index pair = 0; pair < pairs; ++pair) {
    require(experts[pair] >= -1 && experts[pair] < none, "expert_linear: no such expert");
    if (experts[pair] > after) lowest = std::min(lowest, experts[pair]);
  }
  return lowest;
}

// A task is one block of rows of the n-th expert in use, so experts that nobody chose cost nothing.
inline Work expert_linear(Tensor inputs, Tensor weight, Tensor experts, Tensor output) {
  check_expert_linear(inputs, weight, experts, output);
  const Index count = weight.shape[0], height = weight.shape[1], width = weight.width();
  const Index block = rows_per_block(height), blocks = blocks_of(height, block);

  return Work([=](Live live) { return std::min(live(experts.size()), count + 1) * blocks; }, [=](Index task, Live live) {
    const Index* chosen = experts.as<Index>();
    const Index pairs = live(experts.size()), pairs_per_input = experts.size() / inputs.shape[0];
    Index expert = -2;
    for (Index n = 0; n <= task / blocks; ++n) expert = next_expert(chosen, pairs, expert, count);
    if (expert == count) return;

    const Index first = task % blocks * block, rows = std::min(block, height - first);
    const Index users = std::count(chosen, chosen + pairs, expert);
    float* sums = scratch(users * rows);

    if (expert < 0) {
      std::fill_n(sums, users * rows, 0.f);
    } else {
      with_matrix(weight, inputs, [&](auto matrix, auto factor) {
        auto* factors = scratch<decltype(factor), 1>(users * width);
        for (Index pair = 0, user = 0; pair < pairs; ++pair) {
          if (chosen[pair] == expert) load(inputs, pair / pairs_per_input * width, width, factors + width * user++);
        }
        multiply(matrix.rows(expert * height + first, rows), factors, users, sums, rows);
      });
    }

    for (Index pair = 0, user = 0; pair < pairs; ++pair) {
      if (chosen[pair] == expert) store(output, pair * height + first, rows, sums + rows * user++);
    }
  });
}

}  // namespace moe::MOE_MODULE
