// The storage targets of slowfs.c: which of them holds a byte of a file, and when it has served a request.
// A target serves its requests one at a time, in the order of their arrival. Nothing here sleeps.
#pragma once
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kMostTargets = 256 };

struct striping {
  long count, size, first;  // in a folder's, a count of -1 is all targets and a first of -1 is the next
};

struct target {
  long file, position;  // of the head: an inode, and an offset in this target's part of it
  double free_at, busy_seconds;
  long requests, seeks, bytes;
};

static struct {
  int count;
  double bytes_per_second, near_seek_seconds, far_seek_seconds, far_bytes;
} targets;

// In a file that all the nodes' mounts map.
static struct {
  pthread_mutex_t mutex;
  long next_first;
  struct target each[kMostTargets];
} * queues;

// The first mount makes the file, and the others start once it serves.
static int map_queues(const char* path) {
  int is_first = access(path, F_OK) < 0, fd = open(path, O_RDWR | O_CREAT, 0600);
  if (fd < 0 || ftruncate(fd, sizeof *queues) < 0) return -1;
  queues = mmap(NULL, sizeof *queues, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (close(fd) < 0 || queues == MAP_FAILED) return -1;
  pthread_mutexattr_t shared;
  pthread_mutexattr_init(&shared);
  pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  return is_first ? pthread_mutex_init(&queues->mutex, &shared) : 0;
}

// It grows with the root of the gap, as an arm's travel does. A short gap ahead just passes under the head.
static double seek_seconds(const struct target* target, long file, long position) {
  if (file != target->file) return targets.far_seek_seconds;
  double gap = position - target->position, reach = sqrt(fmin(fabs(gap) / targets.far_bytes, 1));
  double seek = targets.near_seek_seconds + (targets.far_seek_seconds - targets.near_seek_seconds) * reach;
  return gap < 0 ? seek : fmin(seek, gap / targets.bytes_per_second);
}

static double enqueue(struct target* target, long file, long position, long bytes, double arrival) {
  double seek = seek_seconds(target, file, position), seconds = seek + bytes / targets.bytes_per_second;
  target->file = file;
  target->position = position + bytes;
  target->requests += 1;
  target->seeks += seek > 0;
  target->bytes += bytes;
  target->busy_seconds += seconds;
  return target->free_at = fmax(target->free_at, arrival) + seconds;
}

// Each stripe of the range goes to its target at once. Returns when the last is done.
static double serve(long file, struct striping striping, long offset, long bytes, double arrival) {
  double done = arrival;
  pthread_mutex_lock(&queues->mutex);
  for (long end = offset + bytes, part; offset < end; offset += part) {
    long stripe = offset / striping.size, within = offset % striping.size;
    part = end - offset < striping.size - within ? end - offset : striping.size - within;
    struct target* target = &queues->each[(striping.first + stripe % striping.count) % targets.count];
    done = fmax(done, enqueue(target, file, stripe / striping.count * striping.size + within, part, arrival));
  }
  pthread_mutex_unlock(&queues->mutex);
  return done;
}

// A new file's, from its folder's. Like Lustre, it starts where the file before it ended.
static struct striping allocate(struct striping wanted) {
  if (wanted.count < 0 || wanted.count > targets.count) wanted.count = targets.count;
  pthread_mutex_lock(&queues->mutex);
  if (wanted.first < 0) {
    wanted.first = queues->next_first;
    queues->next_first = (wanted.first + wanted.count) % targets.count;
  }
  pthread_mutex_unlock(&queues->mutex);
  return wanted;
}

static void print_targets(FILE* out) {
  pthread_mutex_lock(&queues->mutex);
  for (const struct target* each = queues->each; each < queues->each + targets.count; ++each)
    fprintf(out, "{\"requests\":%ld,\"seeks\":%ld,\"bytes\":%ld,\"busy_seconds\":%.9f}\n", each->requests,
            each->seeks, each->bytes, each->busy_seconds);
  pthread_mutex_unlock(&queues->mutex);
}
