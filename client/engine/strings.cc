#include "client/engine/strings.h"

#include <cstring>

#include "core/src/os/threads.h"
#include "core/src/parsers/hdf5/global_heap.h"

namespace sds {
namespace {

constexpr uint64_t kRepaddedBytesAtOnce = 1 << 20;
constexpr uint64_t kReferencesAtOnce = 1 << 18;
constexpr uint64_t kManyStrings = 1024;

bool are_alike_strings(const Hdf5& hdf5, Id from, Id to, bool variable) {
  const auto is_such = [&](Id type) {
    return hdf5.H5Tget_class(type) == h5::kString && hdf5.H5Tis_variable_str(type) == (variable ? 1 : 0);
  };
  return is_such(to) && is_such(from) && hdf5.H5Tget_cset(from) == hdf5.H5Tget_cset(to);
}

// Clears all from the first zero on, a word at a time and with no branch.
void clear_after_zero(std::byte* text, size_t bytes) {
  uint64_t kept = UINT64_MAX;
  size_t at = 0;
  for (uint64_t word = 0; at + 8 <= bytes; at += 8) {
    std::memcpy(&word, text + at, 8);
    const uint64_t zeros = (word - 0x0101010101010101) & ~word & 0x8080808080808080;  // the lowest is exact
    word &= kept & (zeros ^ (zeros - 1));
    std::memcpy(text + at, &word, 8);
    kept &= zeros == 0 ? UINT64_MAX : 0;
  }
  for (; at < bytes; ++at) {
    text[at] &= static_cast<std::byte>(kept);
    kept = text[at] == std::byte{0} ? 0 : kept;
  }
}

char* allocated(const std::optional<Bytes>& text) {
  if (!text) return nullptr;
  auto* string = static_cast<char*>(std::malloc(text->size() + 1));
  if (string == nullptr) throw std::bad_alloc();
  std::memcpy(string, text->data(), text->size());
  string[text->size()] = '\0';
  return string;
}

}  // namespace

std::optional<Repadding> Repadding::between(const Hdf5& hdf5, Id from, Id to) {
  if (!are_alike_strings(hdf5, from, to, false) || hdf5.H5Tget_size(from) != hdf5.H5Tget_size(to))
    return std::nullopt;
  const Repadding found(hdf5.H5Tget_size(from), hdf5.H5Tget_strpad(from), hdf5.H5Tget_strpad(to));
  const auto is_known = [](int padding) {
    return padding >= h5::kNullTerminated && padding <= h5::kSpacePadded;
  };
  return is_known(found.from_) && is_known(found.to_) && found.from_ != found.to_ ? std::optional(found)
                                                                                  : std::nullopt;
}

void Repadding::apply(std::byte* strings, uint64_t count) const {
  const auto repad = [bytes = bytes_, from = from_, to = to_](std::byte* text) {
    if (from == h5::kSpacePadded) {
      for (size_t end = bytes; end > 0 && text[end - 1] == std::byte{' '};) text[--end] = {};
    } else if (to == h5::kSpacePadded) {
      std::fill(std::find(text, text + bytes, std::byte{0}), text + bytes, std::byte{' '});
    } else {
      clear_after_zero(text, bytes);
    }
    if (to == h5::kNullTerminated) text[bytes - 1] = {};
  };
  const uint64_t at_once = ceil_div(kRepaddedBytesAtOnce, bytes_);
  const uint64_t batches = ceil_div(count, at_once);
  run_on_threads(
      batches, useful_threads(batches),
      [&](size_t /*thread*/, size_t batch) {
        std::byte* const end = strings + std::min(count, (batch + 1) * at_once) * bytes_;
        for (std::byte* text = strings + batch * at_once * bytes_; text < end; text += bytes_) repad(text);
      },
      Cores::kIdleOnes);
}

bool repads_many_strings(const Hdf5& hdf5, const Arguments& arguments, uint64_t bytes) {
  return bytes >= kLeastBytes && hdf5.H5Tget_class(arguments.memory_type) == h5::kString &&
         Repadding::between(hdf5, Owned(hdf5, hdf5.H5Dget_type(arguments.dataset)), arguments.memory_type);
}

bool are_many_strings(const Selection& selection) {
  return selection.elements() >= kManyStrings && 2 * selection.elements() >= product(selection.bounds().size);
}

bool VariableStrings::can_deliver(const Hdf5& hdf5, const Arguments& arguments) {
  void* allocate = nullptr;
  const Owned stored(hdf5, hdf5.H5Dget_type(arguments.dataset));
  if (!are_alike_strings(hdf5, stored, arguments.memory_type, true)) return false;
  if (arguments.transfer != h5::kDefault &&
      (hdf5.H5Pget_vlen_mem_manager(arguments.transfer, &allocate, nullptr, nullptr, nullptr) < 0 ||
       allocate != nullptr))
    return false;
  // HDF5 remembers a conversion, and then allows it between character sets too. So it has to see this one.
  const Owned nothing(hdf5, hdf5.H5Dget_space(arguments.dataset));
  return hdf5.H5Sselect_none(nothing) >= 0 && hdf5.H5Dread(arguments.dataset, arguments.memory_type, nothing,
                                                           nothing, h5::kDefault, &allocate) >= 0;
}

bool VariableStrings::read(const Selection& part, std::span<const Target> /*targets*/,
                           std::byte* to) noexcept {
  std::vector<char*> strings;  // the program's buffer gets none that may yet be freed
  const Target whole = Target::whole(GlobalHeap::kReferenceBytes);
  const Obstacle fault = fault_of([&] {
    GlobalHeap heap(storage_, array_, part.elements());
    strings.reserve(part.elements());
    for (Buffer references; strings.size() < part.elements();) {
      const Selection some = part.part(strings.size(), kReferencesAtOnce);
      std::byte* reference = references.reserve(some.elements() * whole.bytes);
      require_format(references_.read(some, {&whole, 1}, reference));
      for (uint64_t left = some.elements(); left > 0; --left, reference += whole.bytes)
        strings.push_back(allocated(heap.find(reference)));
    }
    std::memcpy(to, strings.data(), strings.size() * sizeof(char*));
  });
  if (fault) std::ranges::for_each(strings, std::free);
  has_failed_ = has_failed_ || fault;
  return !fault;
}

}  // namespace sds
