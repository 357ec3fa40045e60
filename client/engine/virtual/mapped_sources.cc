#include "client/engine/virtual/mapped_sources.h"

#include <numeric>

#include "core/src/os/descriptors.h"
#include "core/src/virtual/mapped_files.h"

namespace sds {
namespace {

constexpr uint64_t kMaxComparisons = 1 << 20;  // of a piece with a mapping
constexpr uint64_t kFewChunks = 2;             // `have_opened` decodes one

std::vector<size_t> touched_by(const VirtualDataset& whole, const Selection& selection) {
  const std::vector<Mapping>& mappings = whole.mappings;
  std::vector<Slab> slabs;
  if (selection.elements() == 0) return {};
  if (selection.pieces() <= kMaxComparisons / mappings.size()) {
    for (size_t piece = 0; piece < selection.pieces(); ++piece) slabs.push_back(selection.piece(piece).slab);
  } else {
    slabs.push_back(slab_of(selection.bounds()));
  }
  std::vector<size_t> touched;
  for (size_t number = 0; number < mappings.size(); ++number) {
    if (std::ranges::any_of(slabs, [&](const Slab& slab) { return mappings[number].touches(slab); }))
      touched.push_back(number);
  }
  return touched;
}

std::vector<std::string> names_of(const VirtualDataset& whole, std::span<const size_t> numbers) {
  std::vector<std::string> names;
  for (const size_t number : numbers) names.push_back(whole.mappings[number].file_in(whole.array));
  return names;
}

// Only a read makes HDF5 open sources, so this reads one element of each. HDF5 opens them all before it reads
// any. To spare decoding a chunk of each, the read is one that fails at the first element, by asking for
// arithmetic on a type that no processor has.
void have_opened(const Hdf5& hdf5, Id dataset, const VirtualDataset& whole, std::span<const size_t> numbers) {
  const StoredArray& array = whole.array;
  const size_t rank = array.shape.size();
  const Owned elements(hdf5, hdf5.H5Screate_simple(rank, array.shape.begin(), nullptr));
  hdf5.H5Sselect_none(elements);
  for (const size_t number : numbers) {
    Dims start;
    for (const Range& range : whole.mappings[number].target) start.push_back(range.start);
    hdf5.H5Sselect_hyperslab(elements, h5::kSelectOr, start.begin(), nullptr, Dims(rank, 1).begin(), nullptr);
  }
  const uint64_t count = std::max<int64_t>(0, hdf5.H5Sget_select_npoints(elements));
  const Owned packed(hdf5, hdf5.H5Screate_simple(1, &count, nullptr));
  const Owned type(hdf5, hdf5.H5Tcopy(Owned(hdf5, hdf5.H5Dget_type(dataset))));
  hdf5.H5Tset_size(type, 2 * array.element_bytes + 1);
  const Owned transfer(hdf5, hdf5.H5Pdecode(h5::kEncodedTransfer));
  hdf5.H5Pset_data_transform(transfer, "x+1");
  std::vector<std::byte> values(count * hdf5.H5Tget_size(type));
  hdf5.H5Dread(dataset, type, packed, elements, transfer, values.data());
}

}  // namespace

MappedSources::MappedSources(std::shared_ptr<Opening> opening)
    : opening_(std::move(opening)), states_(opening_->versions.size()) {}

MappedSources::MappedSources(std::shared_ptr<const VirtualDataset> whole)
    : opening_(std::make_shared<Opening>()), states_(whole->mappings.size()) {
  opening_->dataset = std::move(whole);
  std::vector<size_t> all(states_.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<std::string> names = names_of(dataset(), all);
  const MappedFiles files(names, dataset().array.mapped.folders);
  for (const size_t number : all) opening_->versions.push_back(files.version(number));
}

std::shared_ptr<MappedSources> MappedSources::sibling() const {
  return std::make_shared<MappedSources>(MappedSources(opening_));
}

bool MappedSources::leave_opening_to_hdf5(const Selection& selection) {
  const StoredArray& array = dataset().array;
  if (array.chunk.empty() || selection.elements() == 0) return false;
  const Box& bounds = selection.bounds();
  double chunks = 1;
  for (size_t a = 0; a < array.chunk.size(); ++a)
    chunks *= ceil_div(bounds.start[a] % array.chunk[a] + bounds.size[a], array.chunk[a]);
  if (chunks > kFewChunks) return false;
  bool opens = false;
  for (const size_t number : touched_by(dataset(), selection)) {
    State closed = State::kClosed;
    opens = states_[number].compare_exchange_strong(closed, State::kLeftToHdf5) || opens;
  }
  return opens;
}

Obstacle MappedSources::open(const Hdf5& hdf5, Id identifier, const Selection& selection) {
  const std::vector<size_t> touched = touched_by(dataset(), selection);
  const std::vector<std::string> names = names_of(dataset(), touched);
  const MappedFiles files(names, dataset().array.mapped.folders);
  std::vector<size_t> unconfirmed;  // among the touched
  for (size_t i = 0; i < touched.size(); ++i) {
    if (files.version(i) != opening_->versions[touched[i]]) return Fallback::SOURCE_CHANGED;
    // It may have been there for a while, and been opened then.
    if (files.paths[i].empty() && opening_->has_read_by_hdf5) return Fallback::VIRTUAL_DATASET;
    if (!files.paths[i].empty() && states_[touched[i]] != State::kOpen) unconfirmed.push_back(i);
  }
  if (unconfirmed.empty()) return std::nullopt;
  Descriptors descriptors;
  std::vector<size_t> closed;
  for (const size_t i : unconfirmed) {
    if (states_[touched[i]] == State::kClosed || !descriptors.has_open(files.statuses[i]))
      closed.push_back(touched[i]);
  }
  if (!closed.empty()) {
    have_opened(hdf5, identifier, dataset(), closed);
    descriptors = {};
  }
  for (const size_t i : unconfirmed) {
    if (!descriptors.has_open(files.statuses[i])) return Fallback::VIRTUAL_DATASET;
    states_[touched[i]] = State::kOpen;
  }
  return std::nullopt;
}

}  // namespace sds
