// A store through a mapping moves a file's timestamps only if it faults, and it faults only on a page that
// has been written back since the last store. So before SDS keeps anything of a version of a file, it sees to
// it that the next store will fault.
#pragma once

namespace sds {

enum class Waiting { kBrief, kAsLongAsItTakes };

// True if every later write will move the file's timestamps, provided that they have settled. Never for a
// file that is only in memory.
bool expose_mapped_writes(int descriptor, Waiting waiting);

}  // namespace sds
