#include "client/shim/netcdf.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "client/shim/forwarding.h"
#include "client/shim/netcdf_call.h"

namespace sds {
namespace {

constexpr size_t kNetcdfLibraries = 8;
constexpr size_t kNetcdfFiles = 4096;  // that one of them has open at once; more are passed on
constexpr int kClassicFormat = 1;      // NC_FORMATX_NC3
constexpr int kLastDispatchVersion = 5;

struct Netcdf {
  // An ncid has the file's number in its upper half. libnetcdf has checked it, and reuses it after a close.
  NetcdfFile** place_of(int ncid) {
    const size_t number = static_cast<unsigned>(ncid) >> 16;
    return number < kNetcdfFiles ? &files[number] : nullptr;
  }
  NetcdfFile* file_of(int ncid) { return place_of(ncid) != nullptr ? *place_of(ncid) : nullptr; }

  const NetcdfDispatch* table;  // where the library has it
  NetcdfDispatch own;           // as it was
  NetcdfFile* files[kNetcdfFiles];
};

Netcdf netcdfs[kNetcdfLibraries];

constexpr NetcdfEntry kNoNetcdfEngine = {[](const NetcdfCall& call) { return call.forward(); }};

const NetcdfEntry& netcdf_engine() {
  static constinit std::atomic<const NetcdfEntry*> loaded = nullptr;
  if (loaded.load(std::memory_order_acquire) == nullptr) {
    const int error_number = errno;
    engine();  // for its part at _exit
    const auto* entry = static_cast<const NetcdfEntry*>(engine_symbol(kNetcdfSymbol));
    loaded.store(entry != nullptr ? entry : &kNoNetcdfEngine, std::memory_order_release);
    errno = error_number;
  }
  return *loaded;
}

// libnetcdf does not show its descriptor, but gets the lowest that is free. Closing this one drops no lock.
int next_descriptor() {
  const int error_number = errno;
  const int descriptor = open("/", O_PATH | O_CLOEXEC);
  if (descriptor >= 0) close(descriptor);
  errno = error_number;
  return descriptor;
}

// Another thread may have taken that descriptor first, and an opening in memory keeps none.
void note_opening(Netcdf& netcdf, const char* path, int mode, int ncid, int descriptor) {
  const int error_number = errno;
  NetcdfFile** place = netcdf.place_of(ncid);
  if (place != nullptr && (*place = static_cast<NetcdfFile*>(std::malloc(sizeof(NetcdfFile)))) != nullptr) {
    NetcdfFile& file = ** place = {.library = &netcdf.own, .ncid = ncid, .mode = mode, .descriptor = -1};
    struct stat named {};
    if (fstat(descriptor, &file.status) == 0 && stat(path, &named) == 0 &&
        named.st_ino == file.status.st_ino && named.st_dev == file.status.st_dev)
      file.descriptor = descriptor;
  }
  errno = error_number;
}

void note_closing(Netcdf& netcdf, int ncid) {
  if (netcdf.file_of(ncid) == nullptr) return;
  NetcdfFile* file = std::exchange(*netcdf.place_of(ncid), nullptr);
  if (file->known != nullptr) netcdf_engine().before_close(*file);
  std::free(file);
}

void note_writing(Netcdf& netcdf, int ncid) {
  if (NetcdfFile* file = netcdf.file_of(ncid)) file->is_written = true;
}

// If so, it is counted.
[[gnu::always_inline]] inline bool is_quick(NetcdfFile& file, int varid, const size_t* count,
                                            const ptrdiff_t* stride) {
  if (static_cast<uint32_t>(varid) >= file.variables || count == nullptr) return false;
  QuickReads& quick = file.quick[varid];
  const uint32_t left = quick.left;
  if (left == 0 || shape_key(quick.rank, count, stride) != quick.shape) return false;
  quick.left = left - 1;
  return true;
}

int read_netcdf(const NetcdfCall& call, bool passes_on) {
  call.file.is_reading = true;
  const int status = passes_on ? call.forward() : netcdf_engine().read(call);
  call.file.is_reading = false;
  return status;
}

// Apart, so that a quick read needs no frame.
[[gnu::noinline]] int read_box(NetcdfFile& file, int varid, const size_t* start, const size_t* count,
                               void* values, int type) {
  return read_netcdf({file, varid, start, count, nullptr, values, type}, false);
}

// What one library's table gets in place of its own functions.
template <size_t kNumber>
struct InterceptedNetcdf {
  static constexpr Netcdf& kNetcdf = netcdfs[kNumber];

  static int open(const char* path, int mode, int base_processor, size_t* block_bytes, void* parameters,
                  const void* table, int ncid) {
    const int descriptor = next_descriptor();
    const int status = kNetcdf.own.open(path, mode, base_processor, block_bytes, parameters, table, ncid);
    if (status == 0) note_opening(kNetcdf, path, mode, ncid, descriptor);
    return status;
  }
  static int abort(int ncid) { return note_closing(kNetcdf, ncid), kNetcdf.own.abort(ncid); }
  static int close(int ncid, void* memory) {
    return note_closing(kNetcdf, ncid), kNetcdf.own.close(ncid, memory);
  }
  static int redef(int ncid) { return note_writing(kNetcdf, ncid), kNetcdf.own.redef(ncid); }
  static int put_vara(int ncid, int varid, const size_t* start, const size_t* count, const void* values,
                      int type) {
    return note_writing(kNetcdf, ncid), kNetcdf.own.put_vara(ncid, varid, start, count, values, type);
  }
  static int get_vara(int ncid, int varid, const size_t* start, const size_t* count, void* values, int type) {
    NetcdfFile* file = kNetcdf.file_of(ncid);
    if (file == nullptr || file->is_reading || is_quick(*file, varid, count, nullptr))
      return kNetcdf.own.get_vara(ncid, varid, start, count, values, type);
    return read_box(*file, varid, start, count, values, type);
  }
  static int get_vars(int ncid, int varid, const size_t* start, const size_t* count, const ptrdiff_t* stride,
                      void* values, int type) {
    NetcdfFile* file = kNetcdf.file_of(ncid);
    if (file == nullptr || file->is_reading || stride == nullptr)
      return kNetcdf.own.get_vars(ncid, varid, start, count, stride, values, type);
    return read_netcdf({*file, varid, start, count, stride, values, type},
                       is_quick(*file, varid, count, stride));
  }

  static void install(const LoadedLibrary& library, NetcdfDispatch& table) {
    library.change(&table, sizeof table, [&] {
      table.open = open, table.abort = abort, table.close = close;
      table.redef = redef, table.put_vara = put_vara;
      table.get_vara = get_vara, table.get_vars = get_vars;
    });
  }
};

template <size_t... kNumbers>
constexpr auto installers(std::index_sequence<kNumbers...> /*numbers*/) {
  return std::array{InterceptedNetcdf<kNumbers>::install...};
}

template <class Function>
bool is_named(const LoadedLibrary& library, Function* function, const char* name) {
  const void* address = reinterpret_cast<const void*>(function);
  Dl_info found;
  return library.segment(PT_LOAD, address) != nullptr && dladdr(address, &found) != 0 &&
         found.dli_saddr == address && std::strcmp(found.dli_sname, name) == 0;
}

// The table has no symbol, and the library points to it only once it has run.
NetcdfDispatch* find_classic_table(const LoadedLibrary& library) {
  for (const ElfW(Phdr) & segment : library.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
    const ElfW(Addr) start = library.base() + segment.p_vaddr;
    for (ElfW(Addr) place = (start + 7) / 8 * 8; place + sizeof(NetcdfDispatch) <= start + segment.p_filesz;
         place += 8) {
      auto* table = reinterpret_cast<NetcdfDispatch*>(place);
      if (table->format == kClassicFormat && table->version > 0 && table->version <= kLastDispatchVersion &&
          is_named(library, table->get_vara, "NC3_get_vara") && is_named(library, table->close, "NC3_close"))
        return table;
    }
  }
  return nullptr;
}

}  // namespace

void intercept_netcdf3(const LoadedLibrary& library) {
  NetcdfDispatch* table =
      std::strstr(library.path(), "libnetcdf") != nullptr ? find_classic_table(library) : nullptr;
  for (size_t number = 0; table != nullptr && number < kNetcdfLibraries; ++number) {
    Netcdf& netcdf = netcdfs[number];
    if (netcdf.table != nullptr && netcdf.table != table) continue;
    if (netcdf.table == table) std::memset(static_cast<void*>(&netcdf), 0, sizeof netcdf);  // loaded anew
    netcdf.table = table;
    netcdf.own = *table;
    constexpr auto kInstallers = installers(std::make_index_sequence<kNetcdfLibraries>());
    return kInstallers[number](library, *table);
  }
}

}  // namespace sds
