#include "client/engine/delivery.h"

#include <memory>
#include <span>

#include "client/engine/strings.h"
#include "core/src/os/memory_limits.h"

namespace sds {
namespace {

constexpr uint64_t kPartBytes = 32 << 20;
constexpr uint64_t kMaxTemporaryBytes = 256 << 20;  // for what cannot be done in parts

struct Conversion {
  Id from;
  Id to;
  uint64_t from_bytes;
  uint64_t to_bytes;
  bool needed = false;
  bool needs_background = false;  // the bytes that it leaves alone, such as members that the file lacks
  std::vector<Target> targets = {};
  std::optional<Repadding> repadding = {};

  // In place.
  bool apply(const Hdf5& hdf5, uint64_t elements, std::byte* data, std::byte* background) const {
    if (repadding) repadding->apply(data, elements);
    return !needed || repadding || hdf5.H5Tconvert(from, to, elements, data, background, h5::kDefault) >= 0;
  }
};

// Produces the selected elements part by part, in the memory type.
class Parts {
 public:
  Parts(const Hdf5& hdf5, const Conversion& conversion, const Selection& selection, Fetcher& fetcher,
        std::byte* background)
      : hdf5_(hdf5),
        conversion_(conversion),
        selection_(selection),
        fetcher_(fetcher),
        background_(background) {}

  bool done() const { return produced_ == selection_.elements(); }

  // Valid until the next call. Empty on failure.
  std::span<const std::byte> next() noexcept {
    try {
      const uint64_t element_bytes = std::max(conversion_.from_bytes, conversion_.to_bytes);
      if (produced_ == 0)
        part_bytes_ = working_memory(std::min(kPartBytes, selection_.elements() * element_bytes));
      const Selection part = selection_.part(produced_, std::max<uint64_t>(1, part_bytes_ / element_bytes));
      const uint64_t bytes = part.elements() * element_bytes;
      if (bytes > kMaxTemporaryBytes) throw std::bad_alloc();
      if (bytes > capacity_) data_ = std::make_unique_for_overwrite<std::byte[]>(capacity_ = bytes);
      if (!fetcher_.read(part, conversion_.targets, data_.get())) return {};
      std::byte* background =
          conversion_.needs_background ? background_ + produced_ * conversion_.to_bytes : nullptr;
      if (!conversion_.apply(hdf5_, part.elements(), data_.get(), background))
        obstacle = Fallback::CONVERSION;
      produced_ += part.elements();
      if (!obstacle) return {data_.get(), part.elements() * conversion_.to_bytes};
    } catch (const std::bad_alloc&) {
      obstacle = Fallback::OUT_OF_RESOURCES;
    }
    return {};
  }

  Obstacle obstacle;

 private:
  const Hdf5& hdf5_;
  const Conversion& conversion_;
  const Selection& selection_;
  Fetcher& fetcher_;
  std::byte* background_;
  uint64_t produced_ = 0;
  uint64_t part_bytes_ = 0;
  uint64_t capacity_ = 0;
  std::unique_ptr<std::byte[]> data_;
};

Obstacle check_transfer(const Hdf5& hdf5, Id transfer, const Conversion& conversion) {
  if (transfer == h5::kDefault) return std::nullopt;
  const size_t buffer_bytes = hdf5.H5Pget_buffer(transfer, nullptr, nullptr);
  if (buffer_bytes == 0) return Fallback::INVALID_CALL;
  if (hdf5.H5Pget_data_transform(transfer, nullptr, 0) >= 0) return Fallback::DATA_TRANSFORM;
  void* callback = nullptr;
  void* callback_data = nullptr;
  // The program's overflow handler must not run twice for one value, as it would if this read fell back.
  if (conversion.needed &&
      (hdf5.H5Pget_type_conv_cb(transfer, &callback, &callback_data) < 0 || callback != nullptr ||
       buffer_bytes < std::max(conversion.from_bytes, conversion.to_bytes))) {
    return Fallback::CONVERSION;
  }
  return std::nullopt;
}

Obstacle find_conversion(const Hdf5& hdf5, bool unallocated, Conversion& conversion) {
  const int equal = hdf5.H5Tequal(conversion.from, conversion.to);
  if (equal < 0) return Fallback::INVALID_CALL;
  if (equal > 0) return std::nullopt;
  if (const Obstacle obstacle = check_type(hdf5, conversion.to)) return obstacle;
  h5::ConversionData* data = nullptr;
  if (hdf5.H5Tfind(conversion.from, conversion.to, &data) == nullptr || data == nullptr)
    return Fallback::CONVERSION;
  conversion.needed = true;
  conversion.repadding = Repadding::between(hdf5, conversion.from, conversion.to);
  conversion.needs_background = data->needs_background != 0;
  conversion.to_bytes = hdf5.H5Tget_size(conversion.to);
  // Where nothing is stored, HDF5 converts one fill value, without the background.
  return unallocated && conversion.needs_background ? Fallback::UNWRITTEN_DATA : Obstacle();
}

Obstacle deliver_packed(const Hdf5& hdf5, const Conversion& conversion, const Selection& selection,
                        Fetcher& fetcher, std::byte* to) {
  if (!conversion.needs_background && conversion.to_bytes >= conversion.from_bytes) {
    if (!fetcher.read(selection, conversion.targets, to)) return std::nullopt;
    return conversion.apply(hdf5, selection.elements(), to, nullptr) ? Obstacle() : Fallback::CONVERSION;
  }
  Parts parts(hdf5, conversion, selection, fetcher, to);
  while (!parts.done()) {
    const auto part = parts.next();
    if (part.empty()) break;
    to = std::copy(part.begin(), part.end(), to);
  }
  return parts.obstacle;
}

Obstacle deliver_scattered(const Hdf5& hdf5, const Conversion& conversion, const Selection& selection,
                           Fetcher& fetcher, Id space, void* buffer) {
  std::unique_ptr<std::byte[]> background;
  if (conversion.needs_background) {
    const uint64_t bytes = selection.elements() * conversion.to_bytes;
    if (bytes > kMaxTemporaryBytes || bytes > working_memory(bytes)) return Fallback::OUT_OF_RESOURCES;
    background = std::make_unique_for_overwrite<std::byte[]>(bytes);
    if (hdf5.H5Dgather(space, buffer, conversion.to, bytes, background.get(), nullptr, nullptr) < 0) {
      return Fallback::UNSUPPORTED_SELECTION;
    }
  }
  Parts parts(hdf5, conversion, selection, fetcher, background.get());
  const h5::ScatterSource source = [](const void** data, size_t* bytes, void* context) {
    const auto part = static_cast<Parts*>(context)->next();
    *data = part.data();
    *bytes = part.size();
    return part.empty() ? -1 : 0;
  };
  const bool scattered = hdf5.H5Dscatter(source, &parts, conversion.to, space, buffer) >= 0;
  return scattered || parts.obstacle ? parts.obstacle : Fallback::UNSUPPORTED_SELECTION;
}

Obstacle place(const Hdf5& hdf5, const Arguments& arguments, const Dataset& dataset,
               const Conversion& conversion, const Selection& selection, Fetcher& fetcher) {
  const Id space = arguments.memory_space == h5::kWholeSpace ? arguments.file_space : arguments.memory_space;
  std::optional<uint64_t> offset = 0;
  if (space == h5::kPackedSpace) {
    if (!hdf5.has_packed_space()) return Fallback::INVALID_CALL;
  } else if (space != h5::kWholeSpace) {
    Dataspace memory;
    if (!memory.describe(hdf5, space)) return Fallback::UNSUPPORTED_SELECTION;
    if (memory.selection.elements() != selection.elements()) return Fallback::INVALID_CALL;
    // Which of the values for one place wins then depends on the order of the chunks.
    if (!dataset.chunk.empty() && arguments.memory_space != h5::kWholeSpace && memory.repeats_points()) {
      return Fallback::UNSUPPORTED_SELECTION;
    }
    offset = memory.packed_offset();
  }
  if (selection.elements() == 0) return std::nullopt;
  if (arguments.buffer == nullptr) return Fallback::INVALID_CALL;
  if (!offset) return deliver_scattered(hdf5, conversion, selection, fetcher, space, arguments.buffer);
  return deliver_packed(hdf5, conversion, selection, fetcher,
                        static_cast<std::byte*>(arguments.buffer) + *offset * conversion.to_bytes);
}

}  // namespace

Obstacle deliver(const Hdf5& hdf5, const Arguments& arguments, const Dataset& dataset, bool unallocated,
                 const Selection& selection, const MemberChoice& members, Fetcher& fetcher) {
  const Owned file_type(hdf5, hdf5.H5Dget_type(arguments.dataset));
  if (hdf5.H5Tget_size(file_type) != dataset.element_bytes) return Fallback::SOURCE_CHANGED;
  Conversion conversion{file_type, arguments.memory_type, dataset.element_bytes, dataset.element_bytes};
  if (const Obstacle obstacle = find_conversion(hdf5, unallocated, conversion)) return obstacle;
  if (const Obstacle obstacle = check_transfer(hdf5, arguments.transfer, conversion)) return obstacle;
  if (conversion.needed) conversion.targets = members.direct_targets(hdf5, file_type, arguments.memory_type);
  if (conversion.targets.empty()) {
    conversion.targets = members.record_targets(dataset);
  } else {
    conversion.needed = conversion.needs_background = false;
    conversion.from_bytes = conversion.to_bytes;
  }
  return place(hdf5, arguments, dataset, conversion, selection, fetcher);
}

Obstacle deliver_unconverted(const Hdf5& hdf5, const Arguments& arguments, const Dataset& dataset,
                             const Selection& selection, Fetcher& fetcher) {
  const uint64_t bytes = hdf5.H5Tget_size(arguments.memory_type);
  Conversion conversion{arguments.memory_type, arguments.memory_type, dataset.element_bytes, bytes, true};
  if (const Obstacle obstacle = check_transfer(hdf5, arguments.transfer, conversion)) return obstacle;
  std::tie(conversion.from_bytes, conversion.needed) = std::pair(bytes, false);
  return place(hdf5, arguments, dataset, conversion, selection, fetcher);
}

}  // namespace sds
