// A library, or the program, as the loader has mapped it.
#pragma once

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>

namespace sds {

class LoadedLibrary {
 public:
  // The one at this address. If there is none, it has no segments and its base is 0.
  explicit LoadedLibrary(const void* address) : address_(address) {
    if (address == nullptr || dl_iterate_phdr(take_if_at_address, this) == 0) found_ = {0, ""};
  }

  const void* address() const { return address_; }
  ElfW(Addr) base() const { return found_.dlpi_addr; }
  const char* path() const { return found_.dlpi_name; }
  std::span<const ElfW(Phdr)> segments() const { return {found_.dlpi_phdr, found_.dlpi_phnum}; }

  // Null if none of this type holds that address.
  const ElfW(Phdr) * segment(ElfW(Word) type, const void* holding) const {
    const ElfW(Addr) place = reinterpret_cast<ElfW(Addr)>(holding) - base();
    for (const ElfW(Phdr) & each : segments()) {
      if (each.p_type == type && place - each.p_vaddr < each.p_memsz) return &each;
    }
    return nullptr;
  }

  // Calls `write` if these bytes of its data can be made writable. The loader has made the whole pages of one
  // segment read-only by now.
  template <class Write>
  void change(void* data, size_t bytes, const Write& write) const {
    const auto page_of = [](ElfW(Addr) place) { return place / getpagesize() * getpagesize(); };
    const ElfW(Addr) start = reinterpret_cast<ElfW(Addr)>(data);
    const ElfW(Phdr)* fixed = segment(PT_GNU_RELRO, data);
    const ElfW(Addr) fixed_end = fixed != nullptr ? page_of(base() + fixed->p_vaddr + fixed->p_memsz) : 0;
    if (start >= fixed_end) return write();
    void* first = reinterpret_cast<void*>(page_of(start));
    const size_t length = std::min(start + bytes, fixed_end) - page_of(start);
    if (mprotect(first, length, PROT_READ | PROT_WRITE) != 0) return;
    write();
    mprotect(first, length, PROT_READ);
  }

 private:
  static int take_if_at_address(dl_phdr_info* candidate, size_t /*bytes*/, void* self) {
    LoadedLibrary& library = *static_cast<LoadedLibrary*>(self);
    library.found_ = {candidate->dlpi_addr, candidate->dlpi_name, candidate->dlpi_phdr,
                      candidate->dlpi_phnum};
    return library.segment(PT_LOAD, library.address_) != nullptr ? 1 : 0;
  }

  const void* address_;
  dl_phdr_info found_ = {};
};

}  // namespace sds
