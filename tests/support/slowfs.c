// A stand-in for a parallel or network file system: a folder seen through a delay.
//
//   cc -O2 slowfs.c -o slowfs $(pkg-config --cflags --libs fuse3)     (Debian: libfuse3-dev, fuse3)
//   ./slowfs BACKING MOUNT [REQUEST_US [MB_PER_S [NEGATIVE_S]]]   defaults: 2000, 500 and 0; in the
//   foreground cat MOUNT/.requests                                               counts since the mount
//   fusermount3 -u MOUNT
//
// Each read, write and metadata operation waits REQUEST_US. Requests overlap, and share one link of MB_PER_S.
// The page cache works as usual, and attributes are cached for a second. Two mounts of one folder are two
// hosts: each has its own caches, and its own flock and fcntl locks. It has no seeks and no stripes.
// That a name was not found is remembered for NEGATIVE_S, as NFS does.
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
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

static int root;
static double request_seconds, bytes_per_second, negative_seconds, link_free_at;
static pthread_mutex_t link_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_long metadata, opens, reads, writes, bytes_read, bytes_written;

static void wait_for(size_t bytes, atomic_long* counter) {
  ++*counter;
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  double done = t.tv_sec + t.tv_nsec * 1e-9 + request_seconds;
  if (bytes > 0) {
    pthread_mutex_lock(&link_mutex);
    done = link_free_at = (link_free_at > done ? link_free_at : done) + bytes / bytes_per_second;
    pthread_mutex_unlock(&link_mutex);
  }
  t = (struct timespec){(time_t)done, (long)((done - (time_t)done) * 1e9)};
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
}

static const char* below(const char* path) { return path[1] ? path + 1 : "."; }
static int is_counts(const char* path) { return path && !strcmp(path, "/.requests"); }
static int result(long status) { return status < 0 ? -errno : (int)status; }
#define METADATA(call) (wait_for(0, &metadata), result(call))

static int do_getattr(const char* p, struct stat* s, struct fuse_file_info* f) {
  if (is_counts(p)) return *s = (struct stat){.st_ino = 1, .st_mode = S_IFREG | 0444, .st_nlink = 1}, 0;
  return METADATA(f ? fstat(f->fh, s) : fstatat(root, below(p), s, AT_SYMLINK_NOFOLLOW));
}
static int do_create(const char* p, mode_t mode, struct fuse_file_info* f) {
  if (is_counts(p)) return f->direct_io = 1, f->fh = -1, 0;
  wait_for(0, &opens);
  int fd = openat(root, below(p), f->flags & ~O_DIRECT, mode);
  f->fh = fd;
  f->keep_cache = 1;
  return fd < 0 ? -errno : 0;
}
static int do_open(const char* p, struct fuse_file_info* f) { return do_create(p, 0, f); }
static int do_read(const char* p, char* to, size_t n, off_t at, struct fuse_file_info* f) {
  if (is_counts(p))
    return at ? 0
              : snprintf(to, n,
                         "{\"metadata\":%ld,\"opens\":%ld,\"reads\":%ld,\"writes\":%ld,"
                         "\"bytes_read\":%ld,\"bytes_written\":%ld}\n",
                         metadata, opens, reads, writes, bytes_read, bytes_written);
  wait_for(n, &reads);
  bytes_read += n;
  return result(pread(f->fh, to, n, at));
}
static int do_write(const char* p, const char* from, size_t n, off_t at, struct fuse_file_info* f) {
  wait_for(n, &writes);
  bytes_written += n;
  return result(pwrite(f->fh, from, n, at));
}
static int do_readdir(const char* p, void* out, fuse_fill_dir_t add, off_t at, struct fuse_file_info* f,
                      enum fuse_readdir_flags flags) {
  wait_for(0, &metadata);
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
static int do_fsync(const char* p, int data, struct fuse_file_info* f) { return METADATA(0); }
static int do_mknod(const char* p, mode_t m, dev_t d) { return METADATA(mknodat(root, below(p), m, d)); }
static int do_mkdir(const char* p, mode_t m) { return METADATA(mkdirat(root, below(p), m)); }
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
  if (argc < 3 || (root = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0)
    return fputs("usage: slowfs BACKING MOUNT [REQUEST_US [MB_PER_S [NEGATIVE_S]]]\n", stderr), 2;
  request_seconds = (argc > 3 ? atof(argv[3]) : 2000) * 1e-6;
  bytes_per_second = (argc > 4 ? atof(argv[4]) : 500) * 1e6;
  negative_seconds = argc > 5 ? atof(argv[5]) : 0;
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
  char* arguments[] = {argv[0], argv[2], "-f", "-o", "max_threads=64,default_permissions"};
  return fuse_main(5, arguments, &operations, NULL);
}
