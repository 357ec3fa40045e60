#include "core/src/filters/blosc_chunk.h"

namespace sds {
namespace {

// c-blosc2 has all the codecs of Blosc 1 but this.
bool is_not_snappy(FilterParameters parameters) { return parameters.size() < 7 || parameters[6] != 3; }

size_t undo_blosc(FilterParameters /*settings*/, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  return BloscChunk(BloscChunk::Format::kBlosc1, stored, decoder).decode(to);
}

double undo_part_of_blosc(FilterParameters /*settings*/, Bytes stored, std::span<std::byte> to,
                          const ChunkPart& part, Decoder& decoder) {
  return BloscChunk(BloscChunk::Format::kBlosc1, stored, decoder).decode_part(to, part);
}

const Registered<Filter> kBloscFilter(
    {.number = 32001, .undo = undo_blosc, .accepts = is_not_snappy, .undo_part = undo_part_of_blosc});

}  // namespace
}  // namespace sds
