#pragma once

#include <link.h>

#include <cstring>

namespace sds {

// Calls `found(name, slot)` for each symbol of HDF5's that a loaded library imports, until it returns true.
template <class Found>
void find_hdf5_import(ElfW(Addr) base, const ElfW(Dyn) * dynamic, const Found& found) {
  ElfW(Addr) table[DT_NUM] = {};
  size_t relative = 0;  // so many come first, and have no symbol
  for (const ElfW(Dyn)* entry = dynamic; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) table[entry->d_tag] = entry->d_un.d_ptr;
    if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
  }
  if (table[DT_SYMTAB] == 0) return;
  const auto address = [&](int tag) { return table[tag] < base ? table[tag] + base : table[tag]; };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  const int sections[2][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  for (const auto& [start, size] : sections) {
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(address(start));
    for (size_t i = start == DT_RELA ? relative : 0; i < table[size] / sizeof(ElfW(Rela)); ++i) {
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocations[i].r_info)];
      const char* name = names + symbol.st_name;
      if (symbol.st_shndx == SHN_UNDEF && name[0] == 'H' && name[1] == '5' &&
          found(name, reinterpret_cast<void**>(base + relocations[i].r_offset)))
        return;
    }
  }
}

}  // namespace sds
