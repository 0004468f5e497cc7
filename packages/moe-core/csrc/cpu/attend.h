// Each token's query attends to its row's memory, after all the tokens' keys and values are stored. Reference:
// ops/attend.py.
//
// Keys and values are [rows, groups, capacity, size]: a ring in the first `ring` slots, then the pinned prefix. They
// are read in place, as at most three runs of slots, and once for all the query heads that share them.
#pragma once

#include "products.h"

namespace moe::MOE_MODULE {

// Adds Σ weights[query][slot] · values[slot] to `Vectors` vectors of each query's output, held in registers meanwhile.
template <int Queries, int Vectors, class T>
void mix_columns(const Matrix<T>& values, Index column, Index ahead, const float* weights, Index seen, float* output) {
  Vec sums[Queries * Vectors];
  const auto place = [&](int i) { return output + i / Vectors * values.width + column + i % Vectors * Vec::lanes; };
  MOE_UNROLL for (int i = 0; i < Queries * Vectors; ++i) sums[i] = Vec::load(place(i));

  for (Index slot = 0; slot < values.height; ++slot) {
    const T* row = values.row(slot) + column;
    Vec shares[Queries];
    MOE_UNROLL for (int query = 0; query < Queries; ++query) {
      shares[query] = Vec::all(weights[query * seen + slot] * values.scale(slot));
    }
    MOE_UNROLL for (int i = 0; i < Vectors; ++i) {
      if (i * Vec::lanes * sizeof(T) % 64 == 0) prefetch(row + ahead + i * Vec::lanes);
      const Vec part = Vec::load(row + i * Vec::lanes);
      MOE_UNROLL for (int query = 0; query < Queries; ++query) sums[query * Vectors + i].add_product(shares[query], part);
    }
  }
  MOE_UNROLL for (int i = 0; i < Queries * Vectors; ++i) sums[i].store(place(i));
}

template <int Queries, class T>
void mix_piece(const Matrix<T>& values, Index ahead, const float* weights, Index seen, float* output) {
  Index column = 0;
  for (; column + 4 * Vec::lanes <= values.width; column += 4 * Vec::lanes) {
    mix_columns<Queries, 4>(values, column, ahead, weights, seen, output);
  }
  for (; column + Vec::lanes <= values.width; column += Vec::lanes) {
    mix_columns<Queries, 1>(values, column, ahead, weights, seen, output);
  }
  for (; column < values.width; ++column) {
    for (Index i = 0; i < Queries * values.height; ++i) {
      const Index query = i / values.height, slot = i % values.height;
      output[query * values.width + column] +=
          weights[query * seen + slot] * values.scale(slot) * widen(values.row(slot)[column]);
    }
  }
}

// Values are mixed in pieces that stay in cache from one pair of query heads to the next.
template <class T>
void mix(const Matrix<T>& values, const float* weights, Index seen, Index count, float* output) {
  const Index height = blocks_of(BYTES_PER_PIECE, values.stride() * sizeof(T)), ahead = height * values.stride();
  for (Index first = 0; first < values.height; first += height) {
    const Matrix<T> piece = values.rows(first, height);
    Index query = 0;
    for (; query + 2 <= count; query += 2) {
      mix_piece<2>(piece, ahead, weights + query * seen + first, seen, output + query * values.width);
    }
    if (query < count) mix_piece<1>(piece, ahead, weights + query * seen + first, seen, output + query * values.width);
  }
}

struct Run {
  Index first, slots;
};

// Token t stands at positions[t] of row rows[t], or without `rows`, of row t.
inline Work attend(Tensor heads, Tensor keys, Tensor values, Tensor positions, Tensor pinned, Index horizon, Index ring,
                   Index segment, Index kept, Tensor output, Tensor rows) {
  const Window window{horizon, ring, segment, kept};
  check_attend(heads, keys, values, positions, pinned, window, output);
  const Index tokens = heads.shape[0], groups = keys.shape[1], capacity = keys.shape[2], size = keys.width();
  const Index query_heads = output.shape[1], count = query_heads / groups;
  require(rows.given() ? rows.indices({tokens}) : tokens == keys.shape[0], "attend: each token needs a row");

  struct View {
    Index first_slot, prefix;
    Span span;
  };
  const auto view_of = [=](Index token, Index group) {
    const Index row = rows.given() ? rows.as<Index>()[token] : token;
    require(row >= 0 && row < keys.shape[0], "attend: no such row");
    const Index prefix = pinned.as<Index>()[row], position = positions.as<Index>()[token] - prefix;
    require(prefix >= 0 && prefix <= capacity - ring && position >= 0, "attend: the pinned prefix is not in memory");
    return View{(row * groups + group) * capacity, prefix, window.at(position)};
  };

  Work work = for_rows(tokens, [=](Index token) {
    float* numbers = scratch(size);
    for (Index head = 0; head < 2 * groups; ++head) {
      const View view = view_of(token, head % groups);
      load(heads, (token * heads.shape[1] + query_heads + head) * size, size, numbers);
      store_row(head < groups ? keys : values, view.first_slot + view.span.newest, numbers);
    }
  });

  work.extend(Work([=](Live live) { return live(tokens) * groups; }, [=](Index task, Live) {
    const Index token = task / groups, group = task % groups;
    const View view = view_of(token, group);
    const Index seen = view.prefix + view.span.slots, unwrapped = std::min(view.span.slots, ring - view.span.oldest);
    const Run runs[3] = {{ring, view.prefix}, {view.span.oldest, unwrapped}, {0, view.span.slots - unwrapped}};

    with_matrix(keys, heads, [&](auto all_keys, auto factor) {
      auto all_values = all_keys;
      all_values.data = static_cast<decltype(all_keys.data)>(values.data);
      auto* queries = scratch<decltype(factor), 1>(count * size);
      float* mixed = scratch(count * (size + capacity));
      float* scores = mixed + count * size;

      load(heads, (token * heads.shape[1] + group * count) * size, count * size, queries);
      Index done = 0;
      for (const Run& run : runs) {
        multiply(all_keys.rows(view.first_slot + run.first, run.slots), queries, count, scores + done, seen);
        done += run.slots;
      }
      for (Index query = 0; query < count; ++query) softmax(scores + query * seen, seen, 1 / std::sqrt(float(size)));

      std::fill_n(mixed, count * size, 0.f);
      done = 0;
      for (const Run& run : runs) {
        mix(all_values.rows(view.first_slot + run.first, run.slots), scores + done, seen, count, mixed);
        done += run.slots;
      }
      store(output, task * count * size, count * size, mixed);
    });
  }));
  return work;
}

// Gives each token the next position of its row, and counts it into that row's length.
inline Work place(Tensor rows, Tensor lengths, Tensor positions) {
  const Index tokens = rows.shape[0];
  require(rows.indices({tokens}) && positions.indices({tokens}) && lengths.indices({lengths.shape[0]}),
          "place: rows, lengths and positions must be int64");

  return Work([](Live) { return Index{1}; }, [=](Index, Live live) {
    for (Index token = 0; token < live(tokens); ++token) {
      const Index row = rows.as<Index>()[token];
      require(row >= 0 && row < lengths.shape[0], "place: no such row");
      positions.as<Index>()[token] = lengths.as<Index>()[row]++;
    }
  });
}

}  // namespace moe::MOE_MODULE
