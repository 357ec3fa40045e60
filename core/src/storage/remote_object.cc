#include "core/src/storage/remote_object.h"

#include <cstring>

#include "core/src/os/python.h"

namespace sds {

struct RemoteObject::OneRead {
  explicit OneRead(void* reader) : object(reader) {
    has_begun = interpreter.call(reader, "begin_read") != nullptr;
    thread = python().PyEval_SaveThread();
  }
  OneRead(const OneRead&) = delete;
  ~OneRead() {
    python().PyEval_RestoreThread(thread);
    if (!has_begun) return;
    void* pending[3] = {};
    python().PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
    interpreter.call(object.reader_, "end_read");
    if (!object.hints_.empty()) object.send_hints();
    if (pending[0] != nullptr) python().PyErr_Restore(pending[0], pending[1], pending[2]);
  }

  const RemoteObject object;
  const Interpreter interpreter;
  bool has_begun;
  void* thread;
};

std::shared_ptr<const Storage> RemoteObject::for_one_read(void* reader) {
  const auto read = std::make_shared<OneRead>(reader);
  return {read, &read->object};
}

RemoteObject::Identity RemoteObject::identity() const {
  struct {
    uint64_t inode;
    uint64_t size;
    uint64_t refusal;
    double round_trip_seconds;
  } packed{};
  const Interpreter interpreter;
  const auto result = interpreter.call(reader_, "packed_identity");
  char* data = nullptr;
  ssize_t bytes = 0;
  if (!result || python().PyBytes_AsStringAndSize(result.get(), &data, &bytes) != 0 ||
      static_cast<size_t>(bytes) < sizeof packed)
    return {};
  std::memcpy(&packed, data, sizeof packed);
  return {{{.path = {data + sizeof packed, data + bytes}, .inode = packed.inode, .size = packed.size}},
          {.round_trip_seconds = packed.round_trip_seconds},
          static_cast<pb::Fallback>(packed.refusal)};
}

void* RemoteObject::take_hints() const {
  std::vector<uint64_t> hints;
  if (const std::lock_guard lock(mutex_); true) hints.swap(hints_);
  return python().PyBytes_FromStringAndSize(reinterpret_cast<const char*>(hints.data()),
                                            static_cast<ssize_t>(hints.size() * sizeof(uint64_t)));
}

void RemoteObject::send_hints() const {
  const Interpreter interpreter;
  interpreter.call(reader_, "hint", "(O)", Interpreter::owned(take_hints()).get());
}

void RemoteObject::read(uint64_t offset, std::byte* to, size_t bytes) const {
  constexpr int kWritable = 0x200;
  const Interpreter interpreter;
  const auto view = Interpreter::owned(
      python().PyMemoryView_FromMemory(reinterpret_cast<char*>(to), static_cast<ssize_t>(bytes), kWritable));
  const auto result = interpreter.call(reader_, "read_hinted", "KOO", static_cast<unsigned long long>(offset),
                                       view.get(), Interpreter::owned(take_hints()).get());
  const long long count = result ? python().PyLong_AsLongLong(result.get()) : -1;
  if (count < 0) throw Refused(pb::Fallback::FETCH_FAILED);
  if (static_cast<size_t>(count) < bytes) throw Damaged("the object ends too soon");
}

void RemoteObject::start_reading(uint64_t offset, uint64_t bytes) const {
  const std::lock_guard lock(mutex_);
  hints_.insert(hints_.end(), {offset, offset + bytes});
}

}  // namespace sds
