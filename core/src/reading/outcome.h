#pragma once

#include <optional>

#include "core/src/os/file.h"
#include "core/src/os/home.h"
#include "proto/messages.h"

namespace sds {

using pb::Fallback;

// Why something cannot be done. Nothing if it can.
using Obstacle = std::optional<Fallback>;

// How a read went. Reports, logs and traces are all made from it.
struct Outcome {
  enum class From { kReplica, kSource, kLibrary };

  From from = From::kLibrary;
  Fallback reason = Fallback::NO_REPLICA;  // why no replica served it; SERVED if one did
  uint64_t replica = 0;
  double original_seconds = 0;  // as predicted
  double replica_seconds = 0;   // likewise, of the best one
};

// Runs `work`, and tells why it failed. Only stored bytes that are wrong or gone are called `damage`.
template <class Work>
Obstacle fault_of(const Work& work, Fallback damage = Fallback::DAMAGED_REPLICA) noexcept {
  try {
    work();
    return std::nullopt;
  } catch (const NotAnswering&) {
    return Fallback::HOME_NOT_ANSWERING;
  } catch (const std::system_error& error) {
    if (is_shortage(error)) return Fallback::OUT_OF_RESOURCES;
    return is_loss(error) ? damage : Fallback::STORAGE_ERROR;
  } catch (const Damaged&) {
    return damage;
  } catch (const std::exception&) {
    return Fallback::OUT_OF_RESOURCES;
  }
}

}  // namespace sds
