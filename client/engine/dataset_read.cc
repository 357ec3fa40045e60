#include "client/engine/dataset_read.h"

#include "client/engine/strings.h"
#include "core/src/os/python.h"
#include "core/src/os/threads.h"
#include "core/src/reading/plan.h"
#include "core/src/reading/serving.h"

namespace sds {

void DatasetRead::identify(Registry& registry, bool afresh) {
  if (afresh || !(handle = registry.find(*hdf5, arguments.dataset))) {
    const CancellingBlocked blocked;
    handle = registry.identify(*hdf5, arguments.dataset, arguments.file_space);
    time = now();
    is_new = true;
  }
  part.array = handle->array;
  const bool was_written = handle->writable && registry.writes.has_written(hdf5->epoch(), handle->location);
  if (const Obstacle refusal = was_written ? Fallback::OPEN_FOR_WRITING : handle->refusal) {
    part.outcome.reason = *refusal;
    understood_ = false;
  } else {
    part.array->prepare(part, time);
  }
}

bool DatasetRead::understand_selection() {
  if (understood_ || !part.array) return understood_.value_or(false);
  understood_ = false;
  const Id space = arguments.file_space;
  const StoredArray& array = part.array->array;
  if (space == h5::kWholeSpace) {
    file_.select_all(array.shape);
  } else if (hdf5->H5Iget_type(space) != h5::kSpaceId || !file_.describe(*hdf5, space)) {
    return false;
  }
  members_ = MemberChoice(*hdf5, array, arguments.memory_type);
  if (file_.extent == array.shape) part.selection = &file_.selection;
  return *(understood_ = part.selection != nullptr);
}

Obstacle DatasetRead::obstacle_to_all(OpenDatasets& open_datasets) {
  if (!understand_selection()) return Fallback::UNSUPPORTED_SELECTION;
  const StoredArray& array = part.array->array;
  Resources& resources = part.array->source->resources;
  if (has_variable_strings()) {
    const bool forced = resources.environment.routing == Environment::Routing::kOriginal;
    if (part.array->is_left_to_library || !(forced || are_many_strings(file_.selection)) ||
        !VariableStrings::can_deliver(*hdf5, arguments))
      return Fallback::VARIABLE_LENGTH_TYPE;
    faster_ = Request::Faster::kSds;
  } else if (repads_many_strings(*hdf5, arguments, file_.selection.elements() * array.element_bytes)) {
    faster_ = Request::Faster::kSds;
  } else if (!array.filters.empty() && !collective && file_.selection.elements() > 0 &&
             open_datasets.is_better_left_to_hdf5(*hdf5, arguments.dataset, array, file_.selection,
                                                  resources.pipeline.cache().ceiling_for_chunks())) {
    faster_ = Request::Faster::kLibrary;
  }
  if (!handle->mapped) return std::nullopt;
  // A virtual dataset with no limit follows its sources whenever the program asks for its shape.
  if (arguments.file_space == h5::kWholeSpace && array.max_shape != array.shape)
    return Fallback::VIRTUAL_DATASET;
  const bool may_choose = resources.environment.routing == Environment::Routing::kAuto;
  if (may_choose && handle->mapped->leave_opening_to_hdf5(file_.selection))
    return Fallback::ORIGINAL_IS_CHEAPER;
  return std::nullopt;
}

// No write to the dataset was seen, so flushing it writes nothing. It makes that certain even of calls that
// the shim cannot see, and of a new dataset at the address of a deleted one.
bool DatasetRead::is_in_file() {
  if (!handle->writable || is_in_file_) return is_in_file_.value_or(true);
  const StoredArray& array = part.array->array;
  return *(is_in_file_ = handle->storage->holds(array.source) && has_shape(*hdf5, arguments.dataset, array) &&
                         hdf5->H5Dflush(arguments.dataset) >= 0 && handle->storage->holds(array.source));
}

void DatasetRead::try_serving(Registry& registry) {
  const CancellingBlocked blocked;
  const Quiet quiet(*hdf5);
  // Each write to another dataset makes the file a new source. Only a read that SDS would serve repays
  // describing it again.
  const auto is_described_too_early = [&] {
    return handle->writable && understand_selection() && make_plan(request())[0].candidate != nullptr &&
           !is_in_file();
  };
  const Obstacle fault = fault_of([&] {
    if (is_described_too_early()) {
      part = {};
      file_ = {};
      understood_ = is_in_file_ = std::nullopt;
      identify(registry, true);
    }
    const Obstacle obstacle = part.candidates ? obstacle_to_all(registry.open_datasets) : std::nullopt;
    if (!obstacle) return serve(request());
    if (part.has_replicas()) part.outcome.reason = *obstacle;
  });
  if (fault && !part.is_delivered()) part.outcome.reason = Fallback::OUT_OF_RESOURCES;
}

bool DatasetRead::has_raised() const {
  if (!handle) return false;
  const bool has_asked = handle->remote.reader != nullptr ? is_new || storage_ != nullptr
                                                          : handle->object && !part.failed.empty();
  return has_asked && python().has_raised();
}

std::shared_ptr<const Storage> DatasetRead::storage_of(const Part& /*part*/) {
  // The reader may have gone with its file.
  if (handle->remote.reader != nullptr && hdf5->H5Iget_type(arguments.dataset) != h5::kDatasetId)
    throw Refused(Fallback::INVALID_CALL);
  std::shared_ptr<const Storage> storage = handle->storage_for_one_read();
  storage_ = storage.get();
  return storage;
}

void DatasetRead::check(const Replica* replica) {
  if (!is_in_file()) throw Refused(Fallback::OPEN_FOR_WRITING);
  if (handle->object && handle->remote.reader == nullptr && part.array->array.source.is_known() &&
      (hdf5->H5Iget_type(arguments.dataset) != h5::kDatasetId ||
       handle->object->descriptor() != handle->storage->file.descriptor()))
    throw Refused(Fallback::INVALID_CALL);  // one of them has been closed
  if (replica != nullptr && handle->mapped) handle->mapped->dataset().check(*replica);
}

Fetch DatasetRead::resolve(const Selection& selection) {
  return handle->mapped->dataset().resolve(*hdf5, arguments.dataset, selection);
}

LibraryChunks* DatasetRead::library_chunks() {
  if (handle->location.parallel) return nullptr;  // HDF5 might wait for the other ranks
  chunks_.emplace(*hdf5, arguments.dataset, part.array->array, handle->object.has_value()).is_fixed =
      handle->is_fixed;
  return &*chunks_;
}

Obstacle DatasetRead::deliver(const Part& /*part*/, const Candidate& candidate, Fetcher& fetcher) {
  const StoredArray& array = part.array->array;
  if (hdf5->H5Iget_type(arguments.dataset) != h5::kDatasetId)
    return Fallback::INVALID_CALL;  // it has been closed
  if (!has_filters(*hdf5, array)) return Fallback::MISSING_FILTER;
  if (handle->mapped) {
    if (const Obstacle obstacle = handle->mapped->open(*hdf5, arguments.dataset, file_.selection))
      return obstacle;
  } else if (arguments.file_space == h5::kWholeSpace && !has_shape(*hdf5, arguments.dataset, array)) {
    return Fallback::SOURCE_CHANGED;  // it has been refreshed, or its header was read again
  }
  if (has_variable_strings()) {
    VariableStrings strings(fetcher, *storage_, array);
    const Obstacle obstacle = deliver_unconverted(*hdf5, arguments, array, file_.selection, strings);
    if (strings.has_failed()) part.array->is_left_to_library = true;
    return !obstacle && !strings.has_failed() ? Obstacle() : Fallback::VARIABLE_LENGTH_TYPE;
  }
  const bool unallocated = candidate.replica && candidate.replica->manifest.dataset.unallocated;
  return sds::deliver(*hdf5, arguments, array, unallocated, file_.selection, members_, fetcher);
}

}  // namespace sds
