// sds.server.catalog.berkeley: one transactional B-tree. PyPI's binding comes only as source, so depending on
// it would make every installation need a compiler.
#include <db.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace nb = nanobind;

namespace sds {
namespace {

struct Failure : std::runtime_error {
  explicit Failure(int number) : std::runtime_error(db_strerror(number)), number(number) {}
  int number;
};

// False if there is no such key.
bool check(int number) {
  if (number != 0 && number != DB_NOTFOUND) throw Failure(number);
  return number == 0;
}

template <class Call>
void check_without_gil(const Call& call) {
  const nb::gil_scoped_release released;
  check(call());
}

DBT entry_of(const nb::bytes& bytes) {
  return {.data = const_cast<char*>(bytes.c_str()), .size = static_cast<uint32_t>(bytes.size())};
}

nb::bytes bytes_of(const DBT& entry) { return nb::bytes(entry.data, entry.size); }

// Threads take turns, and all calls but `checkpoint` and `close` are within the one transaction.
class Database {
 public:
  Database() = default;
  Database(const Database&) = delete;
  ~Database() { close(); }

  // Runs recovery.
  void open(const nb::bytes& folder) {
    check(db_env_create(&environment_, 0));
    environment_->set_errcall(environment_, [](const DB_ENV*, const char*, const char*) {});
    check(environment_->set_cachesize(environment_, 0, 8 << 20, 0));
    check(environment_->set_lg_max(environment_, 1 << 20));
    check(environment_->log_set_config(environment_, DB_LOG_AUTO_REMOVE, 1));
    // Private, as shared regions are not safe on a network file system. Turns make its own locks needless.
    constexpr uint32_t kFlags =
        DB_CREATE | DB_PRIVATE | DB_RECOVER | DB_INIT_MPOOL | DB_INIT_LOG | DB_INIT_TXN;
    check(environment_->open(environment_, folder.c_str(), kFlags, 0660));
    check(db_create(&tree_, environment_, 0));
    check(tree_->open(tree_, nullptr, "catalog.db", nullptr, DB_BTREE, DB_CREATE | DB_AUTO_COMMIT, 0660));
  }
  void close() {
    if (tree_ != nullptr) tree_->close(tree_, 0);
    if (environment_ != nullptr) environment_->close(environment_, 0);
    tree_ = nullptr;
    environment_ = nullptr;
  }

  void begin() { check(environment()->txn_begin(environment(), nullptr, &transaction_, 0)); }
  void commit() {
    check_without_gil([ended = std::exchange(transaction_, nullptr)] { return ended->commit(ended, 0); });
  }
  void abort() {
    check_without_gil([ended = std::exchange(transaction_, nullptr)] { return ended->abort(ended); });
  }
  void checkpoint(uint32_t after_kilobytes) {
    check_without_gil([&] { return environment()->txn_checkpoint(environment(), after_kilobytes, 0, 0); });
  }

  std::optional<nb::bytes> get(const nb::bytes& wanted) {
    DBT key = entry_of(wanted);
    DBT value{};
    if (!check(tree_->get(tree_, transaction_, &key, &value, 0))) return std::nullopt;
    return bytes_of(value);
  }
  void put(const nb::bytes& key, const nb::bytes& value) {
    DBT entries[] = {entry_of(key), entry_of(value)};
    check(tree_->put(tree_, transaction_, &entries[0], &entries[1], 0));
  }
  void remove(const nb::bytes& wanted) {
    DBT key = entry_of(wanted);
    check(tree_->del(tree_, transaction_, &key, 0));
  }

  // Without `with_values`, those are empty.
  std::vector<std::pair<nb::bytes, nb::bytes>> items(const nb::bytes& prefix, bool with_values) {
    DBC* opened = nullptr;
    check(tree_->cursor(tree_, transaction_, &opened, 0));
    const std::unique_ptr<DBC, int (*)(DBC*)> cursor(opened, opened->close);
    std::vector<std::pair<nb::bytes, nb::bytes>> found;
    DBT key = entry_of(prefix);
    DBT value{.flags = with_values ? 0U : DB_DBT_PARTIAL};
    for (uint32_t step = DB_SET_RANGE; check(cursor->get(opened, &key, &value, step)); step = DB_NEXT) {
      const std::string_view name(static_cast<const char*>(key.data), key.size);
      if (!name.starts_with(std::string_view(prefix.c_str(), prefix.size()))) break;
      found.emplace_back(bytes_of(key), bytes_of(value));
    }
    return found;
  }

 private:
  DB_ENV* environment() const {
    if (tree_ == nullptr) throw Failure{EBADF};
    return environment_;
  }

  DB_ENV* environment_ = nullptr;
  DB* tree_ = nullptr;
  DB_TXN* transaction_ = nullptr;
};

void translate_failure(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    const nb::object arguments = nb::make_tuple(failure.number, failure.what());
    PyErr_SetObject(static_cast<PyObject*>(type), arguments.ptr());
  }
}

}  // namespace
}  // namespace sds

NB_MODULE(berkeley, m) {  // NOLINT(performance-unnecessary-value-param)
  using sds::Database;
  const nb::exception<sds::Failure> error(m, "BerkeleyError");
  nb::register_exception_translator(sds::translate_failure, error.ptr());  // gives it the number too
  nb::set_leak_warnings(false);  // a server's threads outlive the interpreter
  nb::class_<Database>(m, "Database")
      .def(nb::init<>())
      .def("open", &Database::open)
      .def("close", &Database::close)
      .def("begin", &Database::begin)
      .def("commit", &Database::commit)
      .def("abort", &Database::abort)
      .def("checkpoint", &Database::checkpoint)
      .def("get", &Database::get)
      .def("put", &Database::put)
      .def("delete", &Database::remove)
      .def("items", &Database::items);
}
