// forking FILE: forks while another thread is in the middle of reading a replica's tiles. That thread goes on
// only once this one, and the child, have read too. Link with -rdynamic.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "series.h"

static sem_t reading, may_go_on;
static _Thread_local int is_reader;
static int interrupted;
static unsigned long sum;

ssize_t pread(int descriptor, void* to, size_t bytes, off_t offset) {
  char link[32], path[4096] = {0};
  sprintf(link, "/proc/self/fd/%d", descriptor);
  if (is_reader && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/tiles.")) {
    is_reader = 0;
    interrupted = 1;
    sem_post(&reading);
    sem_wait(&may_go_on);
  }
  return syscall(SYS_pread64, descriptor, to, bytes, offset);
}

static void* work(void* dataset) {
  is_reader = 1;
  sum = read_series(*(hid_t*)dataset, 1, 2, H5P_DEFAULT);
  sem_post(&reading);
  return NULL;
}

int main(int argc, char** argv) {
  hid_t dataset = open_data(argv[1]);
  pthread_t thread;
  int status;
  sem_init(&reading, 0, 0);
  sem_init(&may_go_on, 0, 0);
  pthread_create(&thread, NULL, work, &dataset);
  sem_wait(&reading);
  if (fork() == 0) {
    alarm(20);
    dprintf(1, "%lx %lx\n", read_series(dataset, 1, 2, H5P_DEFAULT),
            read_series(dataset, 50, 9, H5P_DEFAULT));
    _exit(0);
  }
  wait(&status);
  printf("%lx\n", read_series(dataset, 50, 9, H5P_DEFAULT));
  sem_post(&may_go_on);
  pthread_join(thread, NULL);
  printf("%lx %d\n", sum, status);
  return interrupted ? 7 : 0;
}
