#include "core/src/reading/open_archive.h"

#include "core/src/os/lock.h"
#include "core/src/os/many_files.h"
#include "core/src/reading/serving.h"
#include "core/src/storage/named_file.h"
#include "core/src/storage/remote_object.h"

namespace sds {
namespace {

struct StepFiles final : Caller {
  StepFiles(const std::vector<std::string>& paths, int held, const OpenArchive::Readers& readers)
      : paths(paths), readers(readers), locks(held) {}

  std::shared_ptr<const Storage> storage_of(const Part& part) override {
    const StoredArray& array = part.array->array;
    if (array.source.is_remote()) return RemoteObject::for_one_read(readers.at(array.archive_position));
    return std::make_shared<NamedFile>(paths[array.archive_position], array.source, &locks);
  }

  const std::vector<std::string>& paths;
  const OpenArchive::Readers& readers;
  const PosixLocks locks;
};

}  // namespace

OpenArchive::OpenArchive(ReadPath& path, uint64_t number, bool new_axis, std::vector<std::string> datasets,
                         std::vector<std::string> paths)
    : path_(path),
      number_(number),
      new_axis_(new_axis),
      datasets_(std::move(datasets)),
      paths_(std::move(paths)) {
  if (datasets_.size() != paths_.size()) throw Damaged("its steps and files differ in number");
}

std::shared_ptr<OpenArray> OpenArchive::open(size_t step) {
  if (const Lock lock; opened_.contains(step)) return opened_[step];
  if (datasets_[step].empty()) return nullptr;
  StoredArray array{decode_dataset(datasets_[step])};
  array.archive = number_;
  array.archive_position = step;
  array.continues_first_axis = !new_axis_;
  const std::shared_ptr<OpenArray> opened = path_.open(path_.open(array.source), array, false);
  const Lock lock;
  return opened_.try_emplace(step, opened).first->second;
}

void OpenArchive::read(std::span<Part> parts, std::span<const size_t> steps, uint64_t element_bytes, int held,
                       const Readers& readers, const ReadByCaller& read_by_caller) {
  StepFiles files(paths_, held, readers);
  const Request request{files, parts, now()};
  const auto prepare = [&](size_t number) {
    Part& part = parts[number];
    part.array = open(steps[number]);
    if (!part.array) return;
    const StoredArray& array = part.array->array;
    const Box& bounds = part.selection->bounds();
    if (array.element_bytes != element_bytes || array.shape.size() != bounds.size.size() ||
        !array.whole().contains(bounds))
      throw std::invalid_argument("the selection does not fit a step");
    part.array->prepare(part, request.time);
  };
  prepare(0);  // first, so that the others can borrow its route
  for_each_file(parts.size() - 1, [&](size_t number) { prepare(number + 1); });

  double time = now();
  serve(request);
  const double each = (now() - time) / parts.size();
  for (Part& part : parts) {
    part.seconds = each;
    if (part.is_delivered()) continue;
    time = now();
    read_by_caller(&part - parts.data());
    part.seconds += now() - time;
  }
  std::unordered_map<size_t, std::shared_ptr<OpenArray>> dropped;
  if (!path_.trace(request, now())) return;
  const Lock lock;
  dropped.swap(opened_);
}

}  // namespace sds
