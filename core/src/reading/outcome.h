#pragma once

#include "core/src/os/file.h"
#include "core/src/os/home.h"
#include "proto/messages.h"

namespace sds {

using pb::Fallback;

// Runs `read`, and tells how it went. Only stored bytes that are wrong or gone are called `damage`.
template <class Read>
Fallback outcome_of(const Read& read, Fallback damage = Fallback::DAMAGED_REPLICA) noexcept {
  try {
    read();
    return Fallback::SERVED;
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
