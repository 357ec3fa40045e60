// A stand-in for a parallel or network file system: a folder seen through a delay. slowfs.py mounts it.
//
//   cc -O2 slowfs.c -o slowfs -lm $(pkg-config --cflags --libs fuse3)     (Debian: libfuse3-dev, fuse3)
//   ./slowfs BACKING MOUNT REQUEST_S BYTES_PER_S NEGATIVE_S
//            TARGETS TARGET_BYTES_PER_S NEAR_SEEK_S FAR_SEEK_S FAR_BYTES QUEUES_FILE
//   cat MOUNT/.requests MOUNT/.targets       counts since the mount
//   fusermount3 -u MOUNT
//
// Each read, write and metadata operation waits REQUEST_S. Requests overlap, and share a link of BYTES_PER_S.
// The page cache works as usual, and attributes are cached for a second. Two mounts of one folder are two
// hosts: each has its own caches, and its own flock and fcntl locks.
// That a name was not found is remembered for NEGATIVE_S, as NFS does.
//
// Unless TARGETS is 0, files are striped over the disks of targets.h. The attribute user.striping of a file
// or a folder holds "COUNT SIZE FIRST", and what is made in a folder inherits it. As on Lustre, a write
// returns while its target is still at work, unless that is far behind, and fsync waits for the rest.
#define FUSE_USE_VERSION 312
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fuse.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "targets.h"

static const char kStriping[] = "user.striping";
static const double kDirtyBytesPerTarget = 32 << 20;
enum { kWrittenSlots = 1 << 16 };

static int root;
static double request_seconds, bytes_per_second, negative_seconds, link_free_at;
static pthread_mutex_t link_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_long metadata, opens, reads, writes, bytes_read, bytes_written;

static _Atomic double written_at[kWrittenSlots];  // by inode: when the targets will have all of it

static double arrival(atomic_long* counter) {
  ++*counter;
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9 + request_seconds;
}
static double over_link(size_t bytes, double from) {
  pthread_mutex_lock(&link_mutex);
  double done = link_free_at = fmax(link_free_at, from) + bytes / bytes_per_second;
  pthread_mutex_unlock(&link_mutex);
  return done;
}
static void sleep_until(double done) {
  struct timespec t = {(time_t)done, (long)((done - (time_t)done) * 1e9)};
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
}

static const char* below(const char* path) { return path[1] ? path + 1 : "."; }
static int is_counts(const char* path) {
  return path && (!strcmp(path, "/.requests") || !strcmp(path, "/.targets"));
}
static int result(long status) { return status < 0 ? -errno : (int)status; }
#define METADATA(call) (sleep_until(arrival(&metadata)), result(call))

static int parse_striping(const char* text, struct striping* s) {
  return sscanf(text, "%ld %ld %ld", &s->count, &s->size, &s->first) == 3 && s->count != 0 && s->size > 0;
}
static int store_striping(int fd, struct striping s) {
  char text[64];
  return fsetxattr(fd, kStriping, text, sprintf(text, "%ld %ld %ld", s.count, s.size, s.first), 0);
}
// A folder without one has the root's. Failing that, and for a file made behind the mount's back, it is
// Lustre's default: one stripe of 1 MiB.
static struct striping striping_of(int fd) {
  char text[64] = "";
  struct striping stored;
  if (fgetxattr(fd, kStriping, text, sizeof text - 1) > 0 && parse_striping(text, &stored)) return stored;
  struct stat s;
  fstat(fd, &s);
  if (!S_ISDIR(s.st_mode)) return (struct striping){1, 1 << 20, s.st_ino % targets.count};
  return fd == root ? (struct striping){1, 1 << 20, -1} : striping_of(root);
}
static struct striping striping_above(const char* path) {
  int folder = openat(root, below(strndupa(path, strrchr(path, '/') + 1 - path)), O_RDONLY);
  struct striping found = striping_of(folder < 0 ? root : folder);
  return close(folder), found;
}
// When the targets have served the part of a range that is within the file.
static double at_targets(int fd, size_t n, off_t at, double from, int is_write) {
  struct stat s;
  if (!targets.count || fstat(fd, &s) < 0) return from;
  double done = serve(s.st_ino, striping_of(fd), at, is_write ? n : fmin(n, s.st_size - at), from);
  if (!is_write) return done;
  _Atomic double* written = &written_at[s.st_ino % kWrittenSlots];
  *written = fmax(*written, done);
  return done - kDirtyBytesPerTarget / targets.bytes_per_second;
}

// As they are now, in a file of their own.
static int open_counts(const char* path) {
  int fd = memfd_create("counts", 0);
  FILE* out = fdopen(dup(fd), "w");
  if (!strcmp(path, "/.targets"))
    print_targets(out);
  else
    fprintf(out,
            "{\"metadata\":%ld,\"opens\":%ld,\"reads\":%ld,\"writes\":%ld,"
            "\"bytes_read\":%ld,\"bytes_written\":%ld}\n",
            metadata, opens, reads, writes, bytes_read, bytes_written);
  return fclose(out), fd;
}

static int do_getattr(const char* p, struct stat* s, struct fuse_file_info* f) {
  if (is_counts(p)) return *s = (struct stat){.st_ino = 1, .st_mode = S_IFREG | 0444, .st_nlink = 1}, 0;
  return METADATA(f ? fstat(f->fh, s) : fstatat(root, below(p), s, AT_SYMLINK_NOFOLLOW));
}
static int do_create(const char* p, mode_t mode, struct fuse_file_info* f) {
  if (is_counts(p)) return f->direct_io = 1, f->fh = open_counts(p), 0;
  sleep_until(arrival(&opens));
  int fd = openat(root, below(p), f->flags & ~O_DIRECT, mode);
  if (fd < 0) return -errno;
  if (targets.count && f->flags & O_CREAT && fgetxattr(fd, kStriping, NULL, 0) < 0)
    store_striping(fd, allocate(striping_above(p)));
  f->fh = fd;
  f->keep_cache = 1;
  return 0;
}
static int do_open(const char* p, struct fuse_file_info* f) { return do_create(p, 0, f); }
static int do_read(const char* p, char* to, size_t n, off_t at, struct fuse_file_info* f) {
  if (is_counts(p)) return result(pread(f->fh, to, n, at));
  double from = arrival(&reads), done = fmax(over_link(n, from), at_targets(f->fh, n, at, from, 0));
  bytes_read += n;
  int got = result(pread(f->fh, to, n, at));
  return sleep_until(done), got;
}
static int do_write(const char* p, const char* from, size_t n, off_t at, struct fuse_file_info* f) {
  double sent = over_link(n, arrival(&writes)), done = fmax(sent, at_targets(f->fh, n, at, sent, 1));
  bytes_written += n;
  int put = result(pwrite(f->fh, from, n, at));
  return sleep_until(done), put;
}
static int do_readdir(const char* p, void* out, fuse_fill_dir_t add, off_t at, struct fuse_file_info* f,
                      enum fuse_readdir_flags flags) {
  sleep_until(arrival(&metadata));
  DIR* folder = fdopendir(openat(root, below(p), O_RDONLY | O_DIRECTORY));
  if (!folder) return -errno;
  for (struct dirent* e; (e = readdir(folder));)
    add(out, e->d_name, &(struct stat){.st_ino = e->d_ino, .st_mode = e->d_type << 12}, 0, 0);
  return closedir(folder);
}
static int do_readlink(const char* p, char* to, size_t n) {
  int length = METADATA(readlinkat(root, below(p), to, n - 1));
  return length < 0 ? length : (to[length] = 0);
}
static int do_release(const char* p, struct fuse_file_info* f) { return close(f->fh), 0; }
static int do_fsync(const char* p, int data, struct fuse_file_info* f) {
  struct stat s;
  if (targets.count && fstat(f->fh, &s) == 0) sleep_until(written_at[s.st_ino % kWrittenSlots]);
  return METADATA(0);
}
static int do_mknod(const char* p, mode_t m, dev_t d) { return METADATA(mknodat(root, below(p), m, d)); }
static int do_mkdir(const char* p, mode_t m) {
  int status = METADATA(mkdirat(root, below(p), m));
  if (status < 0 || !targets.count) return status;
  int fd = openat(root, below(p), O_RDONLY);
  store_striping(fd, striping_above(p));
  return close(fd), 0;
}
// It answers "COUNT SIZE FIRST TARGETS". ENOSYS makes the kernel stop asking.
static int do_getxattr(const char* p, const char* name, char* to, size_t n) {
  if (!targets.count || strcmp(name, kStriping)) return targets.count ? -ENOTSUP : -ENOSYS;
  int fd = METADATA(openat(root, below(p), O_RDONLY | O_NONBLOCK));
  if (fd < 0) return fd;
  struct striping s = striping_of(fd);
  int length = snprintf(to, n, "%ld %ld %ld %d", s.count, s.size, s.first, targets.count);
  return close(fd), n && length >= n ? -ERANGE : length;
}
// Unlike Lustre's, a file's can be changed, which saves a benchmark a copy.
static int do_setxattr(const char* p, const char* name, const char* from, size_t n, int flags) {
  if (!targets.count || strcmp(name, kStriping)) return targets.count ? -ENOTSUP : -ENOSYS;
  struct striping wanted;
  if (n > 63 || !parse_striping(strndupa(from, n), &wanted)) return -EINVAL;
  int fd = METADATA(openat(root, below(p), O_RDONLY | O_NONBLOCK));
  if (fd < 0) return fd;
  struct stat s;
  fstat(fd, &s);
  int status = result(store_striping(fd, S_ISDIR(s.st_mode) ? wanted : allocate(wanted)));
  return close(fd), status;
}
static int do_unlink(const char* p) { return METADATA(unlinkat(root, below(p), 0)); }
static int do_rmdir(const char* p) { return METADATA(unlinkat(root, below(p), AT_REMOVEDIR)); }
static int do_symlink(const char* to, const char* p) { return METADATA(symlinkat(to, root, below(p))); }
static int do_link(const char* a, const char* b) {
  return METADATA(linkat(root, below(a), root, below(b), 0));
}
static int do_statfs(const char* p, struct statvfs* s) { return METADATA(fstatvfs(root, s)); }
static int do_rename(const char* a, const char* b, unsigned flags) {
  return METADATA(renameat2(root, below(a), root, below(b), flags));
}
static int do_chmod(const char* p, mode_t m, struct fuse_file_info* f) {
  return METADATA(fchmodat(root, below(p), m, 0));
}
static int do_chown(const char* p, uid_t u, gid_t g, struct fuse_file_info* f) {
  return METADATA(fchownat(root, below(p), u, g, AT_SYMLINK_NOFOLLOW));
}
static int do_utimens(const char* p, const struct timespec t[2], struct fuse_file_info* f) {
  return METADATA(utimensat(root, below(p), t, AT_SYMLINK_NOFOLLOW));
}
static int do_truncate(const char* p, off_t n, struct fuse_file_info* f) {
  int fd = f ? (int)f->fh : openat(root, below(p), O_WRONLY), status = METADATA(ftruncate(fd, n));
  if (!f) close(fd);
  return status;
}
static void* do_init(struct fuse_conn_info* connection, struct fuse_config* config) {
  config->use_ino = 1;
  config->hard_remove = 0;
  config->negative_timeout = negative_seconds;
  connection->max_background = connection->congestion_threshold = 16384;  // past it, readahead is dropped
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 12 || (root = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0)
    return fputs("slowfs: see the top of slowfs.c for the arguments\n", stderr), 2;
  request_seconds = atof(argv[3]);
  bytes_per_second = atof(argv[4]);
  negative_seconds = atof(argv[5]);
  targets.count = atoi(argv[6]);
  targets.bytes_per_second = atof(argv[7]);
  targets.near_seek_seconds = atof(argv[8]);
  targets.far_seek_seconds = atof(argv[9]);
  targets.far_bytes = atof(argv[10]);
  if (targets.count < 0 || targets.count > kMostTargets)
    return fputs("slowfs: too many targets\n", stderr), 2;
  if (map_queues(argv[11]) != 0) return perror(argv[11]), 2;
  umask(0);
  static const struct fuse_operations operations = {.init = do_init,
                                                    .getattr = do_getattr,
                                                    .open = do_open,
                                                    .create = do_create,
                                                    .read = do_read,
                                                    .write = do_write,
                                                    .readdir = do_readdir,
                                                    .readlink = do_readlink,
                                                    .release = do_release,
                                                    .fsync = do_fsync,
                                                    .mknod = do_mknod,
                                                    .mkdir = do_mkdir,
                                                    .getxattr = do_getxattr,
                                                    .setxattr = do_setxattr,
                                                    .unlink = do_unlink,
                                                    .rmdir = do_rmdir,
                                                    .symlink = do_symlink,
                                                    .link = do_link,
                                                    .statfs = do_statfs,
                                                    .rename = do_rename,
                                                    .chmod = do_chmod,
                                                    .chown = do_chown,
                                                    .utimens = do_utimens,
                                                    .truncate = do_truncate};
  // A request holds a thread while it waits, so too few would leave targets idle behind a busy one.
  char* threads = targets.count ? "-omax_threads=1024" : "-omax_threads=64";
  char* arguments[] = {argv[0], argv[2], "-f", threads, "-odefault_permissions,max_idle_threads=1024"};
  return fuse_main(5, arguments, &operations, NULL);
}
