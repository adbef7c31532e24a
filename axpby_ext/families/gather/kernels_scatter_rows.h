// The scatter of whole rows into a large table, as for the gradient of an embedding. A threadgroup
// owns a band of places by a strip of columns. It goes through the slice's indices, one for each
// row, queues the rows that fall in its band, and sums its strip of them in threadgroup memory. So
// the list is read once and the output written once.
#pragma once

#include "families/gather/kernels_scatter.h"

namespace ax {
namespace gpu {

// A queued row is its number in the slice and, in these low bits, its place in the band.
AX_CONST int kBandBits = 8;
AX_CONST int kBandLines = kThreads / kBandThreads;
AX_CONST int kQueuedRows = kQueueBytes / 4 - kPickRun;

struct RowQueue {
  uint32_t count;  // may pass kQueuedRows, and then the rest are lost
  uint32_t rows[kQueuedRows];
};

template <class Index>
struct Band {
  Index first_row;  // of the slice's picks
  Index first_place;
  Index first_cell;  // of this thread's run
  Index column;      // the same
  int places;
  bool live;  // whether the thread has a run
};

template <class Index>
AX_FN Band<Index> own_band(AX_PARAM IndexingParams& p, Position at) {
  const Index number = divide(Index(at.group), p.rows.strips);
  const Index strip = Index(at.group) - number * Index(p.rows.strips.value);
  const Index slice = divide(number, p.rows.bands);
  const Index place = (number - slice * Index(p.rows.bands.value)) * p.rows.band_places;
  const Index wanted = (strip * kBandThreads + at.member % kBandThreads) * spec::cell_width();
  const bool live = wanted < Index(p.stride);
  const Index column = live ? wanted : Index(0);
  return {slice * p.rows.slice_rows,
          place,
          (slice * Index(p.length) + place) * Index(p.stride) + column,
          column,
          count_before(Index(p.length), place, p.rows.band_places),
          live};
}

// Element `i` of each thread's run lies beside the other threads', in a bank of its own.
AX_FN int band_cell(int place, int i, Position at) {
  return (place * spec::cell_width() + i) * kBandThreads + at.member % kBandThreads;
}

template <class Index>
AX_FN void start_band(Readable table, AX_PARAM IndexingParams& p, Band<Index> band, Stage sums,
                      Position at) {
  for (int place = at.member / kBandThreads; place < band.places; place += kBandLines) {
    const Offsets<Index> offset = offsets_at(dims_of(p, kCellWalk), spec::cell_rank(),
                                             band.first_cell + place * Index(p.stride));
    const PickRun run = load_at(table, p, kCellWalk, kTableSlot, offset.of[kTableSlot]);
    AX_UNROLL
    for (int i = 0; i < kPickRun; ++i) {
      if (i >= spec::cell_width()) continue;
      set_staged(sums, sum_bytes(), band_cell(place, i, at),
                 as_term(run.at[i], type_at(kTableSlot)));
    }
  }
}

// The offsets of a row of the slice's picks.
template <class Index>
AX_FN Offsets<Index> row_offsets(AX_PARAM IndexingParams& p, Band<Index> band, int row) {
  return offsets_at(dims_of(p, kPickWalk) + 1, spec::pick_rank() - 1, band.first_row + row);
}

// An index's place in the band. It may wrap round, but not into the band.
template <class Index>
AX_FN Index place_in_band(AX_PARAM IndexingParams& p, Band<Index> band, Bits index) {
  return Index(uint64_t(place_at<Index>(p, index)) - uint64_t(band.first_place));
}

// Few rows fall in the band, so they are first marked, with no branch, and then read again.
template <class Index>
AX_FN void queue_rows(Input indices, AX_PARAM IndexingParams& p, Band<Index> band, Steps<int> rows,
                      AX_GROUP RowQueue& queue, Position at) {
  const Type type = type_at(kIndexSlot);
  const bool vectors = access_at(kIndexSlot) == Access::vector;
  const int width = vectors ? kPickRun : 1;
  const int apart = kThreads * width;
  for (int first = rows.begin + at.member * width; first < rows.end; first += kPickRuns * apart) {
    uint32_t marks = 0u;
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      const bool live = first + r * apart < rows.end;
      const Index offset = row_offsets(p, band, live ? first + r * apart : first).of[kIndexSlot];
      const PickRun index = load_run<kPickRun>(indices, type, vectors, offset, Index(1), width);
      uint32_t found = 0u;
      AX_UNROLL
      for (int i = 0; i < kPickRun; ++i) {
        const bool inside =
            math::is_inside(place_in_band(p, band, index.at[i]), Index(band.places));
        found |= inside && i < width ? 1u << (r * kPickRun + i) : 0u;
      }
      marks |= live ? found : 0u;
    }
    for (; marks != 0u; marks &= marks - 1u) {
      const int mark = AX_PER_DIALECT(int(metal::ctz(marks)), __ffs(marks) - 1, );
      const int row = first + mark / kPickRun * apart + mark % kPickRun;
      const Bits index = load(indices, type, row_offsets(p, band, row).of[kIndexSlot]);
      const uint32_t turn = atomic_add(&queue.count, 1u);
      if (turn >= uint32_t(kQueuedRows)) continue;
      queue.rows[turn] = uint32_t(row) << kBandBits | uint32_t(place_in_band(p, band, index));
    }
  }
}

template <class Index>
AX_FN void add_queued_rows(Readable list, AX_PARAM IndexingParams& p, Band<Index> band,
                           AX_GROUP RowQueue& queue, int count, Stage sums, Position at) {
  for (int first = at.member / kBandThreads; first < count; first += kPickRuns * kBandLines) {
    uint32_t queued[kPickRuns];
    PickRun values[kPickRuns];
    AX_UNROLL
    for (int r = 0; r < kPickRuns; ++r) {
      queued[r] = queue.rows[first + r * kBandLines < count ? first + r * kBandLines : first];
      const Offsets<Index> offset = row_offsets(p, band, int(queued[r] >> kBandBits));
      const Index along = band.column * Index(dims_of(p, kPickWalk)[0].stride[kListSlot]);
      values[r] = load_at(list, p, kPickWalk, kListSlot, offset.of[kListSlot] + along);
    }
    AX_UNROLL
    for (int k = 0; k < kPickRuns * kPickRun; ++k) {
      const int r = k / kPickRun;
      const int i = k % kPickRun;
      if (first + r * kBandLines >= count || i >= spec::cell_width()) continue;
      add_term(reinterpret_cast<AX_GROUP uint32_t*>(sums),
               band_cell(queued[r] & ((1u << kBandBits) - 1u), i, at),
               as_term(values[r].at[i], type_at(kListSlot)));
    }
  }
}

template <class Index>
AX_FN void store_band(Output out, AX_PARAM IndexingParams& p, Band<Index> band, Stage sums,
                      Position at) {
  for (int place = at.member / kBandThreads; place < band.places; place += kBandLines) {
    PickRun run = {};
    AX_UNROLL
    for (int i = 0; i < kPickRun; ++i) {
      if (i >= spec::cell_width()) continue;
      run.at[i] = staged(sums, sum_bytes(), band_cell(place, i, at));
    }
    store_cells(out, band.first_cell + place * Index(p.stride), run);
  }
}

template <class Index>
AX_FN void scatter_rows(ScatterBuffers buffers, AX_PARAM IndexingParams& p, Stage sums,
                        AX_GROUP RowQueue& queue, Position at) {
  if (int64_t(at.group) >= p.groups) return;
  const Band<Index> band = own_band<Index>(p, at);
  if (band.live) start_band(buffers.table, p, band, sums, at);
  // Usually all the rows at once. If the queue overflows, only as many as it is sure to hold.
  int at_once = p.rows.slice_rows;
  for (int done = 0; done < p.rows.slice_rows;) {
    const Steps<int> rows = {done, done + count_before(p.rows.slice_rows, done, at_once)};
    if (at.member == 0) queue.count = 0u;
    barrier();
    queue_rows(buffers.indices.data, p, band, rows, queue, at);
    barrier();
    const int count = int(queue.count);
    if (count > kQueuedRows) {
      at_once = kQueuedRows;
    } else {
      if (band.live) add_queued_rows(buffers.list, p, band, queue, count, sums, at);
      done = rows.end;
    }
    barrier();
  }
  if (band.live) store_band(buffers.out, p, band, sums, at);
}

}  // namespace gpu
}  // namespace ax
