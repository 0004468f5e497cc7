// Many queries attend to a span of a ring and, causally, to their own keys. Reference: ops/segment.py.
//
// It takes bf16 heads of 64 numbers, and needs the processor's bf16 dot products. Scores exist only as one tile of 64
// keys by 64 queries, which stays in L1. Queries lie along the vector lanes, so the softmax needs no shuffles.
//
// Queries are [groups, time · heads per group, 64], keys and values [groups, time, 64], the ring [groups, slots, 64].
#pragma once

#include "simd.h"
#include "work.h"

#ifdef MOE_BF16

namespace moe::MOE_MODULE {

constexpr int SIDE = 64, PAIRS = SIDE / 2;
constexpr float SCALE = 0.125f, HIDDEN = -1e30f;

struct alignas(64) Wide {
  float at[SIDE][SIDE];
};

// Two bf16 to a word: [row][pair of columns].
struct alignas(64) Narrow {
  uint32_t at[SIDE][PAIRS];
};

// [pair][lane], where a pair is two neighbours along the axis that a product sums over.
struct alignas(64) Paired {
  uint32_t at[PAIRS][SIDE];
};

inline void pair_rows(const Narrow& tile, Paired& paired) {
  for (int pair = 0; pair < PAIRS; ++pair) {
    for (int lane = 0; lane < SIDE; lane += 16) {
      const auto wide = [&](int row) {
        return _mm512_cvtepu16_epi32(_mm256_load_si256(reinterpret_cast<const __m256i*>(&tile.at[row][lane / 2])));
      };
      _mm512_store_si512(&paired.at[pair][lane], _mm512_or_si512(wide(2 * pair), _mm512_slli_epi32(wide(2 * pair + 1), 16)));
    }
  }
}

inline void pair_columns(const Narrow& tile, Paired& paired) {
  for (int pair = 0; pair < PAIRS; ++pair) {
    for (int row = 0; row < SIDE; ++row) paired.at[pair][row] = tile.at[row][pair];
  }
}

inline void narrow_tile(const Wide& wide, Narrow& tile) {
  for (int row = 0; row < SIDE; ++row) {
    for (int lane = 0; lane < SIDE; lane += 32) {
      const float* source = &wide.at[row][lane];
      const __m512bh both = _mm512_cvtne2ps_pbh(_mm512_load_ps(source + 16), _mm512_load_ps(source));
      _mm512_store_si512(&tile.at[row][lane / 2], (__m512i)both);
    }
  }
}

// sums[row][lane] (+)= Σ left[row · RowStep + pair · PairStep] · right[pair][lane]
template <int RowStep, int PairStep, bool Adds>
void multiply_pairs(const uint32_t* left, const Paired& right, Wide& sums) {
  for (int first = 0; first < SIDE; first += 4) {
    __m512 held[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) held[i] = Adds ? _mm512_load_ps(&sums.at[first + i / 4][i % 4 * 16]) : _mm512_setzero_ps();

#pragma GCC unroll 1
    for (int pair = 0; pair < PAIRS; ++pair) {
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) {
        const __m512i factor = _mm512_set1_epi32(left[(first + i / 4) * RowStep + pair * PairStep]);
        held[i] = _mm512_dpbf16_ps(held[i], (__m512bh)factor, (__m512bh)_mm512_load_si512(&right.at[pair][i % 4 * 16]));
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) _mm512_store_ps(&sums.at[first + i / 4][i % 4 * 16], held[i]);
  }
}

// product = tile · right
inline void multiply_tiles(const Narrow& tile, const Paired& right, Wide& product) {
  multiply_pairs<PAIRS, 1, false>(tile.at[0], right, product);
}

// sums += leftᵀ · right
inline void add_transposed_product(const Narrow& left, const Narrow& right, Wide& sums) {
  Paired paired_left, paired_right;
  pair_rows(left, paired_left);
  pair_rows(right, paired_right);
  multiply_pairs<1, SIDE, true>(paired_left.at[0], paired_right, sums);
}

// Rows `first` onwards, as `row_at` finds them. From `end` on they are zero.
template <class RowAt>
void fetch(Index first, Index end, RowAt row_at, Narrow& tile) {
  for (int row = 0; row < SIDE; ++row) {
    if (first + row < end) {
      std::memcpy(tile.at[row], row_at(first + row), sizeof tile.at[row]);
    } else {
      std::memset(tile.at[row], 0, sizeof tile.at[row]);
    }
  }
}

struct Heads {
  Tensor queries, keys, values, old_keys, old_values;
  Index oldest, past, ring;

  Index groups() const { return queries.shape[0]; }
  Index rows() const { return queries.shape[1]; }
  Index time() const { return keys.shape[1]; }

  void check() const {
    const auto halves = [&](const Tensor& tensor, Index count) {
      return tensor.dtype == Dtype::bfloat16 && tensor.shaped({groups(), count, SIDE});
    };
    const Index capacity = old_keys.shape[1];
    require(halves(queries, rows()) && halves(keys, time()) && halves(values, time()) && halves(old_keys, capacity) &&
                halves(old_values, capacity) && time() > 0 && rows() % time() == 0, "attend_tiles: the shapes do not match");
    require(oldest >= 0 && past >= 0 && std::max(oldest, past) <= ring && ring <= capacity && past + time() < 1 << 30,
            "attend_tiles: the span does not fit the memory");
  }

  // The last key that a query sees. Remembered keys are counted first.
  int last_seen(Index query) const { return past + std::min(query, rows() - 1) / (rows() / time()); }

  void fetch_queries(const Tensor& source, Index group, Index first, Narrow& tile) const {
    fetch(first, rows(), [&](Index row) { return source.as<Bfloat16>() + (group * rows() + row) * SIDE; }, tile);
  }

  void fetch_keys(const Tensor& old, const Tensor& fresh, Index group, Index first, Narrow& tile) const {
    fetch(first, past + time(), [&](Index key) {
      if (key >= past) return fresh.as<Bfloat16>() + (group * time() + key - past) * SIDE;
      return old.as<Bfloat16>() + (group * old.shape[1] + oldest + key - (oldest + key >= ring ? ring : 0)) * SIDE;
    }, tile);
  }

  // scores[key][query], not yet scaled, for the tile that starts at `key` and `query`.
  void score(const Narrow& key_tile, const Paired& query_tile, Index key, Index query, Wide& scores) const {
    multiply_tiles(key_tile, query_tile, scores);
    if (key + SIDE <= last_seen(query)) return;

    int seen[SIDE];
    for (int lane = 0; lane < SIDE; ++lane) seen[lane] = last_seen(query + lane) - key;
    for (int row = 0; row < SIDE; ++row) {
      for (int lane = 0; lane < SIDE; ++lane) scores.at[row][lane] = row > seen[lane] ? HIDDEN : scores.at[row][lane];
    }
  }

  // Writes sums[column][query] · factors[query] as the rows of those queries.
  void put_queries(const Wide& sums, const float* factors, Index group, Index first, const Tensor& target) const {
    for (Index lane = 0; lane < std::min<Index>(SIDE, rows() - first); ++lane) {
      Bfloat16* row = target.as<Bfloat16>() + (group * rows() + first + lane) * SIDE;
      for (int column = 0; column < SIDE; ++column) row[column] = narrow(sums.at[column][lane] * factors[lane]);
    }
  }
};

// e^x to within bf16's rounding. Far below zero it is exactly 0: denormal weights would slow every product.
inline __m512 rough_exponential(__m512 x) {
  const __m512 power = _mm512_mul_ps(x, _mm512_set1_ps(1.44269504f));
  const __m512 fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF);

  __m512 series = _mm512_fmadd_ps(fraction, _mm512_set1_ps(0.07802452f), _mm512_set1_ps(0.22606716f));
  series = _mm512_fmadd_ps(fraction, series, _mm512_set1_ps(0.69583356f));
  series = _mm512_fmadd_ps(fraction, series, _mm512_set1_ps(0.99992522f));
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, _mm512_set1_ps(-60.f), _CMP_NLT_UQ), series, power);
}

// Turns scores into e^(SCALE · score - shift), and adds those up for each query.
inline void exponentiate(Wide& scores, const float* shifts, float* totals) {
  for (int lane = 0; lane < SIDE; lane += 16) {
    const __m512 shift = _mm512_loadu_ps(shifts + lane);
    __m512 total = _mm512_loadu_ps(totals + lane);
    for (auto& row : scores.at) {
      const __m512 weights = rough_exponential(_mm512_fmsub_ps(_mm512_load_ps(row + lane), _mm512_set1_ps(SCALE), shift));
      _mm512_store_ps(row + lane, weights);
      total = _mm512_add_ps(total, weights);
    }
    _mm512_storeu_ps(totals + lane, total);
  }
}

// `log_totals` is each query's log-sum-exp, which the backward pass needs.
inline Work attend_tiles(Tensor queries, Tensor keys, Tensor values, Tensor old_keys, Tensor old_values, Index oldest,
                         Index past, Index ring, Tensor output, Tensor log_totals) {
  const Heads heads{queries, keys, values, old_keys, old_values, oldest, past, ring};
  heads.check();
  require(output.dtype == Dtype::bfloat16 && output.shaped({heads.groups(), heads.rows(), SIDE}) &&
              log_totals.floats({heads.groups(), heads.rows()}), "attend_tiles: the outputs do not match");
  const Index tiles = blocks_of(heads.rows(), SIDE);

  return Work(heads.groups() * tiles, [=](Index task) {
    const Index group = task / tiles, first = task % tiles * SIDE;
    Narrow tile, weights;
    Paired asking;
    Wide scores, mixed{};
    heads.fetch_queries(queries, group, first, tile);
    pair_columns(tile, asking);

    float peaks[SIDE], totals[SIDE] = {}, fades[SIDE];
    std::fill_n(peaks, SIDE, HIDDEN);

    for (Index key = 0; key <= heads.last_seen(first + SIDE - 1); key += SIDE) {
      heads.fetch_keys(old_keys, keys, group, key, tile);
      heads.score(tile, asking, key, first, scores);

      std::copy_n(scores.at[0], SIDE, fades);
      for (const auto& row : scores.at) {
        for (int lane = 0; lane < SIDE; ++lane) fades[lane] = row[lane] > fades[lane] ? row[lane] : fades[lane];
      }
      for (int lane = 0; lane < SIDE; ++lane) {
        const float peak = std::max(peaks[lane], SCALE * fades[lane]);
        fades[lane] = exponential(peaks[lane] - peak);
        peaks[lane] = peak;
        totals[lane] *= fades[lane];
      }
      for (auto& row : mixed.at) {
        for (int lane = 0; lane < SIDE; ++lane) row[lane] *= fades[lane];
      }

      exponentiate(scores, peaks, totals);
      narrow_tile(scores, weights);
      heads.fetch_keys(old_values, values, group, key, tile);
      add_transposed_product(tile, weights, mixed);
    }

    for (Index lane = 0; lane < std::min<Index>(SIDE, heads.rows() - first); ++lane) {
      log_totals.as<float>()[group * heads.rows() + first + lane] = peaks[lane] + std::log(totals[lane]);
      fades[lane] = 1 / totals[lane];
    }
    heads.put_queries(mixed, fades, group, first, output);
  });
}

// `grad_new` arrives zeroed, as [2 · groups, tasks per group, time, 64]:
// each task's share of the gradients of the new keys, and then of the new values. The remembered ones get none.
inline Work attend_tiles_backward(Tensor queries, Tensor keys, Tensor values, Tensor old_keys, Tensor old_values,
                                  Index oldest, Index past, Index ring, Tensor grad, Tensor log_totals, Tensor output,
                                  Tensor grad_queries, Tensor grad_new) {
  const Heads heads{queries, keys, values, old_keys, old_values, oldest, past, ring};
  const Index groups = heads.groups(), rows = heads.rows(), time = heads.time(), tasks = grad_new.shape[1];
  heads.check();
  for (const Tensor& each : {grad, output, grad_queries}) {
    require(each.dtype == Dtype::bfloat16 && each.shaped({groups, rows, SIDE}), "attend_tiles: the gradients do not match");
  }
  require(tasks > 0 && log_totals.floats({groups, rows}) && grad_new.floats({2 * groups, tasks, time, SIDE}), "attend_tiles: the sums do not match");

  const auto one_tile = [=](Index task, Index first) {
    const Index group = task / tasks, count = std::min<Index>(SIDE, rows - first);
    Narrow key_tile, tile;
    Paired asking, asking_rows, incoming, incoming_rows;
    Wide weights, grads, sums{};

    heads.fetch_queries(queries, group, first, tile);
    pair_columns(tile, asking);
    pair_rows(tile, asking_rows);
    heads.fetch_queries(grad, group, first, tile);
    pair_columns(tile, incoming);
    pair_rows(tile, incoming_rows);

    float shifts[SIDE] = {}, along[SIDE] = {}, factors[SIDE] = {};
    std::copy_n(log_totals.as<float>() + group * rows + first, count, shifts);
    for (Index lane = 0; lane < count; ++lane) {
      float mixed[SIDE], slopes[SIDE];
      load(output, (group * rows + first + lane) * SIDE, SIDE, mixed);
      load(grad, (group * rows + first + lane) * SIDE, SIDE, slopes);
      along[lane] = dot(mixed, slopes, SIDE);
    }

    for (Index key = 0; key <= heads.last_seen(first + SIDE - 1); key += SIDE) {
      const auto add_to_new = [&](Index part, const Paired& right) {
        if (key + SIDE <= past) return;
        multiply_tiles(tile, right, grads);
        for (Index row = std::max<Index>(0, past - key); row < std::min<Index>(SIDE, past + time - key); ++row) {
          float* target = grad_new.as<float>() + ((part * groups * tasks + task) * time + key + row - past) * SIDE;
          for (int lane = 0; lane < SIDE; ++lane) target[lane] += grads.at[row][lane];
        }
      };

      heads.fetch_keys(old_keys, keys, group, key, key_tile);
      heads.score(key_tile, asking, key, first, weights);
      exponentiate(weights, shifts, factors);
      heads.fetch_keys(old_values, values, group, key, tile);
      multiply_tiles(tile, incoming, grads);

      for (int row = 0; row < SIDE; ++row) {
        for (int lane = 0; lane < SIDE; ++lane) {
          grads.at[row][lane] = SCALE * weights.at[row][lane] * (grads.at[row][lane] - along[lane]);
        }
      }
      narrow_tile(grads, tile);
      add_transposed_product(key_tile, tile, sums);
      add_to_new(0, asking_rows);

      if (key + SIDE > past) narrow_tile(weights, tile);
      add_to_new(1, incoming_rows);
    }

    std::fill_n(factors, SIDE, 1.f);
    heads.put_queries(sums, factors, group, first, grad_queries);
  };

  // Later queries see more keys, so a group's tasks take its tiles in turn.
  return Work(groups * tasks, [=](Index task) {
    for (Index first = task % tasks * SIDE; first < rows; first += tasks * SIDE) one_tile(task, first);
  });
}

}  // namespace moe::MOE_MODULE

#endif
