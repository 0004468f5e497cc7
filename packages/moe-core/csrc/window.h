// Which slots of a layer's ring a token sees. Reference: LayerMemory in ops/attend.py.
#pragma once

#include "tensor.h"

#ifdef __CUDACC__
#define MOE_ANYWHERE __host__ __device__
#else
#define MOE_ANYWHERE
#endif

namespace moe {

// `slots` slots from `oldest` to `newest`, which may wrap around the end of the ring.
struct Span {
  Index oldest, newest, slots;
};

struct Window {
  Index horizon, ring, segment, kept;

  MOE_ANYWHERE Span at(Index position) const {
    const Index start = position / segment * kept, offset = position % segment;
    const Index remembered = start < horizon ? start : horizon;
    return {(start - remembered) % ring, (start + offset) % ring, remembered + offset + 1};
  }
};

}  // namespace moe
