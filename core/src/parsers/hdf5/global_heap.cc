#include "core/src/parsers/hdf5/global_heap.h"

#include <cstring>

#include "core/src/os/memory_limits.h"
#include "core/src/parsers/hdf5/data_layout.h"

namespace sds {
namespace {

constexpr uint64_t kHeapHeaderBytes = 16;  // of a collection, and of each object in it
constexpr uint64_t kLeastCollectionBytes = 4096;
constexpr uint64_t kMostCollectionBytes = 16 << 20;
constexpr uint64_t kKeptCollectionBytes = 4 << 20;
constexpr uint64_t kRevisitedBytes = 128 << 20;
constexpr uint64_t kSpareBytes = 1 << 20;

// Cursor is too slow for each of millions of strings.
template <class Number>
Number number_at(const std::byte* place) {
  Number number = 0;
  std::memcpy(&number, place, sizeof number);
  return number;
}

}  // namespace

GlobalHeap::GlobalHeap(const Storage& storage, const StoredArray& array, uint64_t strings)
    : storage_(storage),
      format_(read_data_layout(storage, array).format),
      most_kept_bytes_(kKeptCollectionBytes),
      strings_(strings) {
  require_format(format_.address_bytes == 8 && format_.length_bytes == 8);
}

const GlobalHeap::Collection& GlobalHeap::load(uint64_t address) {
  if (const auto found = loaded_.find(address); found != loaded_.end()) return found->second;
  const double wanted_bytes = (kHeapHeaderBytes + 1.0 * found_bytes_ / found_) * strings_;
  require_format(loaded_bytes_ <= 4 * wanted_bytes + kSpareBytes);
  // The strings are not stored in the order of the read.
  if (!seen_.insert(address).second && most_kept_bytes_ == kKeptCollectionBytes)
    most_kept_bytes_ += 1 + working_memory(kRevisitedBytes);
  if (kept_bytes_ > most_kept_bytes_) loaded_.clear(), kept_bytes_ = 0;
  std::byte header[kHeapHeaderBytes];
  require_format(format_.holds(address, sizeof header));
  storage_.read(format_.base + address, header, sizeof header);
  const uint64_t bytes = Cursor(header, format_).expect("GCOL\1").skip(3).length();
  require_format(bytes >= kLeastCollectionBytes && bytes <= kMostCollectionBytes && bytes % 8 == 0 &&
                 format_.holds(address, bytes));
  Collection collection;
  collection.data = std::make_unique_for_overwrite<std::byte[]>(bytes);
  storage_.read(format_.base + address, collection.data.get(), bytes);
  std::vector<Bytes>& objects = collection.objects;
  objects.reserve(std::min<uint64_t>(bytes / kHeapHeaderBytes, 1 << 12));
  for (uint64_t at = kHeapHeaderBytes; at + kHeapHeaderBytes <= bytes;) {
    const std::byte* object = collection.data.get() + at;
    const auto index = number_at<uint16_t>(object);
    const auto size = number_at<uint64_t>(object + 8);
    if (index == 0) {  // the free space, whose size includes its header
      require_format(size == bytes - at);
      break;
    }
    at += kHeapHeaderBytes;
    if (index >= objects.size()) objects.resize(std::max<size_t>(index + 1, 2 * objects.size()));
    require_format(size <= bytes - at && objects[index].data() == nullptr);
    objects[index] = {object + kHeapHeaderBytes, size};
    at += ceil_div(size, 8) * 8;
  }
  loaded_bytes_ += bytes;
  kept_bytes_ += bytes + objects.size() * sizeof(Bytes);
  return loaded_[address] = std::move(collection);
}

std::optional<Bytes> GlobalHeap::find(const std::byte* reference) {
  const auto address = number_at<uint64_t>(reference + 4);
  const auto index = number_at<uint32_t>(reference + 12);
  if (address == 0) return std::nullopt;
  ++found_;
  found_bytes_ += number_at<uint32_t>(reference);
  if (address != last_address_) last_ = &load(address), last_address_ = address;
  require_format(index < last_->objects.size());
  const Bytes found = last_->objects[index];
  require_format(found.data() != nullptr && found.size() == number_at<uint32_t>(reference));
  return found;
}

}  // namespace sds
